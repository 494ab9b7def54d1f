package daemon

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/rollout"
)

// StripNode returns only the fields of a node that the controllers read. The list of images in a
// node's status is several times larger.
func StripNode(node *corev1.Node) *corev1.Node {
	stripped := &corev1.Node{ObjectMeta: node.ObjectMeta, Spec: corev1.NodeSpec{Taints: node.Spec.Taints}}
	stripped.ManagedFields, stripped.Status.Addresses, stripped.Status.NodeInfo.BootID = nil, node.Status.Addresses, node.Status.NodeInfo.BootID
	for _, c := range node.Status.Conditions {
		if c.Type == corev1.NodeReady {
			stripped.Status.Conditions = []corev1.NodeCondition{{Type: c.Type, Status: c.Status, LastTransitionTime: c.LastTransitionTime}}
		}
	}
	for _, c := range node.Status.Conditions {
		// The first condition must be Ready.
		if len(stripped.Status.Conditions) > 0 && (c.Type == nodeconfig.PeersLostCondition || c.Type == nodeconfig.DeadCondition) {
			stripped.Status.Conditions = append(stripped.Status.Conditions, c)
		}
	}
	return stripped
}

// cachedNode is one immutable version of a Node object, and the values derived from it.
type cachedNode struct {
	*corev1.Node
	// states hold each daemon's rollout state on this node, by daemon ID. They are decoded from the node's labels.
	states         map[string]rollout.State
	offline        bool
	readyChangedAt time.Time
	// changeNumber increases with each change of the node that can affect a rollout. Such a change requeues every
	// daemon.
	changeNumber uint64
}

func newCachedNode(node *corev1.Node, old *cachedNode) *cachedNode {
	cached := &cachedNode{Node: node, states: decodeDaemonStates(node.Labels)}
	if old != nil {
		cached.changeNumber = old.changeNumber
	}
	if len(node.Status.Conditions) == 0 {
		return cached
	}
	// The condition's time comes from the node's clock, which may be wrong after a power failure.
	ready, now := node.Status.Conditions[0], time.Now()
	cached.offline, cached.readyChangedAt = ready.Status == corev1.ConditionUnknown, ready.LastTransitionTime.Time
	switch {
	case old != nil && len(old.Status.Conditions) > 0 && equality.Semantic.DeepEqual(old.Status.Conditions[0], ready):
		cached.readyChangedAt = old.readyChangedAt
	case cached.readyChangedAt.After(now) || (old != nil && old.offline):
		cached.readyChangedAt = now
	}
	return cached
}

// daemonRolloutState returns a daemon's state on the node. adopted is whether the daemon has adopted a DaemonSet.
//
// The state lists the DaemonSets that may run a pod here. Decoding cannot know whether a daemon has adopted one, so it
// lists rollout.AdoptedDaemonSet unless a label excludes it. For a daemon without one, that entry is removed here.
func (n *cachedNode) daemonRolloutState(id string, adopted bool) rollout.State {
	state, labelled := n.states[id]
	switch {
	case adopted && !labelled:
		state.DaemonSets = []string{rollout.AdoptedDaemonSet}
	case adopted || !slices.Contains(state.DaemonSets, rollout.AdoptedDaemonSet):
		// The decoded list is already right.
	case state.DaemonSets[0] == rollout.AdoptedDaemonSet:
		state.DaemonSets = state.DaemonSets[1:]
	default:
		state.DaemonSets = slices.DeleteFunc(slices.Clone(state.DaemonSets), func(daemonSet string) bool { return daemonSet == rollout.AdoptedDaemonSet })
	}
	return state
}

// hasStateOf reports whether the node has a daemon's labels, or the annotation that requests an update of that daemon
// under the strategy OnRequest.
func (n *cachedNode) hasStateOf(id string) bool {
	_, labelled := n.states[id]
	return labelled || n.Annotations[v1alpha1.RequestAnnotationPrefix+id] != ""
}
