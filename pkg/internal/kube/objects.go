package kube

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"

	"github.com/yurtadm/yurtadm/pkg/internal/await"
)

const parallelRequests = 16

// Objects are API objects of any kind, in the order in which they are to be created.
type Objects []*unstructured.Unstructured

// Decode reads YAML documents.
func Decode(text string) (Objects, error) {
	var objects Objects
	decoder := yaml.NewYAMLOrJSONDecoder(strings.NewReader(text), 4096)
	for {
		var document runtime.RawExtension
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return objects, nil
		} else if err != nil {
			return nil, err
		}
		if len(document.Raw) == 0 {
			continue
		}
		object := &unstructured.Unstructured{}
		if err := object.UnmarshalJSON(document.Raw); err != nil {
			return nil, err
		}
		objects = append(objects, object)
	}
}

// ToUnstructured converts typed objects to unstructured ones.
func (c *Client) ToUnstructured(typed ...client.Object) (Objects, error) {
	return toUnstructured(c.Scheme(), typed)
}

// ToUnstructured converts typed objects of built-in kinds to unstructured ones.
func ToUnstructured(typed ...client.Object) (Objects, error) {
	return toUnstructured(scheme.Scheme, typed)
}

func toUnstructured(types *runtime.Scheme, typed []client.Object) (Objects, error) {
	var objects Objects
	for _, object := range typed {
		kind, err := apiutil.GVKForObject(object, types)
		if err != nil {
			return nil, err
		}
		fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object)
		if err != nil {
			return nil, err
		}
		delete(fields, "status")
		converted := &unstructured.Unstructured{Object: fields}
		converted.SetGroupVersionKind(kind)
		objects = append(objects, converted)
	}
	return objects, nil
}

// FindMissing returns the objects that do not exist in the cluster.
func (c *Client) FindMissing(ctx context.Context, objects Objects) (Objects, error) {
	neverCheckEdits := func(int) bool { return false }
	drifts, err := c.DetectDrift(ctx, objects, neverCheckEdits)
	if err != nil {
		return nil, err
	}
	var missing Objects
	for i, object := range objects {
		if drifts[i].Missing {
			missing = append(missing, object)
		}
	}
	return missing, nil
}

// IsNotFoundOrNoMatch reports whether an error means that an object, or its kind, does not exist in the cluster.
func IsNotFoundOrNoMatch(err error) bool {
	return apierrors.IsNotFound(err) || meta.IsNoMatchError(err)
}

// IsConflictOrAlreadyExists reports whether a create or an update has failed because another client wrote first.
func IsConflictOrAlreadyExists(err error) bool {
	return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err)
}

// ApplyAll applies objects in order, with server-side apply. Consecutive RBAC objects and ServiceAccounts are
// applied in parallel, because they do not affect each other. It waits for a kind whose CRD is new.
func (c *Client) ApplyAll(ctx context.Context, objects Objects) error {
	for len(objects) > 0 {
		count := objects.countIndependent()
		group, ctx := errgroup.WithContext(ctx)
		group.SetLimit(parallelRequests)
		for _, object := range objects[:count] {
			group.Go(func() error { return c.apply(ctx, object) })
		}
		if err := group.Wait(); err != nil {
			return err
		}
		objects = objects[count:]
	}
	return nil
}

// countIndependent returns how many of the first objects may be applied in any order.
func (objects Objects) countIndependent() int {
	seen := map[string]bool{}
	for i, object := range objects {
		kind := object.GroupVersionKind().GroupKind()
		id := kind.Kind + " " + object.GetName()
		if seen[id] || kind.Group != rbacv1.GroupName && kind != (schema.GroupKind{Kind: rbacv1.ServiceAccountKind}) {
			return max(i, 1)
		}
		seen[id] = true
	}
	return len(objects)
}

func (c *Client) apply(ctx context.Context, object *unstructured.Unstructured) error {
	name := object.GetKind() + " " + object.GetName()
	return await.Until(ctx, "the API server to accept "+name, time.Minute, func(ctx context.Context) error {
		namespaced, err := c.withDefaultNamespace(object)
		if err == nil {
			err = c.Apply(ctx, client.ApplyConfigurationFromUnstructured(namespaced), client.ForceOwnership)
		}
		if apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) {
			return await.Permanent(fmt.Errorf("%s: %w", name, err))
		}
		return err
	})
}

// withDefaultNamespace returns a copy that has a namespace if its kind needs one.
func (c *Client) withDefaultNamespace(object *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	object = object.DeepCopy()
	namespaced, err := c.IsObjectNamespaced(object)
	if namespaced && object.GetNamespace() == "" {
		object.SetNamespace(corev1.NamespaceDefault)
	}
	return object, err
}
