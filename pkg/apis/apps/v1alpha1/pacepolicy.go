package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

const (
	// PaceGate is the scheduling gate on a paced workload's new pods.
	PaceGate = "apps.yurtadm.io/pace"
	// PacedByLabel is on a paced workload's pods. Its value is the PacePolicy's name.
	PacedByLabel = "apps.yurtadm.io/paced-by"
	// RampAnnotation is on the pods that a wave has ungated. Its value is [PaceRamp.ID].
	RampAnnotation = "apps.yurtadm.io/ramp"
)

// PacePolicy makes the new pods of a Deployment or DaemonSet start slowly and then speed up. It uses a
// scheduling gate, and never modifies the workload's spec. Deleting it ungates every pod.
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

	// Spec selects the workload and limits how fast its pods start.
	Spec PacePolicySpec `json:"spec"`
	// Status shows how many pods are waiting, and why.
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

// PacePolicySpec selects a workload and limits how fast its pods start. A percentage refers to the
// pods that the scale-up adds or the update replaces, and is rounded up.
//
// +kubebuilder:validation:XValidation:rule="has(self.maxStarting) || (has(self.waves) && size(self.waves) > 0)",message="set maxStarting, waves or both"
type PacePolicySpec struct {
	// TargetRef refers to the workload, in this namespace.
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="targetRef cannot change; delete this object and create another"
	TargetRef WorkloadReference `json:"targetRef"`

	// MaxStarting is how many pods may be ungated and not yet available: a count or a percentage. By
	// default only the waves limit them.
	// +kubebuilder:validation:XIntOrString
	// +kubebuilder:validation:MaxLength=4
	// +kubebuilder:validation:XValidation:rule="type(self) == int ? self >= 1 && self <= 1000000 : self.matches('^(100|[1-9][0-9]?)%$')",message="must be a count of at least 1, or a percentage from 1% to 100%"
	// +optional
	MaxStarting *intstr.IntOrString `json:"maxStarting,omitempty"`

	// Waves are the steps in which new pods start. Pods that remain after the last one form an additional wave.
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

// WorkloadReference refers to a workload in the same namespace.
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
	// UpTo is how many pods have started when this wave ends, including those of earlier waves: a count or
	// a percentage.
	// +kubebuilder:validation:XIntOrString
	// +kubebuilder:validation:MaxLength=4
	// +kubebuilder:validation:XValidation:rule="type(self) == int ? self >= 1 && self <= 1000000 : self.matches('^(100|[1-9][0-9]?)%$')",message="must be a count of at least 1, or a percentage from 1% to 100%"
	UpTo intstr.IntOrString `json:"upTo"`

	// MaxStarting overrides the policy's limit during this wave.
	// +kubebuilder:validation:XIntOrString
	// +kubebuilder:validation:MaxLength=4
	// +kubebuilder:validation:XValidation:rule="type(self) == int ? self >= 1 && self <= 1000000 : self.matches('^(100|[1-9][0-9]?)%$')",message="must be a count of at least 1, or a percentage from 1% to 100%"
	// +optional
	MaxStarting *intstr.IntOrString `json:"maxStarting,omitempty"`

	// Soak is how long the wave's pods must stay available before the next wave begins, such as 1m.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:Pattern=`^([0-9]{1,5}(\.[0-9]{1,9})?(ms|s|m|h)){1,4}$`
	// +optional
	Soak *metav1.Duration `json:"soak,omitempty"`
}

// PacePolicyStatus shows how many pods are waiting, and why.
type PacePolicyStatus struct {
	// ObservedGeneration is the generation of the spec that this status describes.
	// +optional
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
	// Message describes what the gated pods are waiting for, or why pods are not gated.
	// +optional
	Message string `json:"message,omitempty"`

	// Baseline is how many pods the workload had before the current ramp. Up to that number, a new pod
	// replaces one that is gone, and is ungated immediately.
	// +optional
	Baseline int32 `json:"baseline"`
	// Ramp is the scale-up or update that is being paced, if any.
	// +optional
	Ramp *PaceRamp `json:"ramp,omitempty"`

	// Gated is how many pods still have the scheduling gate.
	// +optional
	Gated int32 `json:"gated"`
	// Starting is how many pods of the ramp are ungated and not yet available.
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

// PaceRamp is one run through the waves. It starts when a gated pod is not a replacement, and ends
// when the workload has all its pods.
type PaceRamp struct {
	// ID identifies the ramp in an annotation of the pods that it has ungated.
	ID string `json:"id"`
	// Template is a digest of the workload's pod template. A new template starts a new ramp.
	Template string `json:"template"`
	// Wave is the current wave, counted from 1.
	Wave int32 `json:"wave"`
	// SoakingSince is when the current wave's soak started.
	// +optional
	SoakingSince *metav1.MicroTime `json:"soakingSince,omitempty"`
}
