package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// StrategyType determines what triggers a node's move.
//
// +kubebuilder:validation:Enum=Rolling;OnRequest
type StrategyType string

const (
	// StrategyRolling moves nodes as soon as waves and budget allow.
	StrategyRolling StrategyType = "Rolling"
	// StrategyOnRequest moves a node only on request: see [UnitedDaemonSet.Request].
	StrategyOnRequest StrategyType = "OnRequest"
)

// FailurePolicy determines what happens after a wave fails.
//
// +kubebuilder:validation:Enum=Pause;Rollback
type FailurePolicy string

const (
	// FailurePause leaves every node as it is.
	FailurePause FailurePolicy = "Pause"
	// FailureRollback rolls the nodes back to the stable revision, within the budget.
	FailureRollback FailurePolicy = "Rollback"
)

// ExclusionPolicy determines what happens to a node's pod when the new revision excludes the node.
//
// +kubebuilder:validation:Enum=Keep;Remove
type ExclusionPolicy string

const (
	// ExclusionKeep keeps the old pod and reports the node as blocked.
	ExclusionKeep ExclusionPolicy = "Keep"
	// ExclusionRemove stops the old pod, within waves and budget.
	ExclusionRemove ExclusionPolicy = "Remove"
)

// Strategy determines how the nodes of a subset move from one version to another. A percentage refers
// to the subset's eligible nodes, and is rounded up.
//
// +kubebuilder:validation:XValidation:rule="!(has(self.maxUnavailable) && has(self.maxSurge))",message="set maxUnavailable or maxSurge, not both"
type Strategy struct {
	// Type is Rolling, the default, or OnRequest, under which a node moves only after "yurtadm rollout
	// request". Requests replace waves.
	// +optional
	Type StrategyType `json:"type,omitempty"`

	// MaxUnavailable is how many nodes may have no available pod because they are moving: a count or a
	// percentage. The old pod is deleted before the new one starts. The default is 1.
	// +kubebuilder:validation:XIntOrString
	// +kubebuilder:validation:MaxLength=4
	// +kubebuilder:validation:XValidation:rule="type(self) == int ? self >= 1 && self <= 1000000 : self.matches('^(100|[1-9][0-9]?)%$')",message="must be a count of at least 1, or a percentage from 1% to 100%"
	// +optional
	MaxUnavailable *intstr.IntOrString `json:"maxUnavailable,omitempty"`

	// MaxSurge is how many nodes may run the new pod and the old one at the same time: a count or a
	// percentage. The old pod stops once the new one is available.
	// +kubebuilder:validation:XIntOrString
	// +kubebuilder:validation:MaxLength=4
	// +kubebuilder:validation:XValidation:rule="type(self) == int ? self >= 1 && self <= 1000000 : self.matches('^(100|[1-9][0-9]?)%$')",message="must be a count of at least 1, or a percentage from 1% to 100%"
	// +optional
	MaxSurge *intstr.IntOrString `json:"maxSurge,omitempty"`

	// MaxStarting is how many first pods, on nodes that had none, may be starting at the same time: a
	// count or a percentage. By default there is no limit.
	// +kubebuilder:validation:XIntOrString
	// +kubebuilder:validation:MaxLength=4
	// +kubebuilder:validation:XValidation:rule="type(self) == int ? self >= 1 && self <= 1000000 : self.matches('^(100|[1-9][0-9]?)%$')",message="must be a count of at least 1, or a percentage from 1% to 100%"
	// +optional
	MaxStarting *intstr.IntOrString `json:"maxStarting,omitempty"`

	// MinReadySeconds is how long a pod must be ready to count as available. The default is 0.
	// +kubebuilder:validation:Minimum=0
	// +optional
	MinReadySeconds *int32 `json:"minReadySeconds,omitempty"`

	// PrePull pulls the new images to a node before its old pod stops, so that a failed pull causes no
	// downtime. The default is true.
	// +optional
	PrePull *bool `json:"prePull,omitempty"`

	// Waves are the steps of a rollout. Nodes that remain after the last one form an additional wave.
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=16
	// +optional
	Waves []Wave `json:"waves,omitempty"`

	// Window limits when moves begin. Rollbacks and a node's first pod ignore it.
	// +optional
	Window *Window `json:"window,omitempty"`

	// ProgressDeadline is how long a moving node may take to have an available pod before it has
	// failed, such as 90s or 1h30m. The default is 10m.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:Pattern=`^([0-9]{1,5}(\.[0-9]{1,9})?(ms|s|m|h)){1,4}$`
	// +kubebuilder:validation:XValidation:rule="duration(self) >= duration('1s')",message="must be at least 1s"
	// +optional
	ProgressDeadline *metav1.Duration `json:"progressDeadline,omitempty"`

	// MaxFailed is how many failed nodes a rollout tolerates: a count or a percentage. The default is 0.
	// +kubebuilder:validation:XIntOrString
	// +kubebuilder:validation:MaxLength=4
	// +kubebuilder:validation:XValidation:rule="type(self) == int ? self >= 0 && self <= 1000000 : self.matches('^(100|[1-9]?[0-9])%$')",message="must be a count, or a percentage from 0% to 100%"
	// +optional
	MaxFailed *intstr.IntOrString `json:"maxFailed,omitempty"`

	// OnFailure is Pause, the default, which leaves every node as it is, or Rollback, which rolls the
	// nodes back to the stable revision.
	// +optional
	OnFailure FailurePolicy `json:"onFailure,omitempty"`

	// OnExcluded determines what happens to a node's pod when the new revision's selectors or tolerations
	// exclude the node. Keep, the default, reports the node as blocked, so that a typo does not stop any
	// pod. Remove stops the pod; use it to turn a daemon off on some nodes.
	// +optional
	OnExcluded ExclusionPolicy `json:"onExcluded,omitempty"`
}

