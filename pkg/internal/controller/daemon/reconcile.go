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
	// restPerNode spaces a daemon's plans. A plan's cost grows with the nodes and so does the rest
	// after it, which keeps planning at the same small share of a core in any size of cluster.
	restPerNode = 50 * time.Microsecond
	// planLife is for how long a plan's changes are still begun. The rest wait for a fresh plan.
	planLife = 2 * time.Second
)

const (
	parallelWrites   = 16
	soon             = 10 * time.Millisecond
	maxBackoff       = 10 * time.Second
	reconcileTimeout = time.Minute
)

type reconciler struct {
	// client reads from the manager's cache, and live from the API server.
	client     client.Client
	live       client.Reader
	events     events.EventRecorder
	metrics    *metrics
	watcher    *watcher
	pauseImage string
	caughtUp   atomic.Bool

	mu       sync.Mutex
	sessions map[types.NamespacedName]*session
}

// session is what saves work between the plans of one daemon. Losing it loses nothing else.
type session struct {
	// stale is set by watches.
	stale atomic.Bool
	// The other daemons of a sequence read these.
	notice       atomic.Pointer[notice]
	failingSince atomic.Pointer[time.Time]

	// The rest belongs to whoever reconciles the daemon.
	*inventory
	restUntil, statusWritten, wake time.Time
}

func (r *reconciler) session(name types.NamespacedName) *session {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.sessions[name] == nil {
		r.sessions[name] = &session{}
	}
	return r.sessions[name]
}

// wakeAfter asks for another pass, unless an earlier one has been asked for.
func (s *session) wakeAfter(delay time.Duration) {
	if at := time.Now().Add(delay); s.wake.IsZero() || at.Before(s.wake) {
		s.wake = at
	}
}

// Reconcile implements reconcile.Reconciler.
func (r *reconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	s := r.session(request.NamespacedName)
	if rest := time.Until(s.restUntil); rest > 0 {
		return reconcile.Result{RequeueAfter: rest}, nil
	}
	s.wake = time.Time{}
	switch err := r.reconcile(ctx, s, request.NamespacedName); {
	case apierrors.IsConflict(err):
		s.inventory = nil
		s.wakeAfter(soon)
	case err != nil:
		s.inventory = nil
		s.failingSince.CompareAndSwap(nil, new(time.Now()))
		return reconcile.Result{}, err
	case s.inventory != nil && !s.expires.IsZero():
		s.wakeAfter(time.Until(s.expires))
	}
	s.failingSince.Store(nil)
	if s.wake.IsZero() {
		return reconcile.Result{}, nil
	}
	return reconcile.Result{RequeueAfter: max(time.Until(s.wake), time.Millisecond)}, nil
}

func (r *reconciler) reconcile(ctx context.Context, s *session, name types.NamespacedName) error {
	if !r.caughtUp.Load() {
		if err := r.watcher.nodes.catchUp(ctx); err != nil {
			return err
		}
		r.caughtUp.Store(true)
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
	case s.deleting():
		return r.finalize(ctx, s)
	case s.halted != "":
		s.post(notice{halted: true}, nil)
		return r.writeStatus(ctx, s, rollout.Halted(s.daemon, s.halted, time.Now()))
	}
	seen, err := r.observe(ctx, s)
	if err != nil {
		return err
	}
	return r.step(ctx, s, seen)
}

// refresh reads the inventory anew if it is out of date.
func (r *reconciler) refresh(ctx context.Context, s *session, name types.NamespacedName) (err error) {
	if !s.stale.Swap(false) && s.inventory != nil && (s.expires.IsZero() || time.Now().Before(s.expires)) {
		return nil
	}
	// The session gets no inventory that is half prepared, not even by a panic.
	s.inventory = nil
	inv, err := load(ctx, r.client, r.live, name)
	if inv == nil {
		return err
	}
	if !inv.deleting() {
		if inv.halted, err = asRefusal(inv.prepare(ctx)); err != nil {
			return err
		}
	}
	s.inventory = inv
	return nil
}

// inParallel calls do for every item, and returns the first error.
func inParallel[T any](items []T, do func(T) error) error {
	var group errgroup.Group
	group.SetLimit(parallelWrites)
	for _, item := range items {
		group.Go(func() error { return do(item) })
	}
	return group.Wait()
}
