package v1alpha1

import (
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// listedPoolPrefix has a character that the names in spec.subsets cannot have.
const listedPoolPrefix = "pool/"

// ListedPoolSubset returns the name of the subset that a pool gets by being listed in a subset's field pools.
func ListedPoolSubset(pool string) string { return listedPoolPrefix + pool }

// ListedPoolOf is the inverse of [ListedPoolSubset]. ok is false for the name of any other subset.
func ListedPoolOf(subset string) (pool string, ok bool) {
	return strings.CutPrefix(subset, listedPoolPrefix)
}

// DaemonPoolStatus is the status of one UnitedDaemonSet in one pool that is listed in a subset's field pools. It is a
// separate object so that a pool's progress does not rewrite the status of thousands of others. Only the controller
// writes it. Its label apps.yurtadm.io/daemon is the daemon's ID.
//
// +kubebuilder:object:root=true
// +kubebuilder:printcolumn:name="Desired",type=integer,JSONPath=`.status.desired`
// +kubebuilder:printcolumn:name="Updated",type=integer,JSONPath=`.status.updated`
// +kubebuilder:printcolumn:name="Offline",type=integer,JSONPath=`.status.offline`
// +kubebuilder:printcolumn:name="Target",type=string,JSONPath=`.status.targetVersion`
// +kubebuilder:printcolumn:name="Phase",type=string,JSONPath=`.status.phase`
// +kubebuilder:printcolumn:name="Message",type=string,priority=1,JSONPath=`.status.message`
type DaemonPoolStatus struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Status is the state of the pool's rollout. Its name is "pool/" and the pool's name.
	// +structType=atomic
	Status SubsetStatus `json:"status"`
	// History holds the number of each revision in the pool's history, by the revision's name.
	// +mapType=atomic
	// +optional
	History map[string]int64 `json:"history,omitempty"`
}

// DaemonPoolStatusList is a list of DaemonPoolStatuses.
//
// +kubebuilder:object:root=true
type DaemonPoolStatusList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []DaemonPoolStatus `json:"items"`
}

// PoolStatusName returns the name of the daemon's DaemonPoolStatus for a pool.
func (u *UnitedDaemonSet) PoolStatusName(pool string) string { return u.ID() + "." + pool }
