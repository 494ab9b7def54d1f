package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Phase summarizes the state of a subset.
type Phase string

const (
	// PhaseDone means that every node has an available pod of the target revision, or is offline with one.
	PhaseDone Phase = "Done"
	// PhaseOnlyOfflineLeft means that every outdated node is offline. Each moves when it reconnects.
	PhaseOnlyOfflineLeft Phase = "OnlyOfflineLeft"
	// PhaseProgressing means that nodes are pulling, moving or starting their pods.
	PhaseProgressing Phase = "Progressing"
	// PhaseSoaking means that the wave's nodes have moved and are being monitored.
	PhaseSoaking Phase = "Soaking"
	// PhaseWaitingForApproval means that the wave begins after [UnitedDaemonSet.Approve].
	PhaseWaitingForApproval Phase = "WaitingForApproval"
	// PhaseWaitingForWindow means that moves continue when the maintenance window opens.
	PhaseWaitingForWindow Phase = "WaitingForWindow"
	// PhaseWaitingForRequest means that the outdated nodes move after [UnitedDaemonSet.Request].
	PhaseWaitingForRequest Phase = "WaitingForRequest"
	// PhaseWaitingForPoolWave means that the subset's [PoolRollout] has not started its pool, or has failed.
	PhaseWaitingForPoolWave Phase = "WaitingForPoolWave"
	// PhasePaused means that nodes are outdated and the spec pauses the subset.
	PhasePaused Phase = "Paused"
	// PhaseBlocked means that the remaining nodes keep their old pod, because the new one could not start
	// or because nodes that are stuck in a move use the whole budget. The rollout continues automatically
	// once the cause is fixed.
	PhaseBlocked Phase = "Blocked"
	// PhaseRollingBack means that the target revision failed and nodes are rolling back to the stable one.
	PhaseRollingBack Phase = "RollingBack"
	// PhaseRolledBack means that the target revision failed and the nodes run the stable one again.
	PhaseRolledBack Phase = "RolledBack"
	// PhaseFailed means that more nodes failed than maxFailed allows, and the rollout has stopped.
	PhaseFailed Phase = "Failed"
	// PhaseInvalid means that the subset's patch, selector or strategy is invalid. Running pods are not changed.
	PhaseInvalid Phase = "Invalid"
)

// Complete reports whether every reachable node runs the target revision.
func (p Phase) Complete() bool {
	return p == PhaseDone || p == PhaseOnlyOfflineLeft
}

// Stalled reports whether the target revision will not be reached until someone fixes the cause.
func (p Phase) Stalled() bool {
	return p == PhaseBlocked || p == PhaseRolledBack || p == PhaseFailed || p == PhaseInvalid
}

// MaxListedNodes limits each list of nodes in a subset's status. The counts are not limited.
const MaxListedNodes = 10

