package helm

import (
	"cmp"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/yurtadm/yurtadm/pkg/internal/image/launch"
	"github.com/yurtadm/yurtadm/pkg/internal/kube"
)

// otherApp is an application or a manifest in the same image as the chart that is being installed. A new image may
// have moved an object from one of them to the other.
type otherApp struct {
	// release is empty unless the application is a chart.
	release, namespace string
	objects            kube.Objects
}

type otherApps []otherApp

func decodeOtherApps(steps []launch.Step) (others otherApps, err error) {
	for _, step := range steps {
		other := otherApp{namespace: metav1.NamespaceDefault}
		if step.Chart != nil {
			other.release, other.namespace = step.Name, step.Chart.Namespace
		}
		if other.objects, err = kube.Decode(step.Manifest); err != nil {
			return nil, fmt.Errorf("%s: %w", step, err)
		}
		others = append(others, other)
	}
	return others, nil
}

// defines reports whether the application has an object. namespace is empty for a cluster-scoped one.
func (a otherApp) defines(kind schema.GroupKind, namespace, name string) bool {
	return slices.ContainsFunc(a.objects, func(object *unstructured.Unstructured) bool {
		return object.GetName() == name && object.GroupVersionKind().GroupKind() == kind &&
			(namespace == "" || namespace == cmp.Or(object.GetNamespace(), a.namespace))
	})
}

func (others otherApps) define(kind schema.GroupKind, namespace, name string) bool {
	return slices.ContainsFunc(others, func(a otherApp) bool { return a.defines(kind, namespace, name) })
}

// ownButNoLongerDefine reports whether an object belongs to the release of a chart that no longer has it.
func (others otherApps) ownButNoLongerDefine(live *unstructured.Unstructured) bool {
	annotations := live.GetAnnotations()
	return slices.ContainsFunc(others, func(a otherApp) bool {
		return a.release == annotations[releaseNameAnnotation] && a.namespace == annotations[releaseNamespaceAnnotation] &&
			!a.defines(live.GroupVersionKind().GroupKind(), live.GetNamespace(), live.GetName())
	})
}
