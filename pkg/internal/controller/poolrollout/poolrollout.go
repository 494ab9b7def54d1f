// Package poolrollout reconciles PoolRollouts. It reads the statuses of their pools, plans the next wave with package
// rollout, and writes only the PoolRollout's status. The reconcilers of daemons and applications act on that status.
package poolrollout

import (
	"context"
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/events"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/poolapps"
	"github.com/yurtadm/yurtadm/pkg/internal/rollout"
)

// A change of a pool's status is planned after a delay, together with those that follow it. The cost of a plan and the
// size of the object both grow with the number of pools, and so does the delay.
const (
	minDelay     = 250 * time.Millisecond
	delayPerPool = 2 * time.Millisecond
)

type queue = workqueue.TypedRateLimitingInterface[reconcile.Request]

type reconciler struct {
	// client reads from the manager's cache, and apiReader from the API server.
	client    client.Client
	apiReader client.Reader
	events    events.EventRecorder
	// leaderSince returns the time of the first plan.
	leaderSince func() time.Time
}

// Setup adds the reconciler to a manager. applications is whether that also reconciles per-pool applications.
func Setup(mgr manager.Manager, applications bool) error {
	r := &reconciler{client: mgr.GetClient(), apiReader: mgr.GetAPIReader(), events: mgr.GetEventRecorder("pool-rollout"), leaderSince: sync.OnceValue(time.Now)}
	replan := handler.Funcs{
		CreateFunc: func(ctx context.Context, _ event.CreateEvent, q queue) { r.queueUnfinished(ctx, q) },
		UpdateFunc: func(ctx context.Context, _ event.UpdateEvent, q queue) { r.queueUnfinished(ctx, q) },
		DeleteFunc: func(ctx context.Context, _ event.DeleteEvent, q queue) { r.queueUnfinished(ctx, q) },
	}
	b := builder.ControllerManagedBy(mgr).Named("pool-rollout").
		For(&v1alpha1.PoolRollout{}, builder.WithPredicates(predicate.GenerationChangedPredicate{})).
		Watches(&v1alpha1.UnitedDaemonSet{}, replan).
		Watches(&v1alpha1.DaemonPoolStatus{}, replan)
	if applications {
		b = b.Watches(&v1alpha1.PoolApplication{}, replan).Watches(&v1alpha1.PoolRelease{}, replan)
	}
	return b.Complete(r)
}

func (r *reconciler) queueUnfinished(ctx context.Context, q queue) {
	var all v1alpha1.PoolRolloutList
	if err := r.client.List(ctx, &all, client.UnsafeDisableDeepCopy); err != nil {
		log.FromContext(ctx).Error(err, "Cannot list PoolRollouts")
	}
	for i := range all.Items {
		if poolRollout := &all.Items[i]; poolRollout.Status.Phase != v1alpha1.PhaseDone {
			q.AddAfter(reconcile.Request{NamespacedName: client.ObjectKeyFromObject(poolRollout)}, minDelay+time.Duration(len(poolRollout.Spec.Pools))*delayPerPool)
		}
	}
}

