// Package service gives each Service the label of its site, and writes the status of Services of type LoadBalancer.
package service

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
	"github.com/yurtadm/yurtadm/pkg/internal/feature"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

const (
	// batchDelay lets one pass over all Services handle the changes that come together.
	batchDelay    = 250 * time.Millisecond
	maxRetryDelay = 30 * time.Second
)

// clients are what both reconcilers use. Client reads Nodes and NodePools, and cache all other kinds.
type clients struct {
	client.Client
	cache client.Reader
}

// Setup adds the controllers to a manager. Each compares all Services in one pass, and writes only the differences.
func Setup(mgr manager.Manager) error {
	serviceCache, err := cache.New(mgr.GetConfig(), cache.Options{
		HTTPClient: mgr.GetHTTPClient(), Scheme: mgr.GetScheme(), Mapper: mgr.GetRESTMapper(), DefaultTransform: strip,
	})
	if err != nil {
		return fmt.Errorf("create a cache: %w", err)
	}
	c := clients{mgr.GetClient(), serviceCache}
	sameLabels := func(a, b client.Object) bool { return maps.Equal(a.GetLabels(), b.GetLabels()) }
	sameVersion := func(a, b client.Object) bool { return a.GetResourceVersion() == b.GetResourceVersion() }
	newController := func(name string) *builder.Builder {
		return builder.ControllerManagedBy(mgr).Named(name).
			WithOptions(controller.Options{RateLimiter: workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](batchDelay, maxRetryDelay)}).
			WatchesRawSource(source.Kind(serviceCache, client.Object(&corev1.Service{}), enqueueUnless(sameVersion))).
			WatchesRawSource(source.Kind(serviceCache, client.Object(&corev1.Namespace{}), enqueueUnless(sameLabels)))
	}
	return errors.Join(
		mgr.Add(serviceCache),
		newController("service-site").
			WatchesRawSource(source.Kind(serviceCache, client.Object(&discoveryv1.EndpointSlice{}), enqueueUnless(sameLabels))).
			Watches(&openyurt.NodePool{}, enqueueUnless(func(a, b client.Object) bool { return a.GetGeneration() == b.GetGeneration() })).
			Complete(siteLabeler{c}),
		newController("load-balancer").
			Watches(&corev1.Node{}, enqueueUnless(isSameNode)).
			Complete(loadBalancer{c}),
	)
}

// strip keeps the managedFields that tell which load balancer has written a Service's address.
func strip(object any) (any, error) {
	switch o := object.(type) {
	case *corev1.Service:
		if o.Spec.Type == corev1.ServiceTypeLoadBalancer {
			return o, nil
		}
	case *discoveryv1.EndpointSlice:
		o.Endpoints, o.Ports = nil, nil
	}
	return cache.TransformStripManagedFields()(object)
}

func isSameNode(a, b client.Object) bool {
	x, y := a.(*corev1.Node), b.(*corev1.Node)
	return x.Labels[nodeconfig.SiteLabel] == y.Labels[nodeconfig.SiteLabel] && slices.Equal(x.Status.Addresses, y.Status.Addresses)
}

// enqueueUnless requests a pass for each event, except for an update whose two versions are the same.
func enqueueUnless(isSame func(a, b client.Object) bool) handler.EventHandler {
	type queue = workqueue.TypedRateLimitingInterface[reconcile.Request]
	return handler.Funcs{
		CreateFunc: func(_ context.Context, _ event.CreateEvent, q queue) { q.AddAfter(reconcile.Request{}, batchDelay) },
		DeleteFunc: func(_ context.Context, _ event.DeleteEvent, q queue) { q.AddAfter(reconcile.Request{}, batchDelay) },
		UpdateFunc: func(_ context.Context, e event.UpdateEvent, q queue) {
			if !isSame(e.ObjectOld, e.ObjectNew) {
				q.AddAfter(reconcile.Request{}, batchDelay)
			}
		},
	}
}

func (c clients) isDisabled(ctx context.Context, name feature.Name) (bool, error) {
	var kubeSystem corev1.Namespace
	err := c.cache.Get(ctx, client.ObjectKey{Name: metav1.NamespaceSystem}, &kubeSystem)
	return name.IsDisabled(kubeSystem.Labels), err
}
