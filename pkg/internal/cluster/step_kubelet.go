package cluster

import (
	"cmp"
	"fmt"
	"net/netip"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubelet "k8s.io/kubelet/config/v1beta1"
	"k8s.io/kubernetes/cmd/kubeadm/app/constants"
	"sigs.k8s.io/yaml"

	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/release"
)

const (
	kubeletConfigFile = "/var/lib/kubelet/config.yaml"
	kubeletDropIns    = "/etc/kubernetes/kubelet.conf.d"
)

func kubeletType() metav1.TypeMeta {
	return metav1.TypeMeta{APIVersion: kubelet.SchemeGroupVersion.String(), Kind: "KubeletConfiguration"}
}

// kubeletConfig is the same for every host: the user's settings, and what kubeadm would add.
func kubeletConfig(spec *clusterfile.Cluster) *kubelet.KubeletConfiguration {
	config := &kubelet.KubeletConfiguration{}
	if spec.Kubelet != nil {
		config = spec.Kubelet.DeepCopy()
	}
	config.TypeMeta = kubeletType()
	config.StaticPodPath = manifestsDir
	config.ClusterDomain = spec.DNSDomain
	config.CgroupDriver = constants.CgroupDriverSystemd
	config.RotateCertificates, config.ServerTLSBootstrap = true, true
	// A host judges new programs by this port.
	config.HealthzBindAddress, config.HealthzPort = "127.0.0.1", new(int32(constants.KubeletHealthzPort))
	config.Authentication.X509.ClientCAFile = nodeconfig.CACert
	if len(config.ClusterDNS) == 0 {
		config.ClusterDNS = []string{dnsAddress(spec).String()}
	}
	// A host that gains swap later must still boot, with nobody on site. Pods get none by default.
	if config.FailSwapOn == nil {
		config.FailSwapOn = new(false)
	}
	if config.EvictionHard == nil {
		reserve := fmt.Sprint(diskReserve, "%")
		config.EvictionHard, config.MergeDefaultEvictionSettings = map[string]string{"nodefs.available": reserve, "imagefs.available": reserve}, new(true)
	}
	// One large image must not hold up the pod network's.
	if config.SerializeImagePulls == nil && config.MaxParallelImagePulls == nil {
		config.SerializeImagePulls, config.MaxParallelImagePulls = new(false), new(int32(4))
	}
	return config
}

// dnsAddress is the tenth of the service range, as in kubeadm.
func dnsAddress(spec *clusterfile.Cluster) netip.Addr {
	address := spec.ServiceSubnet.Masked().Addr()
	for range 10 {
		address = address.Next()
	}
	return address
}

// hostKubeletConfig holds what depends on the host. It is a drop-in, which outlives kubeadm's
// rewriting of the main file, and a type of its own, as upstream's would write zeros over that file.
type hostKubeletConfig struct {
	metav1.TypeMeta          `json:",inline"`
	ContainerRuntimeEndpoint string          `json:"containerRuntimeEndpoint,omitempty"`
	FailCgroupV1             *bool           `json:"failCgroupV1,omitempty"`
	ResolverConfig           *string         `json:"resolvConf,omitempty"`
	RegisterWithTaints       []corev1.Taint  `json:"registerWithTaints,omitempty"`
	FeatureGates             map[string]bool `json:"featureGates,omitempty"`
}

// namesResolver reports whether the user's settings say which resolv.conf pods get.
func namesResolver(programs release.Release) bool {
	var shared hostKubeletConfig
	settings := find(programs.Settings, func(s *release.Setting) bool { return s.Path == kubeletConfigFile })
	return settings != nil && yaml.Unmarshal([]byte(settings.Text), &shared) == nil && shared.ResolverConfig != nil
}

func (r *run) startKubelet(on []*machine) *step {
	return runService(on, "kubelet", func(m *machine, s *service) {
		runtime := hostKubeletConfig{TypeMeta: kubeletType(), ContainerRuntimeEndpoint: cmp.Or(m.criSocket, criSocket)}
		own := runtime
		if m.facts.CgroupV1 {
			own.FailCgroupV1 = new(false)
		}
		if !namesResolver(m.release) {
			own.ResolverConfig = &m.facts.ResolvConf
		}
		if m.edge {
			own.FeatureGates = map[string]bool{"WatchListClient": false} // yurthub caches no streamed list.
			kubeconfig, err := localKubeconfig(nodeconfig.HubPort)
			s.settings.add("/etc/kubernetes/kubelet-hub.conf", 0o600, kubeconfig, err)
		}
		if m.ControlPlane {
			own.RegisterWithTaints = []corev1.Taint{constants.ControlPlaneTaint}
		} else {
			// The kubelet logs an error every second while this folder is missing.
			s.followed.text(manifestsDir + "/.keep")
		}
		direct, err := nodeKubeconfig(nodeconfig.CACert, kubeletUser())
		s.followed.add(nodeconfig.KubeletKubeconfig, 0o600, direct, err)
		addYAML(&s.followed, "/var/lib/kubelet/instance-config.yaml", runtime)
		addYAML(&s.settings, kubeletDropIns+"/10-yurtadm.conf", own)
		// Preflight has seen that the name is a DNS name.
		s.settings.text("/var/lib/kubelet/kubeadm-flags.env",
			fmt.Sprintf(`KUBELET_KUBEADM_ARGS="--hostname-override=%s --node-ip=%s"`, m.name(), m.ip))
	})
}