// UnitedDaemonSetStatus shows each subset's progress, and what it is waiting for.
type UnitedDaemonSetStatus struct {
	// ObservedGeneration is the generation of the spec that this status describes.
	// +optional
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`

	// Phase is the phase of the subset that most needs attention.
	// +optional
	Phase Phase `json:"phase,omitempty"`

	Counts `json:",inline"`

	// ListedPools is how many pools are listed in the subsets' field pools. They are part of the counts and the
	// phase. It is absent if the controller is too old to support that field and PoolRollouts.
	// +optional
	ListedPools *int32 `json:"listedPools,omitempty"`

	// Subsets has an entry for each subset, in the order of the spec, with "default" last. A listed pool has a
	// DaemonPoolStatus instead, whose status a client must append here to approve or retry its rollout.
	// +listType=atomic
	// +optional
	Subsets []SubsetStatus `json:"subsets,omitempty"`

	// Conditions are Ready, Reconciling and Stalled, as kstatus defines them.
	// +listType=map
	// +listMapKey=type
	// +optional
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// Counts are numbers of nodes.
type Counts struct {
	// Desired is how many nodes should run the daemon, or still do.
	// +optional
	Desired int32 `json:"desired"`
	// Updated is how many of them have a pod of the target revision.
	// +optional
	Updated int32 `json:"updated"`
	// Available is how many of them are online with an available pod of any revision.
	// +optional
	Available int32 `json:"available"`
	// Moving is how many of them are between two revisions.
	// +optional
	Moving int32 `json:"moving"`
	// Offline is how many of them have a Ready condition that is Unknown.
	// +optional
	Offline int32 `json:"offline"`
	// OfflineBehind is how many of the offline ones still have to move.
	// +optional
	OfflineBehind int32 `json:"offlineBehind"`
	// Blocked is how many of them keep their old pod because the new one could not start.
	// +optional
	Blocked int32 `json:"blocked"`
	// Failed is how many of them have failed on the target revision.
	// +optional
	Failed int32 `json:"failed"`
}

// SubsetStatus is the state of one subset's rollout.
type SubsetStatus struct {
	// Name is the subset's name.
	Name string `json:"name"`

	// Phase is Done, OnlyOfflineLeft, Progressing, Soaking, WaitingForApproval, WaitingForWindow,
	// WaitingForRequest, WaitingForPoolWave, Paused, Blocked, RollingBack, RolledBack, Failed or Invalid.
	// +optional
	Phase Phase `json:"phase,omitempty"`
	// Message describes what the subset is waiting for.
	// +optional
	Message string `json:"message,omitempty"`

	// StableRevision is the last revision that passed all its waves. New nodes get it.
	// +optional
	StableRevision string `json:"stableRevision,omitempty"`
	// StableVersion is its human-readable version: the template's label or annotation
	// app.kubernetes.io/version, or else the tag of its first container's image.
	// +optional
	StableVersion string `json:"stableVersion,omitempty"`
	// TargetRevision is the revision that results from the spec.
	// +optional
	TargetRevision string `json:"targetRevision,omitempty"`
	// TargetVersion is its human-readable version.
	// +optional
	TargetVersion string `json:"targetVersion,omitempty"`

	// Attempt increases by one with each new target revision and each retry.
	// +optional
	Attempt int32 `json:"attempt,omitempty"`
	// StartedAt is when this attempt started.
	// +optional
	StartedAt metav1.Time `json:"startedAt,omitzero"`
	// Wave is the current wave, counted from 1. It is absent once the target revision is stable.
	// +optional
	Wave int32 `json:"wave,omitempty"`
	// Waves is how many waves the rollout has.
	// +optional
	Waves int32 `json:"waves,omitempty"`
	// ApprovedWave is the last wave of this attempt that was approved.
	// +optional
	ApprovedWave int32 `json:"approvedWave,omitempty"`
	// CanaryPassed is whether this attempt's pod has stayed healthy on one node, so that other nodes may
	// move. It is absent once the target revision is stable.
	// +optional
	CanaryPassed bool `json:"canaryPassed,omitempty"`
	// SoakingSince is when the current wave's soak started.
	// +optional
	SoakingSince *metav1.Time `json:"soakingSince,omitempty"`
	// PoolRollout is the subset's state in the PoolRollout that it names.
	// +optional
	PoolRollout PoolRolloutProgress `json:"poolRollout,omitzero"`

	Counts `json:",inline"`

	// OfflineNodes lists the first ten nodes that are offline and still have to move.
	// +listType=atomic
	// +optional
	OfflineNodes []string `json:"offlineNodes,omitempty"`
	// BlockedNodes lists the first ten blocked nodes.
	// +listType=atomic
	// +optional
	BlockedNodes []NodeProblem `json:"blockedNodes,omitempty"`
	// FailedNodes lists the first ten failed nodes. They stay listed after a rollback.
	// +listType=atomic
	// +optional
	FailedNodes []NodeProblem `json:"failedNodes,omitempty"`

	// FailedRevisions are the last ten revisions that failed in this subset. None is retried without an
	// entry in spec.retries, even if the spec changes to another revision and back.
	// +listType=atomic
	// +optional
	FailedRevisions []string `json:"failedRevisions,omitempty"`
	// UnprovenRevisions are the last hundred revisions that were replaced before they became stable, or
	// while they crashed on every node. "yurtadm rollout undo" skips them.
	// +listType=atomic
	// +optional
	UnprovenRevisions []string `json:"unprovenRevisions,omitempty"`
}

// NodeProblem describes what is wrong on a node.
type NodeProblem struct {
	// Name is the node's name.
	Name string `json:"name"`
	// Reason is the human-readable cause.
	Reason string `json:"reason"`
}

// Subset returns the status of the named subset, or nil.
func (s *UnitedDaemonSetStatus) Subset(name string) *SubsetStatus {
	for i := range s.Subsets {
		if s.Subsets[i].Name == name {
			return &s.Subsets[i]
		}
	}
	return nil
}
