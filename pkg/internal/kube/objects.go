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
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/yurtadm/yurtadm/pkg/internal/await"
)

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

// Untyped converts typed objects.
func (c *Client) Untyped(typed ...client.Object) (Objects, error) {
	var objects Objects
	for _, object := range typed {
		kind, err := c.GroupVersionKindFor(object)
		if err != nil {
			return nil, err
		}
		fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object)
		if err != nil {
			return nil, err
		}
		delete(fields, "status")
		untyped := &unstructured.Unstructured{Object: fields}
		untyped.SetGroupVersionKind(kind)
		objects = append(objects, untyped)
	}
	return objects, nil
}

// Missing returns the objects that the cluster lacks.
func (c *Client) Missing(ctx context.Context, objects Objects) (Objects, error) {
	absent := make([]bool, len(objects))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(16)
	for i, object := range objects {
		group.Go(func() error {
			found, err := c.placed(object)
			if err == nil {
				err = c.Get(ctx, client.ObjectKeyFromObject(found), found)
			}
			if absent[i] = apierrors.IsNotFound(err) || meta.IsNoMatchError(err); absent[i] {
				return nil
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	var missing Objects
	for i, object := range objects {
		if absent[i] {
			missing = append(missing, object)
		}
	}
	return missing, nil
}

// ApplyAll applies objects on the server, in order. It waits for a kind whose CRD is new.
func (c *Client) ApplyAll(ctx context.Context, objects Objects) error {
	for _, object := range objects {
		name := object.GetKind() + " " + object.GetName()
		err := await.Until(ctx, "the API to take "+name, time.Minute, func(ctx context.Context) error {
			placed, err := c.placed(object)
			if err == nil {
				err = c.Apply(ctx, client.ApplyConfigurationFromUnstructured(placed), client.ForceOwnership)
			}
			if apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) {
				return await.GiveUp(fmt.Errorf("%s: %w", name, err))
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// placed returns a copy that has a namespace if its kind needs one.
func (c *Client) placed(object *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	object = object.DeepCopy()
	namespaced, err := c.IsObjectNamespaced(object)
	if namespaced && object.GetNamespace() == "" {
		object.SetNamespace(corev1.NamespaceDefault)
	}
	return object, err
}
