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
	// planDelayPerNode rate-limits a daemon's plans. The cost of a plan and the delay after it both grow
	// with the number of nodes, so planning uses the same small part of a CPU in a cluster of any size.
	planDelayPerNode = 50 * time.Microsecond
	// planTTL is how long a plan's changes may still be started. The rest wait for the next plan.
	planTTL = 2 * time.Second
)

const (
	parallelWrites   = 16
	minDelay         = 10 * time.Millisecond
	maxBackoff       = 10 * time.Second
	reconcileTimeout = time.Minute
)

type reconciler struct {
	// client reads from the manager's cache, and apiReader from the API server.
	client       client.Client
	apiReader    client.Reader
	events       events.EventRecorder
	metrics      *metrics
	watcher      *watcher
	pauseImage   string
	nodesCurrent atomic.Bool

	mu       sync.Mutex
	sessions map[types.NamespacedName]*session
}

// session caches work between the plans of one daemon. It is safe to discard.
type session struct {
	// stale is set by watches.
	stale atomic.Bool
	// The other daemons of a sequence read these.
	summary      atomic.Pointer[planSummary]
	failingSince atomic.Pointer[time.Time]

	// Only the goroutine that reconciles the daemon uses the remaining fields.
	*inventory
	nextPlanAt, statusWritten, requeueAt time.Time
}

func (r *reconciler) session(name types.NamespacedName) *session {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.sessions[name] == nil {
		r.sessions[name] = &session{}
	}
	return r.sessions[name]
}

// requeueAfter schedules another reconcile, unless an earlier one is scheduled.
func (s *session) requeueAfter(delay time.Duration) {
	if at := time.Now().Add(delay); s.requeueAt.IsZero() || at.Before(s.requeueAt) {
		s.requeueAt = at
	}
}

// Reconcile implements reconcile.Reconciler.
func (r *reconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	s := r.session(request.NamespacedName)
	if delay := time.Until(s.nextPlanAt); delay > 0 {
		return reconcile.Result{RequeueAfter: delay}, nil
	}
	s.requeueAt = time.Time{}
	switch err := r.reconcile(ctx, s, request.NamespacedName); {
	case apierrors.IsConflict(err):
		s.inventory = nil
		s.requeueAfter(minDelay)
	case err != nil:
		s.inventory = nil
		s.failingSince.CompareAndSwap(nil, new(time.Now()))
		return reconcile.Result{}, err
	case s.inventory != nil && !s.expires.IsZero():
		s.requeueAfter(time.Until(s.expires))
	}
	s.failingSince.Store(nil)
	if s.requeueAt.IsZero() {
		return reconcile.Result{}, nil
	}
	return reconcile.Result{RequeueAfter: max(time.Until(s.requeueAt), time.Millisecond)}, nil
}

func (r *reconciler) reconcile(ctx context.Context, s *session, name types.NamespacedName) error {
	if !r.nodesCurrent.Load() {
		if err := r.watcher.nodes.waitUntilCurrent(ctx); err != nil {
			return err
		}
		r.nodesCurrent.Store(true)
	}
	if err := r.refresh(ctx, s, name); err != nil {
		return err
	}
	switch {
	case s.inventory == nil:
		r.watcher.unsubscribe(name)
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.sessions, name)
		return nil
	case s.isDeleting():
		return r.finalize(ctx, s)
	case s.invalidReason != "":
		s.publishSummary(planSummary{cannotPlan: true}, nil)
		return r.writeStatus(ctx, s, rollout.InvalidStatus(s.daemon, s.invalidReason, time.Now()))
	}
	observed, err := r.observe(ctx, s)
	if err != nil {
		return err
	}
	return r.planAndApply(ctx, s, observed)
}

// refresh reloads the inventory if it is out of date.
func (r *reconciler) refresh(ctx context.Context, s *session, name types.NamespacedName) (err error) {
	if !s.stale.Swap(false) && s.inventory != nil && (s.expires.IsZero() || time.Now().Before(s.expires)) {
		return nil
	}
	// The session must never get a partly prepared inventory, even after a panic.
	s.inventory = nil
	inv, err := loadInventory(ctx, r.client, r.apiReader, name)
	if inv == nil {
		return err
	}
	if !inv.isDeleting() {
		if inv.invalidReason, err = splitConfigError(inv.prepare(ctx)); err != nil {
			return err
		}
	}
	s.inventory = inv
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
