package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// PoolRelease is the status of one PoolApplication in one pool. Its name is APPLICATION.POOL. Only the controller
// writes it.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster
// +kubebuilder:printcolumn:name="Namespace",type=string,JSONPath=`.status.namespace`
// +kubebuilder:printcolumn:name="Stable",type=string,JSONPath=`.status.stableVersion`
// +kubebuilder:printcolumn:name="Target",type=string,JSONPath=`.status.targetVersion`
// +kubebuilder:printcolumn:name="Phase",type=string,JSONPath=`.status.phase`
// +kubebuilder:printcolumn:name="Message",type=string,priority=1,JSONPath=`.status.message`
type PoolRelease struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Status is the state of the pool's Helm release.
	// +structType=atomic
	Status PoolReleaseStatus `json:"status"`
}

// PoolReleaseList is a list of PoolReleases.
//
// +kubebuilder:object:root=true
type PoolReleaseList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []PoolRelease `json:"items"`
}

// PoolReleaseName returns the name of an application's PoolRelease for a pool.
func PoolReleaseName(application, pool string) string { return application + "." + pool }

// PoolReleaseStatus is the state of an application in one pool.
type PoolReleaseStatus struct {
	// Namespace is that of the Helm release.
	Namespace string `json:"namespace"`
	// ObservedSettings are the settings that this status describes, with the default revision filled in.
	ObservedSettings ReleaseSettings `json:"observedSettings"`
	// ObservedValues is the resourceVersion of the Secret with the pool's values, if the pool has values.
	// +optional
	ObservedValues string `json:"observedValues,omitempty"`

	// Phase is Done, OnlyOfflineLeft, Progressing, Soaking, WaitingForWindow, WaitingForPoolWave, Paused, Blocked,
	// RollingBack, RolledBack, Failed or Invalid.
	Phase Phase `json:"phase"`
	// Message describes what the release is waiting for.
	// +optional
	Message string `json:"message,omitempty"`
	// HasNodes is whether the pool has a node.
	// +optional
	HasNodes bool `json:"hasNodes,omitempty"`
	// Offline is whether the pool has no Ready node, or the rollout waits for a node that is not Ready.
	// +optional
	Offline bool `json:"offline,omitempty"`

	// StableRevision is the last revision whose workloads stayed healthy, or "none".
	StableRevision string `json:"stableRevision"`
	// StableVersion is its human-readable version.
	StableVersion string `json:"stableVersion"`
	// TargetRevision is the revision that results from the spec, or "none".
	TargetRevision string `json:"targetRevision"`
	// TargetVersion is its human-readable version.
	TargetVersion string `json:"targetVersion"`
	// TargetValues is a digest of the pool's values, site and labels.
	// +optional
	TargetValues string `json:"targetValues,omitempty"`
	// StartedAt is when the target last changed, or was retried.
	StartedAt metav1.Time `json:"startedAt"`
	// Failure is why the upgrade to the target has failed. It stays until a retry, or a change of the target.
	// +optional
	Failure string `json:"failure,omitempty"`
	// PoolRollout is the release's state in the PoolRollout that its settings name.
	// +optional
	PoolRollout PoolRolloutProgress `json:"poolRollout,omitzero"`

	// Installed is what Helm has applied last, or is applying.
	Installed InstalledRelease `json:"installed"`
	// History has the last ten targets before the current one, and that one last.
	// +listType=atomic
	// +optional
	History []ReleaseHistoryEntry `json:"history,omitempty"`
}

// HelmOperation identifies one install, upgrade or uninstall.
type HelmOperation struct {
	// Revision is "none" for an uninstall.
	Revision string `json:"revision"`
	// Values is a digest of the pool's values, site and labels.
	// +optional
	Values string `json:"values,omitempty"`
	// Attempt counts how often the operation was repeated, after a failure or a retry.
	// +optional
	Attempt int32 `json:"attempt,omitempty"`
}

// InstalledRelease is the last operation on a Helm release, and the health of its workloads since then.
type InstalledRelease struct {
	HelmOperation `json:",inline"`

	// StartedAt is when the operation started.
	// +optional
	StartedAt metav1.Time `json:"startedAt,omitzero"`
	// EndedAt is absent while it is in progress.
	// +optional
	EndedAt *metav1.Time `json:"endedAt,omitempty"`
	// Error is why it failed.
	// +optional
	Error string `json:"error,omitempty"`
	// Workloads are the release's Deployments, StatefulSets and DaemonSets.
	// +listType=atomic
	// +optional
	Workloads []WorkloadVersion `json:"workloads,omitempty"`

	// UnhealthySince is when the progress deadline started.
	// +optional
	UnhealthySince *metav1.Time `json:"unhealthySince,omitempty"`
	// SoakingSince is when the soak started.
	// +optional
	SoakingSince *metav1.Time `json:"soakingSince,omitempty"`
	// Restarts is the sum of the pods' restart counts at that time.
	// +optional
	Restarts int32 `json:"restarts,omitempty"`
	// Verified is whether the workloads have stayed healthy for the whole soak.
	// +optional
	Verified bool `json:"verified,omitempty"`
}

// WorkloadVersion is a workload as Helm left it.
type WorkloadVersion struct {
	// Kind is Deployment, StatefulSet or DaemonSet.
	Kind string `json:"kind"`
	// Name is its name.
	Name string `json:"name"`
	// Generation is the generation of its spec.
	Generation int64 `json:"generation"`
}

// ReleaseHistoryEntry is one revision in a pool's history.
type ReleaseHistoryEntry struct {
	// Number orders the history. A revision that becomes the target again gets a new number.
	Number int64 `json:"number"`
	// Revision is the revision's name, or "none".
	Revision string `json:"revision"`
	// Created is when it became the target.
	Created metav1.Time `json:"created"`
	// WasStable is whether it has been the stable revision.
	// +optional
	WasStable bool `json:"wasStable,omitempty"`
	// Failed is whether the last upgrade to it failed.
	// +optional
	Failed bool `json:"failed,omitempty"`
}

// AsSubset returns the status in the form that PoolRollouts and the rollout commands read. Its counts are 0 or 1,
// because a pool has one release.
func (s *PoolReleaseStatus) AsSubset() *SubsetStatus {
	subset := &SubsetStatus{
		Name: s.Namespace, Phase: s.Phase, Message: s.Message, StartedAt: s.StartedAt, PoolRollout: s.PoolRollout,
		StableRevision: s.StableRevision, StableVersion: s.StableVersion, TargetRevision: s.TargetRevision, TargetVersion: s.TargetVersion,
	}
	if s.Failure != "" {
		subset.FailedRevisions = []string{s.TargetRevision}
	}
	if !s.HasNodes || (s.TargetRevision == NoRevision && s.StableRevision == NoRevision && s.Installed.Revision == NoRevision) {
		return subset
	}
	subset.Desired = 1
	if s.Installed.Revision == s.TargetRevision && s.Installed.Values == s.TargetValues {
		subset.Updated = 1
	}
	if s.Offline {
		subset.Offline, subset.OfflineBehind = 1, 1-subset.Updated
	} else if s.Installed.Verified && s.Installed.UnhealthySince == nil {
		subset.Available = 1
	}
	return subset
}
