package helm

import (
	"bytes"
	"context"
	"io"
	"slices"
	"strings"
	"time"

	helmkube "helm.sh/helm/v4/pkg/kube"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/cli-runtime/pkg/resource"

	"github.com/yurtadm/yurtadm/pkg/internal/await"
	"github.com/yurtadm/yurtadm/pkg/internal/image/manifest"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

// retryTimeout is how long the API server may reject a chart's objects. The webhook or CRD of the application that was
// installed just before may not be ready yet.
const retryTimeout = time.Minute

// objectClient is Helm's client for a chart's objects, with retries, and without deletions that lose data.
type objectClient struct {
	helmkube.Interface
	// ctx ends retries and waits. Helm's interface has no parameter for it.
	ctx    context.Context
	mapper meta.RESTMapper
	// others are the image's other applications, to which an object may have moved.
	others otherApps
	// failedManifests are those of the revisions that have failed since the last deployed one. Helm would never
	// delete the objects that only they have created.
	failedManifests []string
}

// Build is called without validate for the objects of an earlier revision, and for hooks that are to be deleted. It
// leaves validation to the API server, as Helm does too, but only after it has downloaded and parsed the OpenAPI
// schemas to decide that.
func (c objectClient) Build(input io.Reader, validate bool) (resources helmkube.ResourceList, err error) {
	text, err := io.ReadAll(input)
	if err == nil && !validate {
		text, err = c.dropUnserved(text)
	}
	if err != nil {
		return nil, err
	}
	err = await.Until(c.ctx, "the API server to serve the chart's kinds", retryTimeout, func(context.Context) error {
		if resources, err = c.Interface.Build(bytes.NewReader(text), false); err != nil && !meta.IsNoMatchError(err) {
			return await.Permanent(err)
		}
		return err
	})
	return resources, err
}

// dropUnserved removes the objects whose API version is no longer served. With them, Helm could never upgrade the release.
func (c objectClient) dropUnserved(text []byte) ([]byte, error) {
	objects, err := manifest.Parse("the installed chart", text)
	if err != nil {
		return nil, err
	}
	served, err := manifest.Encode(slices.DeleteFunc(objects, func(object manifest.Object) bool {
		kind := object.GroupVersionKind()
		_, err := c.mapper.RESTMapping(kind.GroupKind(), kind.Version)
		return meta.IsNoMatchError(err)
	}))
	return []byte(served), err
}

func (c objectClient) Create(resources helmkube.ResourceList, options ...helmkube.ClientCreateOption) (*helmkube.Result, error) {
	return c.retry(resources, func() (*helmkube.Result, error) { return c.Interface.Create(resources, options...) })
}

// Update deletes the objects that are only in before, except those that hold data or have moved to another application.
func (c objectClient) Update(before, after helmkube.ResourceList, options ...helmkube.ClientUpdateOption) (*helmkube.Result, error) {
	for _, text := range c.failedManifests {
		objects, err := c.Build(strings.NewReader(text), false)
		if err != nil {
			return nil, err
		}
		before = slices.Concat(before, objects.Difference(before).Difference(after))
	}
	before = before.Filter(func(object *resource.Info) bool {
		return after.Contains(object) || !holdsData(object) && !c.others.define(object.Mapping.GroupVersionKind.GroupKind(), object.Namespace, object.Name)
	})
	return c.retry(after, func() (*helmkube.Result, error) { return c.Interface.Update(before, after, options...) })
}

// Delete is called for hooks, and by Uninstall.
func (c objectClient) Delete(objects helmkube.ResourceList, policy metav1.DeletionPropagation) (*helmkube.Result, []error) {
	if objects = withoutData(objects); len(objects) == 0 {
		return &helmkube.Result{}, nil
	}
	return c.Interface.Delete(objects, policy)
}

func withoutData(objects helmkube.ResourceList) helmkube.ResourceList {
	return objects.Filter(func(object *resource.Info) bool { return !holdsData(object) })
}

// holdsData reports whether deleting an object would delete a volume's data, or objects that the chart did not create.
func holdsData(object *resource.Info) bool {
	return slices.Contains([]string{"PersistentVolumeClaim", "PersistentVolume", "Namespace", "CustomResourceDefinition.apiextensions.k8s.io"},
		object.Mapping.GroupVersionKind.GroupKind().String())
}

func (c objectClient) retry(resources helmkube.ResourceList, apply func() (*helmkube.Result, error)) (result *helmkube.Result, err error) {
	rendered := lists.Map(resources, func(object *resource.Info) runtime.Object { return object.Object })
	err = await.Until(c.ctx, "the API server to accept the chart's objects", retryTimeout, func(context.Context) error {
		// Helm replaces each object that it has applied with the server's response, which cannot be applied again.
		for i, object := range rendered {
			resources[i].Object = object
		}
		if result, err = apply(); apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) {
			return await.Permanent(err)
		}
		return err
	})
	return result, err
}

// GetWaiter ignores the strategy. Helm's "hookOnly" does not wait until the previous run of a hook is deleted, and may
// then take its result for that of the new run.
func (c objectClient) GetWaiter(helmkube.WaitStrategy) (helmkube.Waiter, error) {
	waiter, err := c.Interface.(helmkube.InterfaceWaitOptions).GetWaiterWithOptions(helmkube.StatusWatcherStrategy, helmkube.WithWaitContext(c.ctx))
	return hookWaiter{waiter}, err
}

// hookWaiter waits only for hooks. The chart's other pods may be on nodes that are offline.
type hookWaiter struct{ helmkube.Waiter }

func (hookWaiter) Wait(helmkube.ResourceList, time.Duration) error { return nil }

func (w hookWaiter) WaitForDelete(hooks helmkube.ResourceList, timeout time.Duration) error {
	if hooks = withoutData(hooks); len(hooks) == 0 {
		return nil
	}
	return w.Waiter.WaitForDelete(hooks, timeout)
}
