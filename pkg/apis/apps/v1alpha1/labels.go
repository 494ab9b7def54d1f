package v1alpha1

import (
	"crypto/sha256"
	"fmt"
	"strings"
)

const (
	// DaemonLabel is on a UnitedDaemonSet's pods and DaemonSets. Its value is [UnitedDaemonSet.ID].
	DaemonLabel = "apps.yurtadm.io/daemon"
	// RevisionLabel is on its pods, DaemonSets and ControllerRevisions. Its value is the revision,
	// as status gives it.
	RevisionLabel = "apps.yurtadm.io/revision"
	// PullLabel is on the pods and DaemonSets that only pull a revision's images. They carry
	// DaemonLabel too, but no RevisionLabel. Its value is the revision.
	PullLabel = "apps.yurtadm.io/pull"
	// HistoryLabel is on its ControllerRevisions. Its value is [UnitedDaemonSet.ID]. DaemonLabel
	// would not do: Kubernetes copies that to the ControllerRevisions of each DaemonSet.
	HistoryLabel = "apps.yurtadm.io/history-of"
	// VersionLabel is the label or annotation of a pod template that gives its version for people.
	VersionLabel = "app.kubernetes.io/version"

	// NodeLabelPrefix begins the node labels that place pods. Kubelets may not set them.
	NodeLabelPrefix = "daemons.node-restriction.kubernetes.io/"
	// HistoryAnnotationPrefix and a subset's name make the annotation of a ControllerRevision that
	// holds its number in that subset's history.
	HistoryAnnotationPrefix = "history.apps.yurtadm.io/"
	// RequestAnnotationPrefix and [UnitedDaemonSet.ID] make the annotation of a node that holds the
	// revision to which it may move under the strategy OnRequest.
	RequestAnnotationPrefix = "request.apps.yurtadm.io/"
)

// ID identifies the daemon in labels. It is unique in the cluster, at most 41 characters long, has
// no dot, and is the same for an object that is deleted and created again.
func (u *UnitedDaemonSet) ID() string {
	sum := sha256.Sum256([]byte(u.Namespace + "/" + u.Name))
	name := strings.ReplaceAll(u.Name, ".", "-")
	return fmt.Sprintf("%.30s-%x", name, sum[:5])
}
