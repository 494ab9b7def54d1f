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
	settings := lists.Find(programs.Settings, func(s *release.Setting) bool { return s.Path == state.KubeletConfigFile })
	return settings != nil && yaml.Unmarshal([]byte(settings.Text), &shared) == nil && shared.ResolverConfig != nil
}

// StartKubelet runs the kubelet with the host's own settings.
func (b Builder) StartKubelet(on []*session.Host) *steps.Step {
	return steps.RunService(stepid.StartKubelet, on, templates.KubeletService, func(h *session.Host, s *steps.Service) {
		runtime := hostKubeletConfig{TypeMeta: render.KubeletType(), ContainerRuntimeEndpoint: cmp.Or(h.Want.CRISocket, state.CRISocket)}
		own := runtime
		if h.Has.Facts.CgroupV1 {
			own.FailCgroupV1 = new(false)
		}
		if !namesResolver(h.Want.Release) {
			own.ResolverConfig = &h.Has.Facts.ResolvConf
		}
		if h.Want.Edge {
			own.FeatureGates = map[string]bool{"WatchListClient": false} // yurthub caches no streamed list.
			kubeconfig, err := render.LocalKubeconfig(nodeconfig.HubPort)
			s.Settings.Add("/etc/kubernetes/kubelet-hub.conf", 0o600, kubeconfig, err)
		}
		if h.ControlPlane {
			own.RegisterWithTaints = []corev1.Taint{constants.ControlPlaneTaint}
		} else {
			// The kubelet logs an error every second while this folder is missing.
			s.Followed.AddMarker(state.ManifestsDir + "/.keep")
		}
		direct, err := render.NodeKubeconfig(nodeconfig.CACert, render.KubeletUser())
		if h.Want.Edge { // Only yurthub reads it there.
			s.Followed.Add(nodeconfig.KubeletKubeconfig, 0o600, direct, err)
		} else {
			s.Settings.Add(nodeconfig.KubeletKubeconfig, 0o600, direct, err)
		}
		steps.AddYAML(&s.Followed, "/var/lib/kubelet/instance-config.yaml", runtime)
		steps.AddYAML(&s.Settings, state.KubeletDropIns+"/10-yurtadm.conf", own)
		// Preflight has seen that the name is a DNS name.
		s.Settings.AddTemplate("/var/lib/kubelet/kubeadm-flags.env", templates.KubeletFlags{Name: h.Name(), IP: h.Has.IP})
	})
}
