package rollout

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// AdoptedDaemonSet identifies the existing DaemonSet that a daemon has adopted with spec.targetRef. In this
// package every other DaemonSet is identified by the name of the revision that it runs. The value "origin", for
// the original DaemonSet, is stored in node labels.
const AdoptedDaemonSet = "origin"

// Node is the observed state of one node, for one daemon.
type Node struct {
	Name   string
	Labels labels.Set
	Taints []corev1.Taint
	// Offline is whether the Ready condition is Unknown, and ReadyChangedAt is when that condition last changed.
	Offline        bool
	ReadyChangedAt time.Time
	// LeaseFreshUntil is two renewal periods after the node last renewed its Lease.
	LeaseFreshUntil time.Time
	// RequestedRevision is the revision to which the node may move under the strategy OnRequest.
	RequestedRevision string
	// OtherDaemonMove is the move of another daemon in the same spec.sequence group, if there is one.
	OtherDaemonMove OtherDaemonMove

	State State
	Pods  []Pod
	// PullPods are the pods that only pull images.
	PullPods []Pod
}

// State is the planner's state for one node. The controller stores it in the node's labels.
type State struct {
	// DaemonSets are those that may run a pod here, sorted. There are two during a surge.
	DaemonSets []string
	Move       Move
	Pull       Pull
}

// Equal reports whether two states would be stored as the same labels.
func (s State) Equal(other State) bool {
	return slices.Equal(s.DaemonSets, other.DaemonSets) && s.Move == other.Move && s.Pull == other.Pull
}

// Stage is the progress of a move. The zero value means that the node is not moving. The values are
// stored in node labels.
type Stage string

const (
	// Moving lasts until the node has one pod, and that pod is the new one and available.
	Moving Stage = "moving"
	// Settling is Moving on a node that had no old pod. It first waits settleTime, in case one is being created.
	Settling Stage = "settling"
	// Removing lasts until the pod is gone from a node that must have none.
	Removing Stage = "leaving"
	// Soaking follows Moving until the new pod has stayed up for the default soak time (minUptime), or the soak that
	// the wave sets is over. The pod is "watched" for failures meanwhile.
	Soaking Stage = "watched"
)

// Move is a node's change from one revision to another.
type Move struct {
	Stage Stage
	// To is the DaemonSet that the node is moving to.
	To string
	// Since is when the last step was taken or the new pod was seen to have restarted, in Unix seconds.
	Since int64
	// SkipsBudget is whether the node had no working pod, so that the move does not count against the budget.
	SkipsBudget bool
	// Restarts is the new pod's restart count at Since. RestartsInStage is how many of those restarts happened
	// during this stage.
	Restarts, RestartsInStage int32
}

// InProgress reports whether the node is between two revisions.
func (m Move) InProgress() bool { return m.Stage != "" && m.Stage != Soaking }

// Pull is a node's pre-pull of a revision's images.
type Pull struct {
	Revision string
	// Since is in Unix seconds.
	Since int64
}

// Pod is the observed state of one pod.
type Pod struct {
	Name string
	// DaemonSet identifies the pod's owner. Revision differs from it only for [AdoptedDaemonSet], where it
	// is empty if the pod's template is no longer known.
	DaemonSet, Revision string
	Created             time.Time
	Terminating         bool
	// Ready is the pod's Ready condition, and ReadyChangedAt is when it last changed.
	Ready          bool
	ReadyChangedAt time.Time
	// Restarts is the highest restart count among the pod's containers.
	Restarts     int32
	CrashLooping bool
	// Pulled is whether all the pod's images are on the node. PullFailed is whether one could not be pulled.
	Pulled, PullFailed bool
	// Problem is the human-readable reason why the pod is not ready.
	Problem string
}

// node is a Node during one plan.
type node struct {
	*Node
	// nextState is initially the observed state, and finally the state to write.
	nextState State
}

// pod returns the pod of a DaemonSet, unless that pod is missing or terminating.
func (n *node) pod(daemonSet string) *Pod {
	for i := range n.Pods {
		if pod := &n.Pods[i]; pod.DaemonSet == daemonSet && !pod.Terminating {
			return pod
		}
	}
	return nil
}

func (n *node) hasPodOf(daemonSet string) bool {
	return slices.ContainsFunc(n.Pods, func(pod Pod) bool { return pod.DaemonSet == daemonSet })
}

// hasOldPods reports whether a DaemonSet that was removed from the node still has a pod on it.
func (n *node) hasOldPods() bool {
	return slices.ContainsFunc(n.Pods, func(pod Pod) bool { return !slices.Contains(n.nextState.DaemonSets, pod.DaemonSet) })
}

// activeDaemonSet returns the DaemonSet that runs the node's pod or, during a move, will run it.
func (n *node) activeDaemonSet() string {
	if n.nextState.Move.InProgress() {
		return n.nextState.Move.To
	}
	if len(n.nextState.DaemonSets) == 0 {
		return ""
	}
	return n.nextState.DaemonSets[0]
}

func (n *node) usesBudget() bool {
	return n.nextState.Move.InProgress() && !n.nextState.Move.SkipsBudget
}

func (n *node) pullPod(revision string) *Pod {
	for i := range n.PullPods {
		if pod := &n.PullPods[i]; pod.Revision == revision && !pod.Terminating {
			return pod
		}
	}
	return nil
}
