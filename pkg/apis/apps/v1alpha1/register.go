// Package v1alpha1 is the API of the daemon controller: UnitedDaemonSet, which runs one daemon in
// many versions, and PacePolicy, which paces the new pods of a plain workload.
//
// +kubebuilder:object:generate=true
// +groupName=apps.yurtadm.io
package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// GroupVersion names this API.
var GroupVersion = schema.GroupVersion{Group: "apps.yurtadm.io", Version: "v1alpha1"}

// AddToScheme registers this API's kinds.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(GroupVersion, &UnitedDaemonSet{}, &UnitedDaemonSetList{}, &PacePolicy{}, &PacePolicyList{})
	metav1.AddToGroupVersion(scheme, GroupVersion)
	return nil
}

// Condition types of both kinds. They follow kstatus, and hold for status.observedGeneration.
const (
	// ConditionReady is true when everything that can be reached runs what the spec asks for.
	ConditionReady = "Ready"
	// ConditionReconciling is true while work goes on or is waited for.
	ConditionReconciling = "Reconciling"
	// ConditionStalled is true when nothing more will happen until someone mends the cause.
	ConditionStalled = "Stalled"
)
