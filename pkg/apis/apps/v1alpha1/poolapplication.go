package v1alpha1

import (
	"cmp"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// NoRevision is the revision of an application that is not installed.
const NoRevision = "none"

// PoolApplication is an application that has one Helm release in each pool, in a namespace of its own. yurtadm writes
// it from a Kubefile's APP --per-pool. Its status in each pool is a PoolRelease. Deleting it uninstalls nothing.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster
// +kubebuilder:validation:XValidation:rule="size(self.metadata.name) <= 40 && !self.metadata.name.contains('.')",message="the name is part of namespaces, so it has at most 40 characters and no dot"
type PoolApplication struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec defines which revision runs in which pool.
	Spec PoolApplicationSpec `json:"spec"`
}

// PoolApplicationList is a list of PoolApplications.
//
// +kubebuilder:object:root=true
type PoolApplicationList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []PoolApplication `json:"items"`
}

// PoolApplicationSpec defines which revision runs in which pool.
type PoolApplicationSpec struct {
	// Revisions are those that a pool runs, or can roll back to.
	// +listType=map
	// +listMapKey=name
	// +optional
	Revisions []ApplicationRevision `json:"revisions,omitempty"`

	// DefaultRevision is for the pools that are not pinned to another. Without it, they do not get the application.
	// +optional
	DefaultRevision string `json:"defaultRevision,omitempty"`

	// Groups are the pools that have settings of their own. A pool belongs to the first group that lists it.
	// +listType=atomic
	// +optional
	Groups []PoolGroup `json:"groups,omitempty"`

	// Strategy determines when a pool's release changes, and when it counts as stable or failed. A group may override each
	// field.
	// +optional
	Strategy ReleaseStrategy `json:"strategy,omitzero"`
}

// ApplicationRevision describes one version of a chart. The chart is in the Secret APPLICATION.NAME of the namespace
// yurtadm-applications.
type ApplicationRevision struct {
	// Name is a digest of the chart, its values and its container images.
	Name string `json:"name"`
	// Version is the human-readable version.
	// +optional
	Version string `json:"version,omitempty"`
	// PoolSelector, as in "kind=shop", limits the revision to the NodePools with these labels. Other pools do not get
	// the application.
	// +optional
	PoolSelector string `json:"poolSelector,omitempty"`
	// Containers are the container images that the image store must keep for this revision.
	// +listType=atomic
	// +optional
	Containers []RevisionContainer `json:"containers,omitempty"`
}

// RevisionContainer is a container image that a revision uses.
type RevisionContainer struct {
	// Image is its name, with a digest.
	Image string `json:"image"`
}

// PoolGroup lists pools that have the same settings.
type PoolGroup struct {
	// Pools are their names.
	// +listType=atomic
	// +kubebuilder:validation:MinItems=1
	Pools []string `json:"pools"`

	ReleaseSettings `json:",inline"`
}

// ReleaseSettings are an application's settings in one pool.
type ReleaseSettings struct {
	// Revision pins the pool to one of spec.revisions, or to "none".
	// +optional
	Revision string `json:"revision,omitempty"`
	// Paused prevents changes of the release.
	// +optional
	Paused bool `json:"paused,omitempty"`
	// PoolRollout is the name of a PoolRollout. The release does not change until that has started the pool's upgrade.
	// +optional
	PoolRollout string `json:"poolRollout,omitempty"`
	// RetriedAt retries a failed revision whenever it changes.
	// +optional
	RetriedAt *metav1.MicroTime `json:"retriedAt,omitempty"`
	// UpdatedAt is when the command started that last changed the pool's revision, for "yurtadm rollout undo".
	// +optional
	UpdatedAt *metav1.MicroTime `json:"updatedAt,omitempty"`
	// Undo is whether that change was a rollback. A rollback does not wait for the pool's daemons.
	// +optional
	Undo bool `json:"undo,omitempty"`
	// Strategy overrides the fields of spec.strategy that it sets.
	// +optional
	Strategy ReleaseStrategy `json:"strategy,omitzero"`
}

// ReleaseStrategy determines when a pool's release changes, and when it counts as stable or failed.
type ReleaseStrategy struct {
	// Window limits when upgrades begin. A first installation, and the rollback of an unfinished upgrade, ignore it.
	// +optional
	Window *Window `json:"window,omitempty"`

	// Soak is how long the workloads must stay healthy before a revision is stable. The default is 20s.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:Pattern=`^([0-9]{1,5}(\.[0-9]{1,9})?(ms|s|m|h)){1,4}$`
	// +optional
	Soak *metav1.Duration `json:"soak,omitempty"`

	// ProgressDeadline is how long the workloads may be unhealthy before they have failed. The default is 10m.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:Pattern=`^([0-9]{1,5}(\.[0-9]{1,9})?(ms|s|m|h)){1,4}$`
	// +optional
	ProgressDeadline *metav1.Duration `json:"progressDeadline,omitempty"`

	// OnFailure is Pause, the default, which leaves a failed upgrade as it is, or Rollback, which returns to the stable
	// revision.
	// +optional
	OnFailure FailurePolicy `json:"onFailure,omitempty"`
}

// SettingsOf returns the settings of a pool's group. listed is false if it has none.
func (s *PoolApplicationSpec) SettingsOf(pool string) (settings ReleaseSettings, listed bool) {
	for i := range s.Groups {
		if slices.Contains(s.Groups[i].Pools, pool) {
			return s.Groups[i].ReleaseSettings, true
		}
	}
	return ReleaseSettings{}, false
}

// EffectiveSettingsOf is SettingsOf with the default revision filled in.
func (s *PoolApplicationSpec) EffectiveSettingsOf(pool string) (settings ReleaseSettings, listed bool) {
	settings, listed = s.SettingsOf(pool)
	settings.Revision = cmp.Or(settings.Revision, s.DefaultRevision, NoRevision)
	return settings, listed
}
