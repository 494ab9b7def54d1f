// Package application reconciles the Helm release of each PoolApplication in each pool. It observes a pool, plans with
// package rollout, stores the plan in a PoolRelease, and runs Helm under a ServiceAccount of its own.
package application

import (
	"context"
	"fmt"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/poolapps"
)

const (
	workers = 4
	// podDelay collects the changes of a pool's pods and workloads in one plan.
	podDelay = 200 * time.Millisecond
	// valuesDelay gives the command that has changed a pool's values time to change its revision too, so that one Helm
	// upgrade has both.
	valuesDelay = 2 * time.Second
)

// releaseKey identifies a Helm release.
type releaseKey struct{ application, pool string }

func (k releaseKey) String() string { return v1alpha1.PoolReleaseName(k.application, k.pool) }

func releaseKeyOf(object client.Object) releaseKey {
	return releaseKey{object.GetLabels()[v1alpha1.ApplicationLabel], object.GetLabels()[v1alpha1.PoolLabel]}
}

type queue = workqueue.TypedRateLimitingInterface[releaseKey]

// Setup adds the reconciler to a manager that also has the one for NodePools. pauseImage is for pre-pulling images.
func Setup(mgr manager.Manager, pauseImage string) error {
	workloadCache, err := newCache(mgr)
	if err != nil {
		return err
	}
	installer, err := newInstaller(mgr.GetConfig(), mgr.GetAPIReader())
	if err != nil {
		return err
	}
	r := &reconciler{
		client: mgr.GetClient(), cache: workloadCache, apiReader: mgr.GetAPIReader(), events: mgr.GetEventRecorder("application"),
		installer: installer, preparer: &preparer{installer: installer, pauseImage: pauseImage, rendered: map[releaseKey]renderedPods{}},
	}
	self := func(_ context.Context, object client.Object) []releaseKey { return []releaseKey{releaseKeyOf(object)} }
	b := builder.TypedControllerManagedBy[releaseKey](mgr).Named("application").
		WithOptions(controller.TypedOptions[releaseKey]{MaxConcurrentReconciles: workers}).
		Watches(&v1alpha1.PoolApplication{}, enqueue(0, r.releasesOfApplication)).
		Watches(&v1alpha1.PoolRelease{}, enqueue(0, self)).
		// A NodePool's status changes with the readiness of its nodes.
		Watches(&openyurt.NodePool{}, enqueue(0, func(ctx context.Context, pool client.Object) []releaseKey {
			return r.releasesInPool(ctx, pool.GetName())
		})).
		Watches(&v1alpha1.PoolRollout{}, enqueue(0, releasesOfPoolRollout), builder.WithPredicates(predicate.Funcs{UpdateFunc: startsOrStopsPools})).
		WatchesRawSource(source.TypedKind(workloadCache, client.Object(&corev1.Secret{}), enqueue(valuesDelay, func(ctx context.Context, values client.Object) []releaseKey {
			return r.releasesInPool(ctx, releaseKeyOf(values).pool)
		}))).
		WatchesRawSource(source.TypedFunc[releaseKey](func(_ context.Context, q queue) error {
			installer.requeue = q.Add
			return nil
		}))
	for _, kind := range []client.Object{&corev1.Pod{}, &appsv1.Deployment{}, &appsv1.StatefulSet{}, &appsv1.DaemonSet{}} {
		b = b.WatchesRawSource(source.TypedKind(workloadCache, kind, enqueue(podDelay, self)))
	}
	return b.Complete(r)
}

// newCache returns a cache with the pools' values, and the applications' workloads and pods.
func newCache(mgr manager.Manager) (cache.Cache, error) {
	inPools, err := labels.Parse(v1alpha1.PoolLabel)
	if err != nil {
		return nil, err
	}
	workloadCache, err := cache.New(mgr.GetConfig(), cache.Options{
		HTTPClient: mgr.GetHTTPClient(), Scheme: mgr.GetScheme(), Mapper: mgr.GetRESTMapper(),
		DefaultLabelSelector: inPools, DefaultTransform: strip,
		ByObject: map[client.Object]cache.ByObject{&corev1.Secret{}: {Namespaces: map[string]cache.Config{poolapps.Namespace: {}}}},
	})
	if err != nil {
		return nil, fmt.Errorf("create a cache: %w", err)
	}
	return workloadCache, mgr.Add(workloadCache)
}