// Reconcile implements reconcile.Reconciler.
func (r *reconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	// A plan that changes nothing is not written, so no conflict would reveal a stale copy from the cache.
	var poolRollout v1alpha1.PoolRollout
	if err := r.apiReader.Get(ctx, request.NamespacedName, &poolRollout); err != nil || poolRollout.Status.Phase == v1alpha1.PhaseDone {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	pools, err := r.observePools(ctx, &poolRollout)
	if err != nil {
		return reconcile.Result{}, err
	}
	old := poolRollout.Status
	status, requeueAfter := rollout.PlanPools(&poolRollout, pools, r.leaderSince(), time.Now())
	if !equality.Semantic.DeepEqual(old, status) {
		poolRollout.Status = status
		if err := r.client.Status().Update(ctx, &poolRollout); apierrors.IsConflict(err) {
			return reconcile.Result{RequeueAfter: minDelay}, nil
		} else if err != nil {
			return reconcile.Result{}, client.IgnoreNotFound(err)
		}
		r.recordEvent(ctx, &poolRollout, &old)
	}
	return reconcile.Result{RequeueAfter: requeueAfter}, nil
}

// observePools returns the pools that are still part of a PoolRollout.
func (r *reconciler) observePools(ctx context.Context, poolRollout *v1alpha1.PoolRollout) ([]rollout.Pool, error) {
	daemonsIn := map[string][]rollout.PoolComponent{}
	for _, ref := range poolRollout.Spec.Daemons {
		// A cached daemon may not name the PoolRollout yet, which would look as if its pools had left.
		var daemon v1alpha1.UnitedDaemonSet
		if err := r.apiReader.Get(ctx, client.ObjectKey(ref), &daemon); client.IgnoreNotFound(err) != nil {
			return nil, fmt.Errorf("read UnitedDaemonSet %s: %w", client.ObjectKey(ref), err)
		} else if err != nil || daemon.DeletionTimestamp != nil {
			continue
		}
		statuses, err := r.subsetStatuses(ctx, &daemon)
		if err != nil {
			return nil, err
		}
		for i := range daemon.Spec.Subsets {
			subset := &daemon.Spec.Subsets[i]
			if subset.PoolRollout != poolRollout.Name {
				continue
			}
			for _, pool := range subset.NamedPools() {
				status := statuses[subset.NameFor(pool)]
				if status != nil && status.PoolRollout.Name != poolRollout.Name {
					status = nil
				}
				daemonsIn[pool] = append(daemonsIn[pool], rollout.PoolComponent{Name: daemon.Name, Status: status})
			}
		}
	}
	for _, name := range poolRollout.Spec.Applications {
		if err := r.addApplication(ctx, daemonsIn, poolRollout.Name, name); err != nil {
			return nil, fmt.Errorf("read PoolApplication %s: %w", name, err)
		}
	}
	var pools []rollout.Pool
	for _, name := range poolRollout.Spec.Pools {
		if daemons := daemonsIn[name]; daemons != nil {
			pools = append(pools, rollout.Pool{Name: name, Daemons: daemons})
			delete(daemonsIn, name) // The spec may have a name twice.
		}
	}
	return pools, nil
}

// addApplication adds an application to each pool in which it names the PoolRollout.
func (r *reconciler) addApplication(ctx context.Context, daemonsIn map[string][]rollout.PoolComponent, poolRollout, name string) error {
	application := poolapps.New(name)
	if err := r.apiReader.Get(ctx, client.ObjectKey{Name: name}, application.PoolApplication); err != nil {
		return client.IgnoreNotFound(err)
	}
	if err := application.ReadReleases(ctx, r.client); err != nil {
		return err
	}
	for _, group := range lists.Filter(application.Spec.Groups, func(group v1alpha1.PoolGroup) bool { return group.PoolRollout == poolRollout }) {
		for _, pool := range group.Pools {
			member := rollout.PoolComponent{Name: name}
			if release := application.Releases[pool]; release != nil && release.PoolRollout.Name == poolRollout {
				member.Status = release.AsSubset()
			} else if err := r.client.Get(ctx, client.ObjectKey{Name: pool}, &openyurt.NodePool{}); apierrors.IsNotFound(err) {
				continue // A deleted pool never gets a status.
			}
			daemonsIn[pool] = append(daemonsIn[pool], member)
		}
	}
	return nil
}

// subsetStatuses returns the statuses of all subsets of a daemon, by name. They must not be modified.
func (r *reconciler) subsetStatuses(ctx context.Context, daemon *v1alpha1.UnitedDaemonSet) (map[string]*v1alpha1.SubsetStatus, error) {
	var listed v1alpha1.DaemonPoolStatusList
	if err := r.client.List(ctx, &listed, client.InNamespace(daemon.Namespace), client.MatchingLabels{v1alpha1.DaemonLabel: daemon.ID()}, client.UnsafeDisableDeepCopy); err != nil {
		return nil, fmt.Errorf("list DaemonPoolStatuses: %w", err)
	}
	statuses := map[string]*v1alpha1.SubsetStatus{}
	for i := range listed.Items {
		statuses[listed.Items[i].Status.Name] = &listed.Items[i].Status
	}
	for i := range daemon.Status.Subsets {
		statuses[daemon.Status.Subsets[i].Name] = &daemon.Status.Subsets[i]
	}
	return statuses, nil
}

func (r *reconciler) recordEvent(ctx context.Context, poolRollout *v1alpha1.PoolRollout, old *v1alpha1.PoolRolloutStatus) {
	status := &poolRollout.Status
	kind, reason := corev1.EventTypeNormal, ""
	switch {
	case status.Phase != old.Phase && (status.Phase.Stalled() || status.Phase == v1alpha1.PhaseRollingBack):
		kind, reason = corev1.EventTypeWarning, string(status.Phase)
	case status.PassedAt != nil && old.PassedAt == nil:
		reason = "RolloutFinished"
	case status.Wave != old.Wave:
		reason = "WaveReached"
	default:
		return
	}
	log.FromContext(ctx).Info(reason, "message", status.Message)
	// Events that differ only in their message would be merged, so the action includes the wave.
	r.events.Eventf(poolRollout, nil, kind, reason, fmt.Sprint("Wave/", status.Wave), "%.900s", status.Message)
}
