package helm

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"helm.sh/helm/v4/pkg/action"
	"helm.sh/helm/v4/pkg/release/common"
	release "helm.sh/helm/v4/pkg/release/v1"
	releaseutil "helm.sh/helm/v4/pkg/release/v1/util"
	"helm.sh/helm/v4/pkg/storage/driver"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/yurtadm/yurtadm/pkg/internal/image/manifest"
	"github.com/yurtadm/yurtadm/pkg/internal/kube"
)

const (
	managedByLabel             = "app.kubernetes.io/managed-by"
	releaseNameAnnotation      = "meta.helm.sh/release-name"
	releaseNamespaceAnnotation = "meta.helm.sh/release-namespace"

	descriptionPrefix = "Installed by yurtadm from "
)

// Release is the latest revision of a Helm release.
type Release struct {
	Name, Namespace string
	// Status is "uninstalled" also if Helm has no record of the release.
	Status common.Status
	// Manifest is the release's objects as Helm applied them, without hooks. It is set only if the release is deployed.
	Manifest string
	// IsInstalledByOthers is set if the release is installed, and yurtadm has created none of the revisions that Helm keeps.
	IsInstalledByOthers bool
	description         string
}

// IsDeployed reports whether the latest install, upgrade or rollback succeeded.
func (r Release) IsDeployed() bool { return r.Status == common.StatusDeployed }

// IsUninstalled reports whether the release was uninstalled, or never existed.
func (r Release) IsUninstalled() bool { return r.Status == common.StatusUninstalled }

// WasInstalledFrom reports whether yurtadm created this revision from the files and values with that digest. That is no longer
// true after someone runs helm upgrade or helm rollback.
func (r Release) WasInstalledFrom(inputsDigest string) bool {
	return r.description == revisionDescription(inputsDigest)
}

func (r Release) String() string { return "Helm release " + r.Namespace + "/" + r.Name }

// revisionDescription returns a revision's description. A label could not replace it, because helm upgrade copies labels.
func revisionDescription(inputsDigest string) string { return descriptionPrefix + inputsDigest }

// ReadRelease returns the latest revision of a release.
func ReadRelease(api *kube.Client, namespace, name string) (Release, error) {
	found := Release{Name: name, Namespace: namespace, Status: common.StatusUninstalled}
	config, err := newConfiguration(api, namespace)
	if err != nil {
		return found, err
	}
	revisions, err := readHistory(config, name)
	if err != nil || len(revisions) == 0 {
		return found, err
	}
	found.IsInstalledByOthers = isForeign(revisions)
	if found.Status, found.description = revisions[0].Info.Status, revisions[0].Info.Description; !found.IsDeployed() {
		return found, nil
	}
	objects, err := manifest.Parse(found.String(), []byte(revisions[0].Manifest))
	if err != nil {
		return found, err
	}
	for _, object := range objects {
		if err := addOwnership(api, &object.Unstructured, namespace, name); err != nil {
			return found, err
		}
	}
	found.Manifest, err = manifest.Encode(objects)
	return found, err
}

func isForeign(revisions []*release.Release) bool {
	current := sinceUninstall(revisions)
	return slices.ContainsFunc(current, hasSucceeded) &&
		!slices.ContainsFunc(current, func(r *release.Release) bool { return strings.HasPrefix(r.Info.Description, descriptionPrefix) })
}

// readHistory returns a release's revisions, the latest first.
func readHistory(config *action.Configuration, name string) (revisions []*release.Release, err error) {
	stored, err := config.Releases.History(name)
	if err != nil && !errors.Is(err, driver.ErrReleaseNotFound) {
		return nil, fmt.Errorf("read the Helm release %s: %w", name, err)
	}
	for _, revision := range stored {
		revisions = append(revisions, revision.(*release.Release)) // The Secret driver returns no other type.
	}
	releaseutil.Reverse(revisions, releaseutil.SortByRevision)
	return revisions, nil
}

// sinceUninstall returns the revisions that are newer than the last start of helm uninstall.
func sinceUninstall(revisions []*release.Release) []*release.Release {
	if i := slices.IndexFunc(revisions, func(r *release.Release) bool { return !r.Info.Deleted.IsZero() }); i >= 0 {
		return revisions[:i]
	}
	return revisions
}

// addOwnership adds what Helm adds to an object when it applies it: a default namespace, and the label and annotations
// that name the release.
func addOwnership(api *kube.Client, object *unstructured.Unstructured, namespace, name string) error {
	namespaced, err := api.IsObjectNamespaced(object)
	if err != nil && !meta.IsNoMatchError(err) {
		return err
	}
	// If the object's CRD is missing, its scope is unknown. The API server ignores a namespace that it does not need.
	if (namespaced || err != nil) && object.GetNamespace() == "" {
		object.SetNamespace(namespace)
	}
	labels, annotations := map[string]string{}, map[string]string{}
	maps.Copy(labels, object.GetLabels())
	maps.Copy(annotations, object.GetAnnotations())
	labels[managedByLabel] = "Helm"
	annotations[releaseNameAnnotation], annotations[releaseNamespaceAnnotation] = name, namespace
	object.SetLabels(labels)
	object.SetAnnotations(annotations)
	return nil
}
