package v1alpha1

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// DefaultSubset is the subset of the nodes that no other subset matches.
const DefaultSubset = "default"

// MaxSubsets limits the entries of spec.subsets. One entry can list thousands of pools. The limit of 10257
// approvals or retries is one for each of these entries, for "default", and for each of 10000 listed pools.
const MaxSubsets = 256

// UnitedDaemonSet runs one daemon in many versions. Each subset of the nodes runs its own version, and
// every change rolls out to a subset in waves, within a budget (maxUnavailable or maxSurge).
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:shortName=uds,categories=all
// +kubebuilder:printcolumn:name="Desired",type=integer,JSONPath=`.status.desired`
// +kubebuilder:printcolumn:name="Updated",type=integer,JSONPath=`.status.updated`
// +kubebuilder:printcolumn:name="Available",type=integer,JSONPath=`.status.available`
// +kubebuilder:printcolumn:name="Offline",type=integer,JSONPath=`.status.offline`
// +kubebuilder:printcolumn:name="Phase",type=string,JSONPath=`.status.phase`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name="Message",type=string,priority=1,JSONPath=`.status.conditions[?(@.type=="Ready")].message`
type UnitedDaemonSet struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec defines what runs on which nodes, and how changes roll out.
	Spec UnitedDaemonSetSpec `json:"spec"`
	// Status shows each subset's progress, and what it is waiting for.
	// +kubebuilder:default={observedGeneration:-1}
	// +optional
	Status UnitedDaemonSetStatus `json:"status,omitzero"`
}

// UnitedDaemonSetList is a list of UnitedDaemonSets.
//
// +kubebuilder:object:root=true
type UnitedDaemonSetList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []UnitedDaemonSet `json:"items"`
}

// UnitedDaemonSetSpec defines what runs on which nodes, and how changes roll out.
//
// +kubebuilder:validation:XValidation:rule="has(self.template) != has(self.targetRef)",message="set exactly one of template and targetRef"
// +kubebuilder:validation:XValidation:rule="has(self.targetRef) == has(oldSelf.targetRef)",message="targetRef cannot be added or removed; delete this object and create another"
type UnitedDaemonSetSpec struct {
	// Template is the daemon's pod, as in a DaemonSet. Subsets patch it. A node that its nodeSelector,
	// affinity or tolerations exclude runs no pod.
	// +optional
	Template *corev1.PodTemplateSpec `json:"template,omitempty"`

	// TargetRef adopts a DaemonSet of this namespace without restarting its pods. Its template stays the
	// base that subsets patch. Deleting this object returns the nodes to that DaemonSet.
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="targetRef cannot change; delete this object and create another"
	// +optional
	TargetRef *DaemonSetReference `json:"targetRef,omitempty"`

	// Subsets divide the nodes. A node belongs to the first that matches it, or else to the subset
	// "default". To patch or pause only those nodes, list "default" without any selector.
	// +listType=map
	// +listMapKey=name
	// +kubebuilder:validation:MaxItems=256
	// +optional
	Subsets []Subset `json:"subsets,omitempty"`

	// Strategy determines how nodes move from one version to another. A subset may override each field.
	// +optional
	Strategy Strategy `json:"strategy,omitzero"`

	// Sequence makes this daemon and others move one at a time on each node.
	// +optional
	Sequence *Sequence `json:"sequence,omitempty"`

	// Paused pauses every subset.
	// +optional
	Paused bool `json:"paused,omitempty"`

	// Approvals allow the waves that have approval set to begin. "yurtadm rollout approve" writes them.
	// +listType=map
	// +listMapKey=subset
	// +kubebuilder:validation:MaxItems=10257
	// +optional
	Approvals []Approval `json:"approvals,omitempty"`

	// Retries request that a failed revision is retried from its first wave.
	// +listType=map
	// +listMapKey=subset
	// +kubebuilder:validation:MaxItems=10257
	// +optional
	Retries []RolloutReference `json:"retries,omitempty"`

	// RevisionHistoryLimit is how many earlier revisions each subset keeps. A revision in use is
	// never removed. The default is 10.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=100
	// +optional
	RevisionHistoryLimit *int32 `json:"revisionHistoryLimit,omitempty"`

	// PoolUpdates record when yurtadm last updated the pools that are listed in a subset's field pools, for
	// "yurtadm rollout undo". The controller does not read them.
	// +listType=atomic
	// +optional
	PoolUpdates []PoolUpdate `json:"poolUpdates,omitempty"`
}

// PoolUpdate records that one command updated some pools.
type PoolUpdate struct {
	// Time is when the command started.
	Time metav1.MicroTime `json:"time"`
	// Undo is whether the update was a rollback.
	// +optional
	Undo bool `json:"undo,omitempty"`
	// Pools are the pools that no later command has updated.
	// +listType=atomic
	Pools []string `json:"pools"`
}

