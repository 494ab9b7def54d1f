package v1alpha1

import (
	"crypto/sha256"
	"fmt"
	"strings"
)

const (
	// DaemonLabel is on a UnitedDaemonSet's pods, DaemonSets and DaemonPoolStatuses. Its value is [UnitedDaemonSet.ID].
	DaemonLabel = "apps.yurtadm.io/daemon"
	// RevisionLabel is on a UnitedDaemonSet's pods, DaemonSets and ControllerRevisions. Its value is the revision, as
	// shown in status.
	RevisionLabel = "apps.yurtadm.io/revision"
	// PullLabel is on the pods and DaemonSets that only pull a revision's images. They also have
	// DaemonLabel, but no RevisionLabel. Its value is the revision.
	PullLabel = "apps.yurtadm.io/pull"
	// HistoryLabel is on a UnitedDaemonSet's ControllerRevisions. Its value is [UnitedDaemonSet.ID]. DaemonLabel
	// cannot be used, because Kubernetes copies it to the ControllerRevisions of each DaemonSet.
	HistoryLabel = "apps.yurtadm.io/history-of"
	// ApplicationLabel is on a PoolApplication's namespaces, workloads, pods, PoolReleases and revisions. Its value is
	// the application's name.
	ApplicationLabel = "apps.yurtadm.io/application"
	// PoolLabel is on those namespaces, workloads and pods, and on the Secret with a pool's values. Its value is the
	// pool's name.
	PoolLabel = "apps.yurtadm.io/pool"
	// VersionLabel is the label or annotation of a pod template that holds its human-readable version.
	VersionLabel = "app.kubernetes.io/version"

	// NodeLabelPrefix is the prefix of the node labels that select which pods run on a node. Kubelets
	// cannot set them.
	NodeLabelPrefix = "daemons.node-restriction.kubernetes.io/"
	// HistoryAnnotationPrefix followed by a subset's name is the annotation of a ControllerRevision that
	// holds its number in that subset's history.
	HistoryAnnotationPrefix = "history.apps.yurtadm.io/"
	// RequestAnnotationPrefix followed by [UnitedDaemonSet.ID] is the annotation of a node that holds
	// the revision to which it may move under the strategy OnRequest.
	RequestAnnotationPrefix = "request.apps.yurtadm.io/"
)

// ID identifies the daemon in labels. It is unique in the cluster, at most 41 characters long, has
// no dot, and is the same for an object that is deleted and created again.
func (u *UnitedDaemonSet) ID() string {
	sum := sha256.Sum256([]byte(u.Namespace + "/" + u.Name))
	name := strings.ReplaceAll(u.Name, ".", "-")
	return fmt.Sprintf("%.30s-%x", name, sum[:5])
}