// Wave is one step of a rollout.
//
// +kubebuilder:validation:XValidation:rule="!(has(self.maxUnavailable) && has(self.maxSurge))",message="set maxUnavailable or maxSurge, not both"
type Wave struct {
	// UpTo is how many nodes run the new revision when this wave ends, including those of earlier waves: a
	// count or a percentage.
	// +kubebuilder:validation:XIntOrString
	// +kubebuilder:validation:MaxLength=4
	// +kubebuilder:validation:XValidation:rule="type(self) == int ? self >= 1 && self <= 1000000 : self.matches('^(100|[1-9][0-9]?)%$')",message="must be a count of at least 1, or a percentage from 1% to 100%"
	UpTo intstr.IntOrString `json:"upTo"`

	// MaxUnavailable overrides the strategy's maxUnavailable or maxSurge during this wave.
	// +kubebuilder:validation:XIntOrString
	// +kubebuilder:validation:MaxLength=4
	// +kubebuilder:validation:XValidation:rule="type(self) == int ? self >= 1 && self <= 1000000 : self.matches('^(100|[1-9][0-9]?)%$')",message="must be a count of at least 1, or a percentage from 1% to 100%"
	// +optional
	MaxUnavailable *intstr.IntOrString `json:"maxUnavailable,omitempty"`

	// MaxSurge overrides the strategy's maxUnavailable or maxSurge during this wave.
	// +kubebuilder:validation:XIntOrString
	// +kubebuilder:validation:MaxLength=4
	// +kubebuilder:validation:XValidation:rule="type(self) == int ? self >= 1 && self <= 1000000 : self.matches('^(100|[1-9][0-9]?)%$')",message="must be a count of at least 1, or a percentage from 1% to 100%"
	// +optional
	MaxSurge *intstr.IntOrString `json:"maxSurge,omitempty"`

	// Soak is how long the new pods must stay healthy before the wave has passed, such as 5m. Without it,
	// each new pod is monitored for 20s. The first pod of a rollout must stay healthy for that long before
	// a second node moves. 0s disables both.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:Pattern=`^([0-9]{1,5}(\.[0-9]{1,9})?(ms|s|m|h)){1,4}$`
	// +optional
	Soak *metav1.Duration `json:"soak,omitempty"`

	// Approval makes this wave wait, before it begins, for an entry in spec.approvals.
	// +optional
	Approval bool `json:"approval,omitempty"`
}

// Window is a recurring maintenance window.
type Window struct {
	// Start is when the window opens, as the five fields of a cron schedule, such as "0 2 * * *".
	// +kubebuilder:validation:MaxLength=128
	// +kubebuilder:validation:Pattern=`^[-0-9A-Za-z*?,/]+( +[-0-9A-Za-z*?,/]+){4}$`
	Start string `json:"start"`

	// Duration is how long it stays open, such as 3h.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:Pattern=`^([0-9]{1,5}(\.[0-9]{1,9})?(ms|s|m|h)){1,4}$`
	// +kubebuilder:validation:XValidation:rule="duration(self) >= duration('1m')",message="must be at least 1m"
	Duration metav1.Duration `json:"duration"`

	// TimeZone is the IANA time zone of start, such as Asia/Shanghai. The default is UTC.
	// +kubebuilder:validation:MaxLength=64
	// +optional
	TimeZone string `json:"timeZone,omitempty"`
}
