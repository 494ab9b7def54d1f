package provision

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/kubernetes/cmd/kubeadm/app/constants"
	"sigs.k8s.io/yaml"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/render"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/release"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
	"github.com/yurtadm/yurtadm/templates"
)

// hostKubeletConfig has the host-specific kubelet settings. It is a drop-in, so it survives when kubeadm
// rewrites the main file. It is a separate type, because the upstream type would override the main file with
// zero values.
type hostKubeletConfig struct {
	metav1.TypeMeta          `json:",inline"`
	ContainerRuntimeEndpoint string          `json:"containerRuntimeEndpoint,omitempty"`
	FailCgroupV1             *bool           `json:"failCgroupV1,omitempty"`
	ResolverConfig           *string         `json:"resolvConf,omitempty"`
	RegisterWithTaints       []corev1.Taint  `json:"registerWithTaints,omitempty"`
	FeatureGates             map[string]bool `json:"featureGates,omitempty"`
}

// setsResolvConf reports whether the user's settings specify which resolv.conf pods get.
func setsResolvConf(programs release.Release) bool {
	var shared hostKubeletConfig
	settings := lists.Find(programs.Settings, func(s *release.ConfigFile) bool { return s.Path == state.KubeletConfigFile })
	return settings != nil && yaml.Unmarshal([]byte(settings.Text), &shared) == nil && shared.ResolverConfig != nil
}

// StartKubelet runs the kubelet with the host's own settings.
func (b Builder) StartKubelet(hosts []*session.Host) *steps.Step {
	return steps.RunService(stepid.StartKubelet, hosts, templates.KubeletService, func(h *session.Host, s *steps.Service) {
		runtime := hostKubeletConfig{TypeMeta: render.KubeletTypeMeta(), ContainerRuntimeEndpoint: cmp.Or(h.Desired.CRISocket, state.CRISocket)}
		dropIn := runtime
		if h.Observed.Facts.CgroupV1 {
			dropIn.FailCgroupV1 = new(false)
		}
		if !setsResolvConf(h.Desired.Release) {
			dropIn.ResolverConfig = &h.Observed.Facts.ResolvConf
		}
		if h.Desired.Edge {
			dropIn.FeatureGates = map[string]bool{"WatchListClient": false} // yurthub does not cache streamed lists.
			kubeconfig, err := render.LocalProxyKubeconfig(nodeconfig.YurthubPort)
			s.RestartFiles.Add("/etc/kubernetes/kubelet-hub.conf", 0o600, kubeconfig, err)
		}
		if h.ControlPlane {
			// RegisterNodes removes this taint from a schedulable control plane. So changing a host's roles in the
			// Clusterfile needs no SSH and no restart.
			dropIn.RegisterWithTaints = []corev1.Taint{constants.ControlPlaneTaint}
		} else {
			// The kubelet logs an error every second while this directory is missing.
			s.NoRestartFiles.AddMarker(state.ManifestsDir + "/.keep")
		}
		direct, err := render.NodeKubeconfig(nodeconfig.CACert, render.KubeletUser())
		if h.Desired.Edge { // On an edge node only yurthub reads this kubeconfig, so the kubelet needs no restart.
			s.NoRestartFiles.Add(nodeconfig.KubeletKubeconfig, 0o600, direct, err)
		} else {
			s.RestartFiles.Add(nodeconfig.KubeletKubeconfig, 0o600, direct, err)
		}
		steps.AddYAML(&s.NoRestartFiles, "/var/lib/kubelet/instance-config.yaml", runtime)
		steps.AddYAML(&s.RestartFiles, state.KubeletDropIns+"/10-yurtadm.conf", dropIn)
		// Preflight has verified that the name is a DNS name.
		s.RestartFiles.AddTemplate("/var/lib/kubelet/kubeadm-flags.env", templates.KubeletFlags{Name: h.Name(), IP: h.Observed.IP})
	})
}
