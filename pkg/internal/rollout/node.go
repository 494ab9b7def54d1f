package rollout

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// Origin is the place of the pods of an adopted DaemonSet. Every other place is a revision's name,
// and stands for the DaemonSet that runs that revision.
const Origin = "origin"

// Node is what is known of one node, as it concerns one daemon.
type Node struct {
	Name   string
	Labels labels.Set
	Taints []corev1.Taint
	// Offline is whether the Ready condition is Unknown, and Since is when that condition last changed.
	Offline bool
	Since   time.Time
	// AliveUntil is two renewal periods after the node last renewed its Lease.
	AliveUntil time.Time
	// Requested is the revision to which the node's operator lets it move.
	Requested string
	// Turn is what the other daemons of the sequence ask, if the daemon is in one.
	Turn Turn

	State State
	Pods  []Pod
	// PullPods are the pods that only pull images.
	PullPods []Pod
}

// State is what the planner keeps on a node. The controller stores it in the node's labels.
type State struct {
	// Holds are the places that may run a pod here, in sorted order. There are two during a surge.
	Holds []string
	Move  Move
	Pull  Pull
}

// Equal reports whether two states would be stored alike.
func (s State) Equal(other State) bool {
	return slices.Equal(s.Holds, other.Holds) && s.Move == other.Move && s.Pull == other.Pull
}

// Stage is how far a move has come. The zero value means that the node is at rest.
type Stage string

const (
	// Moving lasts until the node has one pod, and that pod is the new one and available.
	Moving Stage = "moving"
	// Settling is Moving on a node that had no old pod to wait for: see settleTime.
	Settling Stage = "settling"
	// Leaving lasts until the pod is gone from a node that is to have none.
	Leaving Stage = "leaving"
	// Watched follows Moving until the new pod has stayed up, or the wave's own soak is over.
	Watched Stage = "watched"
)

// Move marks a node that is changing revisions.
type Move struct {
	Stage Stage
	// To is the place that the node is heading for.
	To string
	// Since is when the last step was taken or the new pod was seen to have restarted, in Unix seconds.
	Since int64
	// Free is whether the node had no working pod to lose, so that the move uses no budget.
	Free bool
	// Restarts is how often the new pod had restarted at Since. NewRestarts is how many of those
	// came during this stage.
	Restarts, NewRestarts int32
}

// UnderWay reports whether the node is between two revisions.
func (m Move) UnderWay() bool { return m.Stage != "" && m.Stage != Watched }

// Pull marks a node that is fetching a revision's images.
type Pull struct {
	Revision string
	// Since is in Unix seconds.
	Since int64
}

// Pod is what is known of one pod.
type Pod struct {
	Name string
	// Place says which DaemonSet owns the pod. Revision differs from it only at [Origin], where it
	// is empty if the pod's template is no longer known.
	Place, Revision string
	Created         time.Time
	Terminating     bool
	// Ready is the pod's Ready condition, and Since is when it last changed.
	Ready bool
	Since time.Time
	// Restarts is the highest restart count among the pod's containers.
	Restarts     int32
	CrashLooping bool
	// Pulled is whether all the pod's images are on the node. PullFailed is whether one could not be fetched.
	Pulled, PullFailed bool
	// Problem is why the pod is not ready, for people.
	Problem string
}

// node is a Node during one plan.
type node struct {
	*Node
	// next begins as the observed state, and ends as the state to write.
	next State
}

// pod returns the pod of a place, unless that pod is missing or has been told to stop.
func (n *node) pod(place string) *Pod {
	for i := range n.Pods {
		if pod := &n.Pods[i]; pod.Place == place && !pod.Terminating {
			return pod
		}
	}
	return nil
}

func (n *node) hasPodAt(place string) bool {
	return slices.ContainsFunc(n.Pods, func(pod Pod) bool { return pod.Place == place })
}

// hasLeftovers reports whether a place that the node has given up still has a pod on it.
func (n *node) hasLeftovers() bool {
	return slices.ContainsFunc(n.Pods, func(pod Pod) bool { return !slices.Contains(n.next.Holds, pod.Place) })
}

// place returns where the node's pod runs or, during a move, will run.
func (n *node) place() string {
	if n.next.Move.UnderWay() {
		return n.next.Move.To
	}
	if len(n.next.Holds) == 0 {
		return ""
	}
	return n.next.Holds[0]
}

func (n *node) holdsSlot() bool { return n.next.Move.UnderWay() && !n.next.Move.Free }

func (n *node) pullPod(revision string) *Pod {
	for i := range n.PullPods {
		if pod := &n.PullPods[i]; pod.Revision == revision && !pod.Terminating {
			return pod
		}
	}
	return nil
}
