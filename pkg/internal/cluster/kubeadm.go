package cluster

import (
	"bytes"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	bootstraptoken "k8s.io/kubernetes/cmd/kubeadm/app/apis/bootstraptoken/v1"
	kubeadm "k8s.io/kubernetes/cmd/kubeadm/app/apis/kubeadm/v1beta4"
	"k8s.io/kubernetes/cmd/kubeadm/app/constants"
	"sigs.k8s.io/yaml"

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
	for _, plane := range controlPlanes(spec) {
		if plane.Address != r.record.member(plane.Address).IP.String() {
			config.APIServer.CertSANs = append(config.APIServer.CertSANs, plane.Address)
		}
	}
	config.APIServer.CertSANs = append(config.APIServer.CertSANs, nodeconfig.ServerName)
	if outside, err := nodeconfig.ParseEndpoint(spec.ControlPlaneEndpoint); err == nil {
		config.APIServer.CertSANs = append(config.APIServer.CertSANs, outside.Host)
	}
	adaptAPIServer(&config.APIServer)

	if config.Etcd.Local == nil {
		config.Etcd.Local = &kubeadm.LocalEtcd{}
	}
	config.Etcd.Local.ImageMeta = kubeadm.ImageMeta{ImageTag: strings.TrimPrefix(containerName(r.image, etcdImage), etcdImage+":")}
	return config
}

// firstBootConfig starts all etcd members as one static cluster, which kubeadm on its own would
// grow one member at a time. A member that has data ignores these arguments.
func (r *run) firstBootConfig() *kubeadm.ClusterConfiguration {
	var peers []string
	for _, plane := range controlPlanes(r.record.spec) {
		known := r.record.member(plane.Address)
		peers = append(peers, fmt.Sprintf("%s=https://%s", known.Node, netip.AddrPortFrom(known.IP, constants.EtcdListenPeerPort)))
	}
	config := r.clusterConfig()
	config.Etcd.Local.ExtraArgs = append(config.Etcd.Local.ExtraArgs, kubeadm.Arg{Name: "initial-cluster", Value: strings.Join(peers, ",")})
	return config
}

// kubeadmFile returns the documents with which "kubeadm init" runs all but the given phases on a host.
func (r *run) kubeadmFile(m *machine, config *kubeadm.ClusterConfiguration, skip ...string) ([]byte, error) {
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
	kubelet, kubeletErr := yaml.Marshal(kubeletConfig(r.record.spec))
	return bytes.Join([][]byte{own, shared, kubelet}, []byte("---\n")), errors.Join(ownErr, sharedErr, kubeletErr)
}
