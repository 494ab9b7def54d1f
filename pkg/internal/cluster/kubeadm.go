package cluster

import (
	"cmp"
	"errors"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	bootstraptoken "k8s.io/kubernetes/cmd/kubeadm/app/apis/bootstraptoken/v1"
	kubeadm "k8s.io/kubernetes/cmd/kubeadm/app/apis/kubeadm/v1beta4"
	"k8s.io/kubernetes/cmd/kubeadm/app/constants"
	"sigs.k8s.io/yaml"

	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/etcd"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/pki"
)

const manifestsDir = "/etc/kubernetes/manifests"

func kubeadmType(kind string) metav1.TypeMeta {
	return metav1.TypeMeta{APIVersion: kubeadm.SchemeGroupVersion.String(), Kind: kind}
}

// clusterConfig is the kubeadm configuration that the cluster keeps: the user's, with what the
// image and the balancer dictate.
func (r *run) clusterConfig() *kubeadm.ClusterConfiguration {
	spec, config := r.record.spec, &kubeadm.ClusterConfiguration{}
	if spec.Kubeadm != nil {
		config = spec.Kubeadm.DeepCopy()
	}
	config.TypeMeta = kubeadmType(constants.ClusterConfigurationKind)
	config.ClusterName = spec.Name
	config.KubernetesVersion = r.image.Kubernetes
	config.ImageRepository = registry
	config.CertificatesDir = pki.Dir
	config.Networking = kubeadm.Networking{PodSubnet: spec.PodSubnet.String(), ServiceSubnet: spec.ServiceSubnet.String(), DNSDomain: spec.DNSDomain}
	// The daemon controller runs these two.
	config.DNS.Disabled, config.Proxy.Disabled = true, true

	// kubeadm itself puts each host's own address, and the endpoint's, in that host's certificate.
	config.ControlPlaneEndpoint = loopback(nodeconfig.BalancerPort)
	config.APIServer.CertSANs = append(config.APIServer.CertSANs, nodeconfig.ServerName)
	if outside, err := nodeconfig.ParseEndpoint(spec.ControlPlaneEndpoint); err == nil {
		config.APIServer.CertSANs = append(config.APIServer.CertSANs, outside.Host)
	}
	adaptAPIServer(&config.APIServer)

	if config.Etcd.Local == nil {
		config.Etcd.Local = &kubeadm.LocalEtcd{}
	}
	config.Etcd.Local.ImageMeta = kubeadm.ImageMeta{ImageTag: etcdTag(r.image)}
	return config
}

// hostConfig adds the name by which the operator knows a host.
func (r *run) hostConfig(m *machine) *kubeadm.ClusterConfiguration {
	config := r.clusterConfig()
	if m.Address != m.ip.String() && len(validation.IsDNS1123Subdomain(m.Address)) == 0 {
		config.APIServer.CertSANs = append(config.APIServer.CertSANs, m.Address)
	}
	return config
}

func etcdFolder(spec *clusterfile.Cluster) string {
	if config := spec.Kubeadm; config != nil && config.Etcd.Local != nil {
		return cmp.Or(config.Etcd.Local.DataDir, kubeadm.DefaultEtcdDataDir)
	}
	return kubeadm.DefaultEtcdDataDir
}

// etcdStart is how a member finds the others at its first boot. One that has data ignores it, but
// keeps it: by kubeadm's default it would found a cluster of its own if it lost that data.
type etcdStart struct {
	peers string
	joins bool
}

func (s etcdStart) args() []kubeadm.Arg {
	args := []kubeadm.Arg{{Name: "initial-cluster", Value: s.peers}}
	if s.joins {
		args = append(args, kubeadm.Arg{Name: "initial-cluster-state", Value: "existing"})
	}
	return args
}

// firstMembers starts all control planes as one static cluster, which kubeadm on its own would grow
// one member at a time.
func (r *record) firstMembers() []etcd.Member {
	var members []etcd.Member
	for _, plane := range controlPlanes(r.spec) {
		known := r.member(plane.Address)
		members = append(members, etcd.Member{Name: known.Node, PeerURLs: []string{etcd.PeerURL(known.IP)}})
	}
	return members
}

// kubeadmFile returns the documents with which "kubeadm init" runs all but the given phases on a host.
func (r *run) kubeadmFile(m *machine, config *kubeadm.ClusterConfiguration, skip ...string) ([]byte, error) {
	own, ownErr := kubeadmDocuments(m, config, skip...)
	kubelet, kubeletErr := yaml.Marshal(kubeletConfig(r.record.spec))
	return slices.Concat(own, []byte("---\n"), kubelet), errors.Join(ownErr, kubeletErr)
}

func kubeadmDocuments(m *machine, config *kubeadm.ClusterConfiguration, skip ...string) ([]byte, error) {
	never := []string{"preflight", "kubeconfig/kubelet", "kubelet-start", "wait-control-plane", "upload-certs",
		"mark-control-plane", "kubelet-finalize", "addon", "show-join-command"}
	own, ownErr := yaml.Marshal(kubeadm.InitConfiguration{
		TypeMeta:         kubeadmType(constants.InitConfigurationKind),
		NodeRegistration: kubeadm.NodeRegistrationOptions{Name: m.name(), CRISocket: criSocket},
		LocalAPIEndpoint: kubeadm.APIEndpoint{AdvertiseAddress: m.ip.String(), BindPort: nodeconfig.APIServerPort},
		SkipPhases:       append(never, skip...),
		// kubeadm insists on making a token. Nobody needs it, so it expires at once.
		BootstrapTokens: []bootstraptoken.BootstrapToken{{TTL: &metav1.Duration{Duration: time.Second}}},
	})
	shared, sharedErr := yaml.Marshal(config)
	return slices.Concat(own, []byte("---\n"), shared), errors.Join(ownErr, sharedErr)
}