// strip drops what the reconciler does not read. The cache holds the pods of every pool.
func strip(object any) (any, error) {
	switch typed := object.(type) {
	case *corev1.Pod:
		onlyImage := func(c corev1.Container) corev1.Container { return corev1.Container{Image: c.Image} }
		typed.Spec = corev1.PodSpec{NodeName: typed.Spec.NodeName, Containers: lists.Map(typed.Spec.Containers, onlyImage), InitContainers: lists.Map(typed.Spec.InitContainers, onlyImage)}
	case *appsv1.Deployment:
		typed.Spec.Template = corev1.PodTemplateSpec{}
	case *appsv1.StatefulSet:
		typed.Spec.Template, typed.Spec.VolumeClaimTemplates = corev1.PodTemplateSpec{}, nil
	case *appsv1.DaemonSet:
		typed.Spec.Template = corev1.PodTemplateSpec{}
	}
	if meta, ok := object.(metav1.Object); ok {
		meta.SetManagedFields(nil)
		meta.SetAnnotations(nil)
	}
	return object, nil
}

func enqueue(delay time.Duration, keysOf func(context.Context, client.Object) []releaseKey) handler.TypedEventHandler[client.Object, releaseKey] {
	add := func(ctx context.Context, object client.Object, q queue) {
		for _, k := range keysOf(ctx, object) {
			q.AddAfter(k, delay)
		}
	}
	return handler.TypedFuncs[client.Object, releaseKey]{
		CreateFunc: func(ctx context.Context, e event.CreateEvent, q queue) { add(ctx, e.Object, q) },
		UpdateFunc: func(ctx context.Context, e event.UpdateEvent, q queue) { add(ctx, e.ObjectNew, q) },
		DeleteFunc: func(ctx context.Context, e event.DeleteEvent, q queue) { add(ctx, e.Object, q) },
	}
}

func (r *reconciler) releasesOfApplication(ctx context.Context, application client.Object) []releaseKey {
	var pools openyurt.NodePoolList
	if err := r.client.List(ctx, &pools, client.UnsafeDisableDeepCopy); err != nil {
		log.FromContext(ctx).Error(err, "Cannot list NodePools")
	}
	return lists.Map(pools.Items, func(pool openyurt.NodePool) releaseKey { return releaseKey{application.GetName(), pool.Name} })
}

func (r *reconciler) releasesInPool(ctx context.Context, pool string) []releaseKey {
	var all v1alpha1.PoolApplicationList
	if err := r.client.List(ctx, &all, client.UnsafeDisableDeepCopy); err != nil {
		log.FromContext(ctx).Error(err, "Cannot list PoolApplications")
	}
	return lists.Map(all.Items, func(application v1alpha1.PoolApplication) releaseKey { return releaseKey{application.Name, pool} })
}

func releasesOfPoolRollout(_ context.Context, object client.Object) (keys []releaseKey) {
	spec := &object.(*v1alpha1.PoolRollout).Spec
	for _, application := range spec.Applications {
		keys = append(keys, lists.Map(spec.Pools, func(pool string) releaseKey { return releaseKey{application, pool} })...)
	}
	return keys
}

func startsOrStopsPools(e event.UpdateEvent) bool {
	before, after := e.ObjectOld.(*v1alpha1.PoolRollout), e.ObjectNew.(*v1alpha1.PoolRollout)
	return before.Generation != after.Generation || before.Status.Wave != after.Status.Wave || !before.Status.FailedAt.Equal(after.Status.FailedAt) ||
		!equality.Semantic.DeepEqual(before.Status.StartedPools, after.Status.StartedPools)
}
