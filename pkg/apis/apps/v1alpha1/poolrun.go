package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	// PoolRunNamespace has each PoolRun's Secret, under the PoolRun's name, and its pods.
	PoolRunNamespace = "yurtadm-runs"
	// PoolRunLabel is on a PoolRun's NodeRuns and pods. Its value is the PoolRun's name.
	PoolRunLabel = "apps.yurtadm.io/pool-run"
	// ActivePoolRunLabel is on a Node and its NodeRun from the start of the script until the node has succeeded or failed.
	// Its value is the PoolRun's name. No daemon is updated on such a node. Kubelets cannot set it.
	ActivePoolRunLabel = "runs.node-restriction.kubernetes.io/active"
)

// PhaseStopped means that a PoolRun starts on no more nodes, because its spec says so.
const PhaseStopped Phase = "Stopped"

// PoolRun runs a script as root, once on each node that its pools had when it was created. The script is in the Secret of
// the same name in the namespace yurtadm-runs.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:scope=Cluster
// +kubebuilder:validation:XValidation:rule="size(self.metadata.name) <= 63",message="a PoolRun's name is a label value, so it has at most 63 characters"
// +kubebuilder:printcolumn:name="Nodes",type=integer,JSONPath=`.status.desired`
// +kubebuilder:printcolumn:name="Succeeded",type=integer,JSONPath=`.status.succeeded`
// +kubebuilder:printcolumn:name="Offline",type=integer,JSONPath=`.status.offline`
// +kubebuilder:printcolumn:name="Failed",type=integer,JSONPath=`.status.failed`
// +kubebuilder:printcolumn:name="Phase",type=string,JSONPath=`.status.phase`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name="Message",type=string,priority=1,JSONPath=`.status.message`
type PoolRun struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec names the script and the pools.
	Spec PoolRunSpec `json:"spec"`
	// Status counts the nodes. Each node's result is in a NodeRun.
	// +kubebuilder:default={observedGeneration:-1}
	// +optional
	Status PoolRunStatus `json:"status,omitzero"`
}

// PoolRunList is a list of PoolRuns.
//
// +kubebuilder:object:root=true
type PoolRunList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []PoolRun `json:"items"`
}

// PoolRunSpec names the script and the pools.
type PoolRunSpec struct {
	// Pools are in the order in which they start.
	// +listType=atomic
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=10000
	// +kubebuilder:validation:items:MaxLength=63
	Pools []string `json:"pools"`

	// Script describes what runs on each node.
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="the script cannot change"
	Script RunScript `json:"script"`

	// Waves are the waves of pools. Pools that remain after the last one form an additional wave.
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=16
	// +optional
	Waves []PoolWave `json:"waves,omitempty"`

	// Soak is how long after a pool has finished it counts towards its wave, such as 30m.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:Pattern=`^([0-9]{1,5}(\.[0-9]{1,9})?(ms|s|m|h)){1,4}$`
	// +optional
	Soak metav1.Duration `json:"soak,omitzero"`

	// Stopped keeps the script from starting on more nodes. Those that have started still finish.
	// +optional
	Stopped bool `json:"stopped,omitempty"`

	// Retries is increased to retry the nodes that have failed, and to continue afterwards.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:XValidation:rule="self >= oldSelf",message="retries cannot decrease"
	// +kubebuilder:default=0
	// +optional
	Retries int32 `json:"retries"`
}

// RunScript describes what a PoolRun runs on each node.
type RunScript struct {
	// Name is a description for people, such as the name of the script's file.
	// +kubebuilder:validation:MaxLength=255
	// +optional
	Name string `json:"name,omitempty"`

	// Digest is the SHA-256 digest, in hex, of the Secret's "key" followed by its "script". A node runs nothing else.
	// +kubebuilder:validation:MaxLength=64
	// +kubebuilder:validation:Pattern=`^[0-9a-f]{64}$`
	Digest string `json:"digest"`

	// Reboot reboots each node after the script has succeeded there.
	// +optional
	Reboot bool `json:"reboot,omitempty"`

	// TimeoutSeconds is how long the script may run on a node.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=86400
	// +kubebuilder:default=3600
	// +optional
	TimeoutSeconds int32 `json:"timeoutSeconds,omitempty"`
}

// PoolRunStatus counts a PoolRun's nodes.
type PoolRunStatus struct {
	// ObservedGeneration is the generation of the spec that this status describes.
	// +optional
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
	// Phase is Done, OnlyOfflineLeft, Progressing, Soaking, WaitingForWindow, Blocked, Stopped or Failed.
	// +optional
	Phase Phase `json:"phase,omitempty"`
	// Message describes what the run is waiting for, or why it has failed.
	// +optional
	Message string `json:"message,omitempty"`

	// Desired is how many nodes are part of the run.
	// +optional
	Desired int32 `json:"desired"`
	// Active is how many of them have started and not finished.
	// +optional
	Active int32 `json:"active"`
	// Succeeded is how many of them have run the script and were healthy afterwards.
	// +optional
	Succeeded int32 `json:"succeeded"`
	// Offline is how many of them have not started, and are not Ready.
	// +optional
	Offline int32 `json:"offline"`
	// Failed is how many of them have failed since the last retry.
	// +optional
	Failed int32 `json:"failed"`

	// Conditions are Ready, Reconciling and Stalled, as kstatus defines them.
	// +listType=map
	// +listMapKey=type
	// +optional
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// HasEnded reports whether the run is done, or was stopped and has no active node.
func (r *PoolRun) HasEnded() bool {
	return r.Status.Phase == PhaseDone || (r.Spec.Stopped && r.Status.Phase == PhaseStopped && r.Status.Active == 0)
}