// Sequence adds a daemon to a group of daemons that move one at a time on a node. A daemon's first pod
// on a node does not wait for the others.
type Sequence struct {
	// Group is the name of the group. Only daemons of the same namespace share a group.
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$`
	Group string `json:"group"`
	// Position orders the group: when several daemons have a pending move on a node, the lowest moves
	// first. A daemon that is paused, has failed or waits for user action does not block the others.
	// +kubebuilder:validation:Minimum=0
	Position int32 `json:"position"`
}

// DaemonSetReference refers to a DaemonSet in the same namespace.
type DaemonSetReference struct {
	// Name is the DaemonSet's name.
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$`
	Name string `json:"name"`
}

// Subset is a group of nodes that run one version. A node must match every one of pool,
// poolSelector, nodeSelector and nodeNames that is set.
//
// +kubebuilder:validation:XValidation:rule="(self.name == 'default') != (has(self.pool) || has(self.pools) || has(self.poolSelector) || has(self.nodeSelector) || has(self.nodeNames))",message="a subset needs pool, pools, poolSelector, nodeSelector or nodeNames; only the subset named default has none of them"
// +kubebuilder:validation:XValidation:rule="!has(self.pools) || !(has(self.pool) || has(self.poolSelector) || has(self.nodeSelector) || has(self.nodeNames))",message="pools cannot be combined with pool, poolSelector, nodeSelector or nodeNames"
// +kubebuilder:validation:XValidation:rule="!has(self.poolRollout) || has(self.pool) || has(self.pools)",message="poolRollout requires pool or pools"
type Subset struct {
	// Name identifies the subset in status and history. Changing it restarts nothing.
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$`
	Name string `json:"name"`

	// Pool matches the nodes whose label apps.openyurt.io/nodepool has this value.
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$`
	// +optional
	Pool string `json:"pool,omitempty"`

	// Pools makes this entry stand for one subset per listed pool, named "pool/" and the pool's name. They share
	// the patch and the strategy, but each has its own budget, waves and history. Their statuses are
	// DaemonPoolStatus objects.
	// +listType=atomic
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=10000
	// +kubebuilder:validation:items:MaxLength=63
	// +kubebuilder:validation:items:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$`
	// +optional
	Pools []string `json:"pools,omitempty"`

	// PoolSelector matches the nodes of every NodePool whose own labels it selects.
	// +optional
	PoolSelector *metav1.LabelSelector `json:"poolSelector,omitempty"`

	// NodeSelector matches nodes by their labels.
	// +optional
	NodeSelector *metav1.LabelSelector `json:"nodeSelector,omitempty"`

	// NodeNames matches nodes by name.
	// +listType=set
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=5000
	// +kubebuilder:validation:items:MaxLength=253
	// +optional
	NodeNames []string `json:"nodeNames,omitempty"`

	// Patch is a strategic merge patch on the pod template, so its top-level keys are metadata and spec.
	// With "$patch: replace" at the top level, it replaces the whole template.
	// +kubebuilder:pruning:PreserveUnknownFields
	// +kubebuilder:validation:Type=object
	// +mapType=atomic
	// +optional
	Patch *runtime.RawExtension `json:"patch,omitempty"`

	// Paused prevents new moves. Moves in progress finish, and new nodes get their pod.
	// +optional
	Paused bool `json:"paused,omitempty"`

	// PoolRollout is the name of a PoolRollout. The subset's rollout waits until that has started its pool, and also
	// while it does not exist.
	// +kubebuilder:validation:MaxLength=253
	// +optional
	PoolRollout string `json:"poolRollout,omitempty"`

	// Strategy overrides the fields of spec.strategy that it sets. maxUnavailable and maxSurge
	// count as one field.
	// +optional
	Strategy *Strategy `json:"strategy,omitempty"`
}

// RolloutReference identifies one attempt of one subset at one revision. Copy it from that subset's
// status. It has no effect once the subset has started another attempt.
type RolloutReference struct {
	// Subset is the subset's name.
	// +kubebuilder:validation:MaxLength=68
	Subset string `json:"subset"`
	// Revision is the subset's targetRevision.
	// +kubebuilder:validation:MaxLength=63
	Revision string `json:"revision"`
	// Attempt is the subset's attempt.
	Attempt int32 `json:"attempt"`
}

// Approval allows the waves of one rollout to begin, up to a given wave.
type Approval struct {
	RolloutReference `json:",inline"`
	// Wave is the last wave that is approved, counted from 1.
	// +kubebuilder:validation:Minimum=1
	Wave int32 `json:"wave"`
}
