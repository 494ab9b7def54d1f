package helm

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/yurtadm/yurtadm/pkg/internal/await"
	"github.com/yurtadm/yurtadm/pkg/internal/image/launch"
	"github.com/yurtadm/yurtadm/pkg/internal/kube"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

// createPrerequisitesAndAdopt creates a chart's namespace and CRDs if they are missing. It then adds to the release those of the chart's
// objects that yurtadm has created without Helm or for another chart, which Helm would refuse to change.
func createPrerequisitesAndAdopt(ctx context.Context, api *kube.Client, app launch.Step, others otherApps) error {
	// Helm's own option for this would remove the labels that an image's manifest has applied to the namespace.
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: app.Chart.Namespace, Labels: map[string]string{"name": app.Chart.Namespace}}}
	if err := client.IgnoreAlreadyExists(api.Create(ctx, namespace)); err != nil {
		return err
	}
	objects, err := kube.Decode(app.Manifest)
	if err != nil {
		return err
	}
	crds, err := kube.Decode(app.Chart.CRDs)
	if err != nil {
		return err
	}
	if err := createMissingCRDs(ctx, api, append(crds, lists.Filter(objects, isCRD)...)); err != nil {
		return err
	}
	for _, object := range objects {
		live, err := readLive(ctx, api, app, object)
		if live != nil && (isAppliedWithoutHelm(live) || others.ownButNoLongerDefine(live)) {
			err = addToRelease(ctx, api, app, live)
		}
		if err != nil {
			return fmt.Errorf("%s %s: %w", object.GetKind(), object.GetName(), err)
		}
	}
	return nil
}

// isAppliedWithoutHelm also accepts an object that has moved from a chart to a manifest, and kept some of Helm's metadata.
func isAppliedWithoutHelm(live *unstructured.Unstructured) bool {
	annotations := live.GetAnnotations()
	return (annotations[releaseNameAnnotation] == "" || annotations[releaseNamespaceAnnotation] == "" || live.GetLabels()[managedByLabel] != "Helm") &&
		slices.ContainsFunc(live.GetManagedFields(), func(entry metav1.ManagedFieldsEntry) bool { return entry.Manager == kube.FieldManager })
}

func isCRD(object *unstructured.Unstructured) bool {
	return object.GetKind() == "CustomResourceDefinition"
}

// createMissingCRDs changes no existing CRD, and waits until the new ones are served. Helm also allows other objects in
// a chart's directory crds.
func createMissingCRDs(ctx context.Context, api *kube.Client, crds kube.Objects) error {
	missing, err := api.FindMissing(ctx, crds)
	if err != nil {
		return err
	}
	if err := api.ApplyAll(ctx, missing); err != nil {
		return err
	}
	for _, crd := range lists.Filter(missing, isCRD) {
		var kind schema.GroupKind
		kind.Group, _, _ = unstructured.NestedString(crd.Object, "spec", "group")
		kind.Kind, _, _ = unstructured.NestedString(crd.Object, "spec", "names", "kind")
		err := await.Until(ctx, "the API server to serve "+crd.GetName(), retryTimeout, func(context.Context) error {
			_, err := api.RESTMapper().RESTMapping(kind)
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}
