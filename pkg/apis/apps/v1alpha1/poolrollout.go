package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// PoolRollout starts the rollouts of many pools in waves. It changes no spec: the subsets already have their new
// template, and name the PoolRollout in their field poolRollout. They keep their pods until it starts their pool.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:scope=Cluster
// +kubebuilder:printcolumn:name="Pools",type=integer,JSONPath=`.status.desired`
// +kubebuilder:printcolumn:name="Updated",type=integer,JSONPath=`.status.updated`
// +kubebuilder:printcolumn:name="Offline",type=integer,JSONPath=`.status.offline`
// +kubebuilder:printcolumn:name="Failed",type=integer,JSONPath=`.status.failed`
// +kubebuilder:printcolumn:name="Wave",type=integer,JSONPath=`.status.wave`
// +kubebuilder:printcolumn:name="Phase",type=string,JSONPath=`.status.phase`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name="Message",type=string,priority=1,JSONPath=`.status.message`
type PoolRollout struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec lists the pools and the waves.
	Spec PoolRolloutSpec `json:"spec"`
	// Status shows the progress, and what the rollout is waiting for.
	// +kubebuilder:default={observedGeneration:-1}
	// +optional
	Status PoolRolloutStatus `json:"status,omitzero"`
}

// PoolRolloutList is a list of PoolRollouts.
//
// +kubebuilder:object:root=true
type PoolRolloutList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []PoolRollout `json:"items"`
}

// PoolRolloutSpec lists the pools and the waves. A percentage refers to the pools that have nodes, and is rounded up.
type PoolRolloutSpec struct {
	// Pools are in the order in which they start. A pool leaves the rollout when none of its subsets names it any more.
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=10000
	// +kubebuilder:validation:items:MaxLength=63
	Pools []string `json:"pools"`

	// Daemons are the UnitedDaemonSets whose subsets name this PoolRollout.
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=256
	// +optional
	Daemons []DaemonReference `json:"daemons,omitempty"`

	// Applications are the names of the PoolApplications whose groups name this PoolRollout.
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=256
	// +optional
	Applications []string `json:"applications,omitempty"`

	// Waves are the steps of the rollout. Pools that remain after the last one form an additional wave.
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=16
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="waves cannot change"
	Waves []PoolWave `json:"waves"`

	// Soak is how long the pools of each wave are monitored after they are updated, such as 30m.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:Pattern=`^([0-9]{1,5}(\.[0-9]{1,9})?(ms|s|m|h)){1,4}$`
	// +optional
	Soak metav1.Duration `json:"soak,omitzero"`

	// MaxFailedPools is how many failed or blocked pools the rollout tolerates: a count or a percentage. The default is 0.
	// +kubebuilder:validation:XIntOrString
	// +kubebuilder:validation:MaxLength=4
	// +kubebuilder:validation:XValidation:rule="type(self) == int ? self >= 0 && self <= 1000000 : self.matches('^(100|[1-9]?[0-9])%$')",message="must be a count, or a percentage from 0% to 100%"
	// +optional
	MaxFailedPools intstr.IntOrString `json:"maxFailedPools,omitzero"`

	// OnFailure is Pause, the default, which updates no more nodes, or Rollback, which also returns every pool that
	// has started to the revisions that it ran before.
	// +optional
	OnFailure FailurePolicy `json:"onFailure,omitempty"`

	// Removal is whether the rollout stops its daemons and applications. A pool in which they have stopped then counts
	// as updated, and not as a pool without nodes.
	// +optional
	Removal bool `json:"removal,omitempty"`
}

// DaemonReference refers to a UnitedDaemonSet.
type DaemonReference struct {
	// Namespace is its namespace.
	Namespace string `json:"namespace"`
	// Name is its name.
	Name string `json:"name"`
}

