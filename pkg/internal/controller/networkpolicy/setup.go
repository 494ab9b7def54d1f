// Package networkpolicy compiles the NetworkPolicies to one ConfigMap for each site, and names it on the site's Nodes.
package networkpolicy

import (
	"context"
	"fmt"
	"maps"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/yurtadm/yurtadm/pkg/internal/netpol"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

const (
	workers = 4
	// batchDelay lets one write carry the changes that come together, such as the pods of a Deployment.
	batchDelay = 100 * time.Millisecond
	// maxRetryDelay is short because new pods wait for their rules.
	maxRetryDelay = 10 * time.Second

	siteIndex = "networkPolicySite"
	nodeIndex = "node"
)

type queue = workqueue.TypedRateLimitingInterface[site]

// Setup adds the controller to a manager.
func Setup(ctx context.Context, mgr manager.Manager) error {
	policyCache, err := cache.New(mgr.GetConfig(), cache.Options{
		HTTPClient: mgr.GetHTTPClient(), Scheme: mgr.GetScheme(), Mapper: mgr.GetRESTMapper(), DefaultTransform: strip,
		ByObject: map[client.Object]cache.ByObject{
			&corev1.ConfigMap{}: {Namespaces: map[string]cache.Config{nodeconfig.PolicyNamespace: {}}},
			&appsv1.DaemonSet{}: {Namespaces: map[string]cache.Config{metav1.NamespaceSystem: {}}},
		},
	})
	if err != nil {
		return fmt.Errorf("create a cache: %w", err)
	}
	if err := mgr.Add(policyCache); err != nil {
		return err
	}
	if err := mgr.GetFieldIndexer().IndexField(ctx, &corev1.Node{}, siteIndex, func(node client.Object) []string { return []string{string(siteOf(node))} }); err != nil {
		return err
	}
	r := &reconciler{client: mgr.GetClient(), cache: policyCache}
	r.watchPods = func(reconcileCtx context.Context) error {
		if err := policyCache.IndexField(reconcileCtx, &corev1.Pod{}, nodeIndex, func(pod client.Object) []string { return []string{pod.(*corev1.Pod).Spec.NodeName} }); err != nil {
			return err
		}
		return source.TypedKind(policyCache, client.Object(&corev1.Pod{}), enqueue(r.sitesOfPod, isSamePod)).Start(ctx, r.queue)
	}
	all := func(context.Context, client.Object) []site { return []site{allSites} }
	ofNode := func(_ context.Context, node client.Object) []site { return []site{siteOf(node)} }
	ofConfigMap := func(_ context.Context, rules client.Object) []site { return []site{site(rules.GetName())} }
	ofDaemonSet := func(_ context.Context, daemonSet client.Object) []site {
		if !enforcesPolicies(daemonSet.(*appsv1.DaemonSet)) {
			return nil
		}
		return []site{allSites}
	}
	sameNode := func(a, b client.Object) bool {
		return siteOf(a) == siteOf(b) && a.GetAnnotations()[nodeconfig.PolicyAnnotation] == b.GetAnnotations()[nodeconfig.PolicyAnnotation]
	}
	sameSpec := func(a, b client.Object) bool {
		return a.GetUID() == b.GetUID() && a.GetGeneration() == b.GetGeneration()
	}
	sameLabels := func(a, b client.Object) bool { return maps.Equal(a.GetLabels(), b.GetLabels()) }
	sameVersion := func(a, b client.Object) bool { return a.GetResourceVersion() == b.GetResourceVersion() }
	return builder.TypedControllerManagedBy[site](mgr).Named("networkpolicy").
		WithOptions(controller.TypedOptions[site]{
			MaxConcurrentReconciles: workers, RateLimiter: workqueue.NewTypedItemExponentialFailureRateLimiter[site](batchDelay, maxRetryDelay),
		}).
		Watches(&corev1.Node{}, enqueue(ofNode, sameNode)).
		WatchesRawSource(source.TypedKind(policyCache, client.Object(&networkingv1.NetworkPolicy{}), enqueue(all, sameSpec))).
		WatchesRawSource(source.TypedKind(policyCache, client.Object(&corev1.Namespace{}), enqueue(all, sameLabels))).
		WatchesRawSource(source.TypedKind(policyCache, client.Object(&appsv1.DaemonSet{}), enqueue(ofDaemonSet, sameSpec))).
		WatchesRawSource(source.TypedKind(policyCache, client.Object(&corev1.ConfigMap{}), enqueue(ofConfigMap, sameVersion))).
		WatchesRawSource(source.TypedFunc[site](func(_ context.Context, q queue) error {
			r.queue = q
			return nil
		})).
		Complete(r)
}

func strip(object any) (any, error) {
	if pod, ok := object.(*corev1.Pod); ok {
		return netpol.StripPod(pod), nil
	}
	return cache.TransformStripManagedFields()(object)
}

func isSamePod(a, b client.Object) bool {
	x, y := a.(*corev1.Pod), b.(*corev1.Pod)
	return x.UID == y.UID && maps.Equal(x.Labels, y.Labels) && equality.Semantic.DeepEqual(x.Spec, y.Spec) && equality.Semantic.DeepEqual(x.Status, y.Status)
}

// enqueue ignores an update if isSame is true for its two versions.
func enqueue(sitesOf func(context.Context, client.Object) []site, isSame func(a, b client.Object) bool) handler.TypedEventHandler[client.Object, site] {
	add := func(ctx context.Context, q queue, object client.Object) {
		for _, s := range sitesOf(ctx, object) {
			q.AddAfter(s, batchDelay)
		}
	}
	return handler.TypedFuncs[client.Object, site]{
		CreateFunc: func(ctx context.Context, e event.CreateEvent, q queue) { add(ctx, q, e.Object) },
		DeleteFunc: func(ctx context.Context, e event.DeleteEvent, q queue) { add(ctx, q, e.Object) },
		UpdateFunc: func(ctx context.Context, e event.UpdateEvent, q queue) {
			if !isSame(e.ObjectOld, e.ObjectNew) {
				add(ctx, q, e.ObjectOld)
				add(ctx, q, e.ObjectNew)
			}
		},
	}
}
