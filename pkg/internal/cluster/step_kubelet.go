package cluster

import (
	"context"
	"fmt"
	"net/netip"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	kubelet "k8s.io/kubelet/config/v1beta1"
	"k8s.io/kubernetes/cmd/kubeadm/app/constants"

	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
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
	config.RotateCertificates = true
	config.Authentication.X509.ClientCAFile = nodeconfig.CACert
	if len(config.ClusterDNS) == 0 {
		config.ClusterDNS = []string{dnsAddress(spec).String()}
	}
	// A host that gains swap later must still boot, with nobody on site. Pods get none by default.
	if config.FailSwapOn == nil {
		config.FailSwapOn = new(false)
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
	ContainerRuntimeEndpoint string         `json:"containerRuntimeEndpoint,omitempty"`
	FailCgroupV1             *bool          `json:"failCgroupV1,omitempty"`
	ResolverConfig           *string        `json:"resolvConf,omitempty"`
	RegisterWithTaints       []corev1.Taint `json:"registerWithTaints,omitempty"`
}

func (r *run) startKubelet(on []*machine) *step {
	shared := kubeletConfig(r.record.spec)
	return runService(on, "kubelet", func(_ context.Context, m *machine, s *service) {
		own := hostKubeletConfig{TypeMeta: kubeletType()}
		if m.facts.CgroupV1 {
			own.FailCgroupV1 = new(false)
		}
		if shared.ResolverConfig == nil {
			own.ResolverConfig = &m.facts.ResolvConf
		}
		if m.ControlPlane {
			own.RegisterWithTaints = []corev1.Taint{constants.ControlPlaneTaint}
			kubeconfig, err := nodeKubeconfig(nodeconfig.CACert, clientcmdapi.AuthInfo{
				ClientCertificate: nodeconfig.KubeletCert, ClientKey: nodeconfig.KubeletCert,
			})
			s.settings.add("/etc/kubernetes/kubelet.conf", 0o600, kubeconfig, err)
		} else {
			// The kubelet logs an error every second while this folder is missing.
			s.followed.text(manifestsDir + "/.keep")
		}

		s.program = r.program(m, "kubelet").Digest.Hex
		addYAML(&s.settings, "/var/lib/kubelet/config.yaml", shared)
		addYAML(&s.settings, "/etc/kubernetes/kubelet.conf.d/10-yurtadm.conf", own)
		addYAML(&s.followed, "/var/lib/kubelet/instance-config.yaml", hostKubeletConfig{TypeMeta: kubeletType(), ContainerRuntimeEndpoint: criSocket})
		// Preflight has seen that the name is a DNS name.
		s.settings.text("/var/lib/kubelet/kubeadm-flags.env",
			fmt.Sprintf(`KUBELET_KUBEADM_ARGS="--hostname-override=%s --node-ip=%s"`, m.name(), m.ip))
	})
}
