package daemon

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/rollout"
)

// StripNode returns what the controllers read of a node. A kubelet's list of images alone is
// several times that size.
func StripNode(node *corev1.Node) *corev1.Node {
	stripped := &corev1.Node{ObjectMeta: node.ObjectMeta, Spec: corev1.NodeSpec{Taints: node.Spec.Taints}}
	stripped.ManagedFields, stripped.Status.Addresses = nil, node.Status.Addresses
	for _, c := range node.Status.Conditions {
		if c.Type == corev1.NodeReady {
			stripped.Status.Conditions = []corev1.NodeCondition{{Type: c.Type, Status: c.Status, LastTransitionTime: c.LastTransitionTime}}
		}
	}
	return stripped
}

// nodeView is one version of a node. It never changes.
type nodeView struct {
	*corev1.Node
	states  map[string]rollout.State
	offline bool
	since   time.Time
	// epoch rises with each change of the node for which every daemon is planned again.
	epoch uint64
}

func newNodeView(node *corev1.Node, old *nodeView) *nodeView {
	view := &nodeView{Node: node, states: decodeStates(node.Labels)}
	if old != nil {
		view.epoch = old.epoch
	}
	if len(node.Status.Conditions) == 0 {
		return view
	}
	// The condition's time is by the node's clock, which after a power cut may be anything.
	ready, now := node.Status.Conditions[0], time.Now()
	view.offline, view.since = ready.Status == corev1.ConditionUnknown, ready.LastTransitionTime.Time
	switch {
	case old != nil && equality.Semantic.DeepEqual(old.Status.Conditions, node.Status.Conditions):
		view.since = old.since
	case view.since.After(now) || (old != nil && old.offline):
		view.since = now
	}
	return view
}

// state returns what a daemon keeps on the node.
func (v *nodeView) state(id string, adopted bool) rollout.State {
	state, labelled := v.states[id]
	switch {
	case adopted && !labelled:
		state.Holds = []string{rollout.Origin}
	case adopted || !slices.Contains(state.Holds, rollout.Origin):
	case state.Holds[0] == rollout.Origin:
		state.Holds = state.Holds[1:]
	default:
		state.Holds = slices.DeleteFunc(slices.Clone(state.Holds), func(place string) bool { return place == rollout.Origin })
	}
	return state
}

func (v *nodeView) concerns(id string) bool {
	_, labelled := v.states[id]
	return labelled || v.Annotations[v1alpha1.RequestAnnotationPrefix+id] != ""
}
