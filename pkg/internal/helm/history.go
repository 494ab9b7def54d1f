package helm

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/kube"
)

// History describes all stored revisions of a release.
type History struct {
	// Exists is set if Helm has any revision. IsInstalledByOthers is set if the release is installed, and yurtadm has created none
	// of those revisions.
	Exists, IsInstalledByOthers bool
	// Objects are those of the revisions since the last one that succeeded, without hooks.
	Objects kube.Objects
}

// ReadHistory returns a release's history, whatever its status.
func ReadHistory(api *kube.Client, namespace, name string) (history History, err error) {
	config, err := newConfiguration(api, namespace)
	if err != nil {
		return history, err
	}
	revisions, err := readHistory(config, name)
	if err != nil {
		return history, err
	}
	history.Exists, history.IsInstalledByOthers = len(revisions) > 0, isForeign(revisions)
	for _, revision := range revisions {
		objects, err := kube.Decode(revision.Manifest)
		if history.Objects = append(objects, history.Objects...); err != nil || hasSucceeded(revision) {
			return history, err
		}
	}
	return history, nil
}

// DeleteHistory makes Helm forget a release, oldest revision first. It deletes none of the release's objects.
func DeleteHistory(api *kube.Client, namespace, name string) error {
	config, err := newConfiguration(api, namespace)
	if err != nil {
		return err
	}
	revisions, err := readHistory(config, name)
	for _, revision := range slices.Backward(revisions) {
		if _, err := config.Releases.Delete(name, revision.Version); err != nil {
			return err
		}
	}
	return err
}

// ReleaseOf returns the release that an object belongs to. The name is empty if there is none.
func ReleaseOf(object metav1.Object) (namespace, name string) {
	return object.GetAnnotations()[releaseNamespaceAnnotation], object.GetAnnotations()[releaseNameAnnotation]
}
