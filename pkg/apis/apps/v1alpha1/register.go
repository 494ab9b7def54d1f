// Package v1alpha1 is the API of the daemon controller: UnitedDaemonSet, which runs one daemon in
// many versions, PoolApplication, which installs a chart in each pool, PoolRollout, which updates
// pools in waves, PoolRun, which runs a script on their hosts, and PacePolicy,
// which paces the new pods of a Deployment or DaemonSet.
//
// +kubebuilder:object:generate=true
// +groupName=apps.yurtadm.io
package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// GroupVersion is the group and version of this API.
var GroupVersion = schema.GroupVersion{Group: "apps.yurtadm.io", Version: "v1alpha1"}

// AddToScheme registers this API's kinds.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(GroupVersion, &UnitedDaemonSet{}, &UnitedDaemonSetList{}, &DaemonPoolStatus{}, &DaemonPoolStatusList{},
		&PoolApplication{}, &PoolApplicationList{}, &PoolRelease{}, &PoolReleaseList{}, &PoolRollout{}, &PoolRolloutList{}, &PacePolicy{}, &PacePolicyList{},
		&PoolRun{}, &PoolRunList{}, &NodeRun{}, &NodeRunList{})
	metav1.AddToGroupVersion(scheme, GroupVersion)
	return nil
}

// Condition types of all kinds that have conditions. They follow kstatus, and apply to status.observedGeneration.
const (
	// ConditionReady is true when everything that is reachable matches the spec.
	ConditionReady = "Ready"
	// ConditionReconciling is true while work is in progress or pending.
	ConditionReconciling = "Reconciling"
	// ConditionStalled is true when no progress is possible until someone fixes the cause.
	ConditionStalled = "Stalled"
)
