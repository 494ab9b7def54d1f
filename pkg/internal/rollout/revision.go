package rollout

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	scheduling "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"
	daemonutil "k8s.io/kubernetes/pkg/controller/daemon/util"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
)

// Revision is one distinct pod template.
type Revision struct {
	Name string
	// Images are those that the pod needs, each once.
	Images []corev1.ImageVolumeSource

	version     string
	nodeName    string
	affinity    nodeaffinity.RequiredNodeAffinity
	tolerations []corev1.Toleration
	// hostPort describes a port that the pod reserves on its node. It is empty if there is none.
	hostPort string
}

// NewRevision describes a template whose defaults have been set.
func NewRevision(name string, template *corev1.PodTemplateSpec) *Revision {
	pod := &corev1.Pod{Spec: *template.Spec.DeepCopy()}
	daemonutil.AddOrUpdateDaemonPodTolerations(&pod.Spec)
	r := &Revision{
		Name:     name,
		version:  v1alpha1.Version(template),
		nodeName: pod.Spec.NodeName,
		hostPort: describeHostPort(&pod.Spec),
		affinity: nodeaffinity.GetRequiredNodeAffinity(pod),
		// An offline node still belongs to the daemon. The planner handles it separately.
		tolerations: append(pod.Spec.Tolerations, corev1.Toleration{Key: corev1.TaintNodeUnreachable, Operator: corev1.TolerationOpExists}),
	}
	add := func(image corev1.ImageVolumeSource) {
		if !slices.Contains(r.Images, image) {
			r.Images = append(r.Images, image)
		}
	}
	for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		add(corev1.ImageVolumeSource{Reference: container.Image, PullPolicy: container.ImagePullPolicy})
	}
	for _, volume := range pod.Spec.Volumes {
		if volume.Image != nil {
			add(*volume.Image)
		}
	}
	return r
}

// describeHostPort follows the scheduler, which ignores the ports of init containers other than sidecars. With
// hostNetwork, the API server sets hostPort only in the pod, not in its template.
func describeHostPort(pod *corev1.PodSpec) string {
	sidecars := slices.DeleteFunc(slices.Clone(pod.InitContainers), func(c corev1.Container) bool {
		return c.RestartPolicy == nil || *c.RestartPolicy != corev1.ContainerRestartPolicyAlways
	})
	for _, container := range slices.Concat(pod.Containers, sidecars) {
		for _, port := range container.Ports {
			switch {
			case pod.HostNetwork:
				return fmt.Sprintf("container %s has port %d with hostNetwork", container.Name, port.ContainerPort)
			case port.HostPort > 0:
				return fmt.Sprintf("container %s has hostPort %d", container.Name, port.HostPort)
			}
		}
	}
	return ""
}

// nodeFit is whether a DaemonSet would start a revision's pod on a node.
type nodeFit struct {
	// excluded is whether the pod cannot start for a permanent reason, unlike a taint that reflects the node's health.
	excluded bool
	// selectorMismatch is whether the pod's node selector or affinity rejects the node, and not a taint. A taint that
	// is added during a move does not end the move, since the missing pod may have caused it.
	selectorMismatch bool
	// reason is empty if the pod would start.
	reason string
}

func (f nodeFit) ok() bool { return f.reason == "" }

// checkNodeFit checks a node against the revision's selectors and tolerations. A nil revision fits no node.
func (r *Revision) checkNodeFit(n *node) nodeFit {
	if r == nil {
		return nodeFit{true, true, "the revision is unknown"}
	}
	// An invalid affinity matches no node, as in the DaemonSet controller.
	selected, _ := r.affinity.Match(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: n.Name, Labels: n.Labels}})
	if !selected || (r.nodeName != "" && r.nodeName != n.Name) {
		return nodeFit{true, true, "the new pod's node selector or affinity does not match this node"}
	}
	const allowGtAndLt = true // as operators of tolerations
	var result nodeFit
	for i := range n.Taints {
		taint := &n.Taints[i]
		if taint.Effect == corev1.TaintEffectPreferNoSchedule ||
			scheduling.TolerationsTolerateTaint(klog.Logger{}, r.tolerations, taint, allowGtAndLt) {
			continue
		}
		result = nodeFit{!strings.HasPrefix(taint.Key, "node.kubernetes.io/"), false, "the new pod does not tolerate the taint " + taint.ToString()}
		if result.excluded {
			break
		}
	}
	return result
}

// Fits reports whether the revision's selectors and tolerations allow its pod on a node.
func (r *Revision) Fits(n *Node) bool { return r.checkNodeFit(&node{Node: n}).ok() }

// canStartWithImagesOf reports whether a node that has old's images can start r without a registry.
func (r *Revision) canStartWithImagesOf(old *Revision) bool {
	return old != nil && !slices.ContainsFunc(r.Images, func(image corev1.ImageVolumeSource) bool {
		return image.PullPolicy == corev1.PullAlways || !slices.Contains(old.Images, image)
	})
}
