package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

const (
	// PaceGate is the scheduling gate that holds a paced workload's new pods.
	PaceGate = "apps.yurtadm.io/pace"
	// PacedByLabel is on a paced workload's pods. Its value is the PacePolicy's name.
	PacedByLabel = "apps.yurtadm.io/paced-by"
	// RampAnnotation is on the pods that a wave let through. Its value is [PaceRamp.ID].
	RampAnnotation = "apps.yurtadm.io/ramp"
)

// PacePolicy makes the new pods of a Deployment or DaemonSet start slowly and then speed up. It
// holds them at a scheduling gate, and never writes the workload's spec. Deleting it lifts every gate.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:shortName=pace
// +kubebuilder:validation:XValidation:rule="size(self.metadata.name) <= 63",message="a PacePolicy's name is a label value, so it has at most 63 characters"
// +kubebuilder:printcolumn:name="Kind",type=string,JSONPath=`.spec.targetRef.kind`
// +kubebuilder:printcolumn:name="Target",type=string,JSONPath=`.spec.targetRef.name`
// +kubebuilder:printcolumn:name="Wave",type=integer,JSONPath=`.status.ramp.wave`
// +kubebuilder:printcolumn:name="Gated",type=integer,JSONPath=`.status.gated`
// +kubebuilder:printcolumn:name="Starting",type=integer,JSONPath=`.status.starting`
// +kubebuilder:printcolumn:name="Available",type=integer,JSONPath=`.status.available`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name="Message",type=string,priority=1,JSONPath=`.status.message`
type PacePolicy struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec names the workload and its pace.
	Spec PacePolicySpec `json:"spec"`
	// Status says how many pods wait, and for what.
	// +kubebuilder:default={observedGeneration:-1}
	// +optional
	Status PacePolicyStatus `json:"status,omitzero"`
}

// PacePolicyList is a list of PacePolicies.
//
// +kubebuilder:object:root=true
type PacePolicyList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []PacePolicy `json:"items"`
}

// PacePolicySpec names a workload and its pace. A share is one of the pods that the scale-up adds
// or the update replaces, rounded up.
//
// +kubebuilder:validation:XValidation:rule="has(self.maxStarting) || (has(self.waves) && size(self.waves) > 0)",message="set maxStarting, waves or both"
type PacePolicySpec struct {
	// TargetRef names the workload, in this namespace.
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="targetRef cannot change; delete this object and create another"
	TargetRef WorkloadReference `json:"targetRef"`

	// MaxStarting is how many pods may be past the gate and not yet available: a count or a share.
	// By default only the waves limit them.
	// +kubebuilder:validation:XIntOrString
	// +kubebuilder:validation:MaxLength=4
	// +kubebuilder:validation:XValidation:rule="type(self) == int ? self >= 1 && self <= 1000000 : self.matches('^(100|[1-9][0-9]?)%$')",message="must be a count of at least 1, or a share from 1% to 100%"
	// +optional
	MaxStarting *intstr.IntOrString `json:"maxStarting,omitempty"`

	// Waves are the steps in which new pods start. Pods beyond the last one form a further wave.
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=16
	// +optional
	Waves []PaceWave `json:"waves,omitempty"`
}

// WorkloadKind is a kind of workload that can be paced.
//
// +kubebuilder:validation:Enum=Deployment;DaemonSet
type WorkloadKind string

// The kinds of workload that can be paced.
const (
	WorkloadDeployment WorkloadKind = "Deployment"
	WorkloadDaemonSet  WorkloadKind = "DaemonSet"
)

// WorkloadReference names a workload in the same namespace.
type WorkloadReference struct {
	// Kind is Deployment or DaemonSet.
	Kind WorkloadKind `json:"kind"`
	// Name is the workload's name.
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$`
	Name string `json:"name"`
}

// PaceWave is one step of a paced start.
type PaceWave struct {
	// UpTo is how many pods have started when this wave ends, those of earlier waves included: a
	// count or a share.
	// +kubebuilder:validation:XIntOrString
	// +kubebuilder:validation:MaxLength=4
	// +kubebuilder:validation:XValidation:rule="type(self) == int ? self >= 1 && self <= 1000000 : self.matches('^(100|[1-9][0-9]?)%$')",message="must be a count of at least 1, or a share from 1% to 100%"
	UpTo intstr.IntOrString `json:"upTo"`

	// MaxStarting replaces the policy's limit during this wave.
	// +kubebuilder:validation:XIntOrString
	// +kubebuilder:validation:MaxLength=4
	// +kubebuilder:validation:XValidation:rule="type(self) == int ? self >= 1 && self <= 1000000 : self.matches('^(100|[1-9][0-9]?)%$')",message="must be a count of at least 1, or a share from 1% to 100%"
	// +optional
	MaxStarting *intstr.IntOrString `json:"maxStarting,omitempty"`

	// Soak is how long the wave's pods must stay available before the next wave begins, such as 1m.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:Pattern=`^([0-9]{1,5}(\.[0-9]{1,9})?(ms|s|m|h)){1,4}$`
	// +optional
	Soak *metav1.Duration `json:"soak,omitempty"`
}

// PacePolicyStatus says how many pods wait, and for what.
type PacePolicyStatus struct {
	// ObservedGeneration is the generation of the spec that this status describes.
	// +optional
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
	// Message is a sentence on what the gated pods wait for, or on why pods are not gated.
	// +optional
	Message string `json:"message,omitempty"`

	// Baseline is how many pods the workload had before the current ramp. Up to that number a new
	// pod replaces one that is gone, and passes the gate at once.
	// +optional
	Baseline int32 `json:"baseline"`
	// Ramp is the scale-up or update that is being paced, if any.
	// +optional
	Ramp *PaceRamp `json:"ramp,omitempty"`

	// Gated is how many pods wait at the gate.
	// +optional
	Gated int32 `json:"gated"`
	// Starting is how many pods of the ramp are past the gate and not yet available.
	// +optional
	Starting int32 `json:"starting"`
	// Available is how many pods are available.
	// +optional
	Available int32 `json:"available"`

	// Conditions are Ready, Reconciling and Stalled, as kstatus defines them.
	// +listType=map
	// +listMapKey=type
	// +optional
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// PaceRamp is one pass through the waves. It begins when a pod waits that replaces none, and ends
// when the workload has all its pods.
type PaceRamp struct {
	// ID marks the pods that this ramp let through.
	ID string `json:"id"`
	// Template is a digest of the workload's pod template. Another template begins another ramp.
	Template string `json:"template"`
	// Wave is the current wave, counted from 1.
	Wave int32 `json:"wave"`
	// SoakingSince is when the current wave's soak began.
	// +optional
	SoakingSince *metav1.MicroTime `json:"soakingSince,omitempty"`
}
