package v1alpha1

import (
	"crypto/sha256"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// NodeRun is the progress and the result of a PoolRun on one node that has started. It is a separate object so that a
// PoolRun does not grow with its nodes. Only the controller writes it.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster
// +kubebuilder:printcolumn:name="Node",type=string,JSONPath=`.status.node`
// +kubebuilder:printcolumn:name="Phase",type=string,JSONPath=`.status.phase`
// +kubebuilder:printcolumn:name="Exit",type=integer,JSONPath=`.status.exitStatus`
// +kubebuilder:printcolumn:name="Message",type=string,priority=1,JSONPath=`.status.message`
type NodeRun struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Status is the node's progress.
	// +structType=atomic
	Status NodeRunStatus `json:"status"`
}

// NodeRunList is a list of NodeRuns.
//
// +kubebuilder:object:root=true
type NodeRunList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []NodeRun `json:"items"`
}

// NodeRunPhase is the step at which a node is.
type NodeRunPhase string

// The phases, in their order. A node can fail in any step.
const (
	NodeRunRunning NodeRunPhase = "Running"
	// NodeRunWaitingToReboot lasts until another node of its site is up, and etcd would keep its quorum.
	NodeRunWaitingToReboot NodeRunPhase = "WaitingToReboot"
	// NodeRunRebooting lasts until the node reports another boot ID.
	NodeRunRebooting NodeRunPhase = "Rebooting"
	// NodeRunVerifying lasts until the node and its pods have stayed healthy for a while.
	NodeRunVerifying NodeRunPhase = "Verifying"
	NodeRunSucceeded NodeRunPhase = "Succeeded"
	NodeRunFailed    NodeRunPhase = "Failed"
)

// IsActive reports whether a node has started and not finished.
func (p NodeRunPhase) IsActive() bool { return p != "" && p != NodeRunSucceeded && p != NodeRunFailed }

// NodeRunStatus is the progress of a PoolRun on one node.
type NodeRunStatus struct {
	// Node is the node's name.
	Node string `json:"node"`
	// Pool is the node's pool when it started.
	Pool string `json:"pool"`
	// Retries is the PoolRun's spec.retries when the node started, or failed.
	Retries int32 `json:"retries"`
	// Phase is Running, WaitingToReboot, Rebooting, Verifying, Succeeded or Failed.
	Phase NodeRunPhase `json:"phase"`
	// Since is when that phase began.
	Since metav1.Time `json:"since"`
	// Message describes what the node is waiting for, or why it has failed.
	// +optional
	Message string `json:"message,omitempty"`

	// ExitStatus is absent unless the script has exited.
	// +optional
	ExitStatus *int32 `json:"exitStatus,omitempty"`
	// Output is the end of the script's output, encrypted with the key in the PoolRun's Secret.
	// +optional
	Output []byte `json:"output,omitempty"`
	// BootID identifies the boot in which the script started.
	// +optional
	BootID string `json:"bootID,omitempty"`

	// UnreadyBefore are the workloads whose pods on the node were not ready before the script. They are not waited for.
	// +listType=atomic
	// +optional
	UnreadyBefore []string `json:"unreadyBefore,omitempty"`
	// HealthySince is since when the node and its other pods have been ready, during the phase Verifying.
	// +optional
	HealthySince *metav1.Time `json:"healthySince,omitempty"`
}

// NodeRunName returns the name of the run's NodeRun for a node. The two names together could be too long.
func (r *PoolRun) NodeRunName(node string) string {
	sum := sha256.Sum256([]byte(node))
	return fmt.Sprintf("%s-%x", r.Name, sum[:8])
}
