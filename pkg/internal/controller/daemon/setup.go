// Package daemon reconciles UnitedDaemonSets. It observes the cluster, plans the next step with
// package rollout, and applies it. It writes DaemonSets, history, status and node labels, and never
// creates or deletes a pod.
package daemon

import (
	"context"
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
)

// fieldManager is the name under which the API server records the controller's writes.
const fieldManager = "yurt-daemon-controller"

// Setup adds the reconciler to a manager whose cache transforms nodes with [StripNode]. pauseImage is
// the image that pre-pull pods run. The result tells other controllers whether a node is online.
func Setup(mgr manager.Manager, pauseImage string) (Liveness, error) {
	config := rest.CopyConfig(mgr.GetConfig())
	config.ContentType = runtime.ContentTypeProtobuf
	clientset, err := kubernetes.NewForConfigAndClient(config, mgr.GetHTTPClient())
	if err != nil {
		return nil, err
	}
	metrics, err := newMetrics(mgr.GetCache())
	if err != nil {
		return nil, err
	}
	c := client.WithFieldOwner(mgr.GetClient(), fieldManager)
	r := &reconciler{
		client: c, apiReader: mgr.GetAPIReader(), events: mgr.GetEventRecorder(fieldManager), metrics: metrics, pauseImage: pauseImage,
		daemonCaches: map[types.NamespacedName]*daemonCache{},
		watcher: &watcher{
			cache: mgr.GetCache(), clientset: clientset, nodes: newNodeStore(c, mgr.GetAPIReader()),
			daemons: map[daemonKey]types.NamespacedName{}, pods: map[daemonKey]*podStore{}, adoptedWatches: map[types.NamespacedName]*adoptedWatch{},
		},
	}

	reload, changed := handler.EnqueueRequestsFromMapFunc(r.invalidate), builder.WithPredicates(predicate.Funcs{UpdateFunc: changedMoreThanStatus})
	replan := handler.EnqueueRequestsFromMapFunc(func(context.Context, client.Object) []reconcile.Request {
		r.watcher.queueAll()
		return nil
	})
	return r.watcher.nodes.liveness, builder.ControllerManagedBy(mgr).Named("daemon").
		Watches(&v1alpha1.UnitedDaemonSet{}, reload, changed).
		WatchesMetadata(&appsv1.DaemonSet{}, reload, changed).
		WatchesMetadata(&appsv1.ControllerRevision{}, reload, changed).
		Watches(&openyurt.NodePool{}, replan, builder.WithPredicates(predicate.LabelChangedPredicate{})).
		Watches(&v1alpha1.DaemonPoolStatus{}, reload, builder.WithPredicates(predicate.Funcs{
			CreateFunc: func(event.CreateEvent) bool { return false },
			UpdateFunc: func(event.UpdateEvent) bool { return false },
		})).
		Watches(&v1alpha1.PoolRollout{}, replan, builder.WithPredicates(predicate.Funcs{UpdateFunc: changedStartedPools})).
		WatchesRawSource(r.watcher).
		WithOptions(controller.Options{
			MaxConcurrentReconciles: 8,
			ReconciliationTimeout:   reconcileTimeout,
			RateLimiter:             workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](minDelay, maxBackoff),
		}).
		Complete(r)
}

// changedMoreThanStatus reports whether an update changed more than an object's status.
func changedMoreThanStatus(e event.UpdateEvent) bool {
	old, current := e.ObjectOld, e.ObjectNew
	return old.GetUID() != current.GetUID() || old.GetGeneration() != current.GetGeneration() ||
		!old.GetDeletionTimestamp().Equal(current.GetDeletionTimestamp()) ||
		!maps.Equal(old.GetLabels(), current.GetLabels()) || !maps.Equal(old.GetAnnotations(), current.GetAnnotations()) ||
		!equality.Semantic.DeepEqual(old.GetFinalizers(), current.GetFinalizers()) ||
		!equality.Semantic.DeepEqual(old.GetOwnerReferences(), current.GetOwnerReferences())
}

// changedStartedPools reports whether an update of a PoolRollout can start, stop or roll back a pool.
func changedStartedPools(e event.UpdateEvent) bool {
	old, current := e.ObjectOld.(*v1alpha1.PoolRollout), e.ObjectNew.(*v1alpha1.PoolRollout)
	return old.Generation != current.Generation || old.Status.Wave != current.Status.Wave ||
		!old.Status.FailedAt.Equal(current.Status.FailedAt) || !slices.Equal(old.Status.StartedPools, current.Status.StartedPools)
}

// invalidate returns the daemons that an object belongs to, and marks their cached objects as outdated.
func (r *reconciler) invalidate(ctx context.Context, object client.Object) []reconcile.Request {
	if _, isDaemon := object.(*v1alpha1.UnitedDaemonSet); isDaemon {
		return []reconcile.Request{r.markObjectsOutdated(object)}
	}
	var daemons v1alpha1.UnitedDaemonSetList
	if err := r.client.List(ctx, &daemons, client.InNamespace(object.GetNamespace()), client.UnsafeDisableDeepCopy); err != nil {
		log.FromContext(ctx).Error(err, "Cannot list UnitedDaemonSets")
	}
	var requests []reconcile.Request
	for i := range daemons.Items {
		daemon := &daemons.Items[i]
		id, ref, labels := daemon.ID(), daemon.Spec.TargetRef, object.GetLabels()
		if labels[v1alpha1.DaemonLabel] == id || labels[v1alpha1.HistoryLabel] == id || (ref != nil && ref.Name == object.GetName()) {
			requests = append(requests, r.markObjectsOutdated(daemon))
		}
	}
	return requests
}

func (r *reconciler) markObjectsOutdated(daemon client.Object) reconcile.Request {
	name := client.ObjectKeyFromObject(daemon)
	r.cacheOf(name).objectsOutdated.Store(true)
	return reconcile.Request{NamespacedName: name}
}