// PoolWave is one step of a PoolRollout.
type PoolWave struct {
	// UpTo is how many pools are updated when this wave ends, including those of earlier waves: a count or a percentage.
	// +kubebuilder:validation:XIntOrString
	// +kubebuilder:validation:MaxLength=4
	// +kubebuilder:validation:XValidation:rule="type(self) == int ? self >= 1 && self <= 1000000 : self.matches('^(100|[1-9][0-9]?)%$')",message="must be a count of at least 1, or a percentage from 1% to 100%"
	UpTo intstr.IntOrString `json:"upTo"`
}

// PoolRolloutStatus shows a PoolRollout's progress. Its counts leave out the pools that have no nodes.
type PoolRolloutStatus struct {
	// ObservedGeneration is the generation of the spec that this status describes.
	// +optional
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
	// Phase is Done, OnlyOfflineLeft, Progressing, Soaking, Blocked, RollingBack, RolledBack or Failed.
	// +optional
	Phase Phase `json:"phase,omitempty"`
	// Message describes what the rollout is waiting for.
	// +optional
	Message string `json:"message,omitempty"`

	// Wave is the current wave, counted from 1.
	// +optional
	Wave int32 `json:"wave,omitempty"`
	// Waves is how many waves the rollout has.
	// +optional
	Waves int32 `json:"waves,omitempty"`
	// StartedPools are the pools that may update their nodes. It is absent in the last wave, in which all may.
	// +listType=atomic
	// +optional
	StartedPools []string `json:"startedPools,omitempty"`
	// SoakingSince is when the current wave's soak started.
	// +optional
	SoakingSince *metav1.Time `json:"soakingSince,omitempty"`
	// PassedAt is when the last wave passed.
	// +optional
	PassedAt *metav1.Time `json:"passedAt,omitempty"`
	// FailedAt is when more pools had failed than maxFailedPools allows. A failed PoolRollout never continues;
	// "yurtadm rollout resume" replaces it.
	// +optional
	FailedAt *metav1.Time `json:"failedAt,omitempty"`

	// Desired is how many pools are part of the rollout.
	// +optional
	Desired int32 `json:"desired"`
	// Updated is how many of them run the new revisions.
	// +optional
	Updated int32 `json:"updated"`
	// Offline is how many of them are offline and not updated.
	// +optional
	Offline int32 `json:"offline"`
	// Failed is how many of them have failed.
	// +optional
	Failed int32 `json:"failed"`
	// FailedPools lists the first ten failed pools. They stay listed after a rollback.
	// +listType=atomic
	// +optional
	FailedPools []PoolProblem `json:"failedPools,omitempty"`

	// Conditions are Ready, Reconciling and Stalled, as kstatus defines them.
	// +listType=map
	// +listMapKey=type
	// +optional
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// PoolProblem describes what is wrong in a pool.
type PoolProblem struct {
	// Name is the pool's name.
	Name string `json:"name"`
	// Reason is the human-readable cause.
	Reason string `json:"reason"`
}

// InLastWave reports whether every pool has started.
func (s *PoolRolloutStatus) InLastWave() bool { return s.Wave > 0 && s.Wave == s.Waves }

// IsRunning reports whether the rollout has neither passed its last wave nor failed.
func (s *PoolRolloutStatus) IsRunning() bool { return s.PassedAt == nil && s.FailedAt == nil }

// PoolRolloutProgress is the state of one subset in a PoolRollout.
type PoolRolloutProgress struct {
	// Name is the PoolRollout's name.
	Name string `json:"name"`
	// PreviousRevision is the subset's stable revision from before the PoolRollout.
	// +optional
	PreviousRevision string `json:"previousRevision,omitempty"`
	// Finished is whether the new revision has become stable. Later changes do not wait for the PoolRollout.
	// +optional
	Finished bool `json:"finished,omitempty"`
	// RolledBack is whether the PoolRollout has failed, and has made previousRevision the target in place of the spec's.
	// +optional
	RolledBack bool `json:"rolledBack,omitempty"`
}

// IsUnfinished reports whether the subset is part of a PoolRollout, and does not run that one's revision as stable.
func (p PoolRolloutProgress) IsUnfinished() bool {
	return p.Name != "" && (!p.Finished || p.RolledBack)
}
