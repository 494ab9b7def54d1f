package daemon

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/yurtadm/yurtadm/pkg/internal/rollout"
)

const (
	// planDelayPerNode rate-limits a daemon's plans, each of which computes the next step of its rollouts. The cost of
	// a plan and the delay after it both grow with the number of nodes, so planning uses the same small part of a CPU
	// in a cluster of any size.
	planDelayPerNode = 50 * time.Microsecond
	// planTTL is how long a plan's changes may still be started. The rest wait for the next plan.
	planTTL = 2 * time.Second
	// stalePlanAge is the age at which a plan starts no changes at all.
	stalePlanAge = 5 * time.Second
)

const (
	parallelWrites   = 16
	minDelay         = 10 * time.Millisecond
	maxBackoff       = 10 * time.Second
	reconcileTimeout = time.Minute
)

type reconciler struct {
	// client reads from the manager's cache, and apiReader from the API server.
	client          client.Client
	apiReader       client.Reader
	events          events.EventRecorder
	metrics         *metrics
	watcher         *watcher
	pauseImage      string
	nodeStoreSynced atomic.Bool

	mu           sync.Mutex
	daemonCaches map[types.NamespacedName]*daemonCache
}

// daemonCache is what the controller keeps in memory for one daemon, from one reconcile to the next. It is
// safe to discard.
type daemonCache struct {
	// objectsOutdated is set by watches when daemonObjects must be read again.
	objectsOutdated atomic.Bool
	// The reconciles of the other daemons in the same spec.sequence group read these.
	summary      atomic.Pointer[planSummary]
	failingSince atomic.Pointer[time.Time]

	// Only the goroutine that reconciles the daemon uses the remaining fields.
	*daemonObjects
	nextPlanAt, statusWritten, poolProgressWritten, requeueAt time.Time
}

func (r *reconciler) cacheOf(name types.NamespacedName) *daemonCache {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.daemonCaches[name] == nil {
		r.daemonCaches[name] = &daemonCache{}
	}
	return r.daemonCaches[name]
}

// requeueAfter schedules another reconcile, unless an earlier one is scheduled.
func (d *daemonCache) requeueAfter(delay time.Duration) {
	if at := time.Now().Add(delay); d.requeueAt.IsZero() || at.Before(d.requeueAt) {
		d.requeueAt = at
	}
}

// Reconcile implements reconcile.Reconciler.
func (r *reconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	d := r.cacheOf(request.NamespacedName)
	if delay := time.Until(d.nextPlanAt); delay > 0 {
		return reconcile.Result{RequeueAfter: delay}, nil
	}
	d.requeueAt = time.Time{}
	switch err := r.reconcile(ctx, d, request.NamespacedName); {
	case apierrors.IsConflict(err):
		d.daemonObjects = nil
		d.requeueAfter(minDelay)
	case err != nil:
		d.daemonObjects = nil
		d.failingSince.CompareAndSwap(nil, new(time.Now()))
		return reconcile.Result{}, err
	case d.daemonObjects != nil && !d.retryAt.IsZero():
		d.requeueAfter(time.Until(d.retryAt))
	}
	d.failingSince.Store(nil)
	if d.requeueAt.IsZero() {
		return reconcile.Result{}, nil
	}
	return reconcile.Result{RequeueAfter: max(time.Until(d.requeueAt), time.Millisecond)}, nil
}

func (r *reconciler) reconcile(ctx context.Context, d *daemonCache, name types.NamespacedName) error {
	if !r.nodeStoreSynced.Load() {
		if err := r.watcher.nodes.waitUntilCurrent(ctx); err != nil {
			return err
		}
		r.nodeStoreSynced.Store(true)
	}
	if err := r.refresh(ctx, d, name); err != nil {
		return err
	}
	switch {
	case d.daemonObjects == nil:
		r.watcher.unsubscribe(name)
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.daemonCaches, name)
		return nil
	case d.isDeleting():
		return r.finalize(ctx, d)
	case d.invalidReason != "":
		d.shareSummaryWithSequence(planSummary{cannotPlan: true}, nil)
		plan := rollout.PlanInvalid(rollout.Input{Daemon: d.daemon, ListedPools: d.listedPools()}, d.invalidReason, time.Now())
		if err := r.writePoolStatuses(ctx, d, &plan); err != nil {
			return err
		}
		return r.writeStatus(ctx, d, plan.Status)
	}
	observed, err := r.observe(ctx, d)
	if err != nil {
		return err
	}
	return r.planAndApply(ctx, d, observed)
}

// refresh reloads the daemon's objects if they are out of date.
func (r *reconciler) refresh(ctx context.Context, d *daemonCache, name types.NamespacedName) (err error) {
	if !d.objectsOutdated.Swap(false) && d.daemonObjects != nil && (d.retryAt.IsZero() || time.Now().Before(d.retryAt)) {
		return nil
	}
	// The cache must never hold partly prepared objects, even after a panic.
	d.daemonObjects = nil
	objs, err := loadDaemonObjects(ctx, r.client, r.apiReader, name)
	if objs == nil {
		return err
	}
	if !objs.isDeleting() {
		if objs.invalidReason, err = splitConfigError(objs.prepare(ctx)); err != nil {
			return err
		}
	}
	d.daemonObjects = objs
	return nil
}

// runInParallel calls do for every item, and returns the first error.
func runInParallel[T any](items []T, do func(T) error) error {
	var group errgroup.Group
	group.SetLimit(parallelWrites)
	for _, item := range items {
		group.Go(func() error { return do(item) })
	}
	return group.Wait()
}
