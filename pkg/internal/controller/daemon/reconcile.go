package daemon

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
	"github.com/yurtadm/yurtadm/pkg/internal/rollout"
)

const (
	// restPerNode spaces a daemon's plans. A plan's cost grows with the nodes and so does the rest
	// after it, which keeps planning at the same small share of a core in any size of cluster.
	restPerNode = 50 * time.Microsecond
	// planLife is for how long a plan's changes are still begun. The rest wait for a fresh plan.
	planLife         = 2 * time.Second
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

// prepare does what depends on the inventory alone, and not on nodes or pods.
func (inv *inventory) prepare(ctx context.Context) (err error) {
	if !controllerutil.ContainsFinalizer(inv.daemon, finalizer) {
		if err := inv.edit(ctx, inv.daemon, func() { controllerutil.AddFinalizer(inv.daemon, finalizer) }); err != nil {
			return fmt.Errorf("add the finalizer: %w", err)
		}
	}
	if err := inv.adoptOrphans(ctx); err != nil {
		return err
	}
	if err := inv.revertEdits(ctx); err != nil {
		return err
	}
	base := inv.daemon.Spec.Template
	if inv.adopts() {
		if err := inv.adoptOrigin(ctx); err != nil {
			return err
		}
		base = inv.unrestrained(&inv.origin.Spec.Template)
		if inv.base, err = inv.resolve(ctx, base); err != nil {
			return err
		}
	}
	return inv.resolveTargets(ctx, base)
}

// observation is a planner's input, and what it takes to act on the result.
type observation struct {
	rollout.Input
	views []*nodeView
	// onOrigin are the revisions that the adopted DaemonSet's pods run.
	onOrigin sets.Set[string]
}

func (r *reconciler) observe(ctx context.Context, s *session) (seen observation, err error) {
	pods := r.watcher.subscribe(s.daemon)
	var originPods *podStore
	if s.adopts() {
		if originPods, err = r.watcher.originPods(ctx, client.ObjectKeyFromObject(s.daemon), s.origin); err != nil {
			return seen, err
		}
	}
	if seen.Nodes, seen.views, err = r.watcher.nodes.snapshot(ctx, s.id, s.adopts()); err != nil {
		return seen, err
	}
	pods.fill(seen.Nodes)
	if s.adopts() {
		if seen.onOrigin, err = s.addOriginPods(ctx, originPods, seen.Nodes); err != nil {
			return seen, err
		}
	}

	var pools openyurt.NodePoolList
	if err := r.client.List(ctx, &pools, client.UnsafeDisableDeepCopy); err != nil {
		return seen, fmt.Errorf("list NodePools: %w", err)
	}
	seen.Pools, seen.Revisions = v1alpha1.PoolLabels{}, map[string]*rollout.Revision{}
	for i := range pools.Items {
		seen.Pools[pools.Items[i].Name] = pools.Items[i].Labels
	}
	for name, revision := range s.revisions {
		seen.Revisions[name] = revision.Revision
	}
	seen.Daemon, seen.Targets, seen.Base, seen.HandBack = s.daemon, s.targets, s.base, s.deleting()
	return seen, r.addTurns(ctx, s.daemon, seen)
}

// step plans once and carries the plan out.
func (r *reconciler) step(ctx context.Context, s *session, seen observation) error {
	now := time.Now()
	plan := rollout.Plan(seen.Input, now)
	r.metrics.planSeconds.Observe(time.Since(now).Seconds())
	s.post(notice{claims: plan.Claims}, seen.views)
	s.restUntil = now.Add(soon + time.Duration(len(seen.Nodes))*restPerNode)
	if plan.RequeueAfter > 0 {
		s.wakeAfter(plan.RequeueAfter)
	}

	// Once the daemon is being deleted, the garbage collector may be taking its objects away.
	if !s.deleting() {
		if err := s.ensureRunners(ctx, plan.Run); err != nil {
			return r.warn(s, err)
		}
		if err := errors.Join(s.pruneChildren(ctx, &plan), s.syncHistory(ctx, &plan, seen.onOrigin)); err != nil {
			return err
		}
	}
	// Without a puller its nodes only stay as they are, so the other nodes go on.
	var pullErr error
	if !controllerutil.ContainsFinalizer(s.daemon, metav1.FinalizerDeleteDependents) {
		pullErr = r.warn(s, s.ensurePullers(ctx, plan.Pull, r.pauseImage))
	}
	if err := r.writeStatus(ctx, s, plan.Status); err != nil {
		return err
	}
	return errors.Join(pullErr, r.changeNodes(ctx, s, seen.views, plan.Changes))
}

func (r *reconciler) changeNodes(ctx context.Context, s *session, views []*nodeView, changes []rollout.Change) error {
	if len(changes) > 0 {
		s.wakeAfter(0)
	}
	expiry := time.Now().Add(planLife)
	return inParallel(changes, func(change rollout.Change) error {
		if time.Now().After(expiry) || s.stale.Load() {
			return nil
		}
		node := views[change.Node]
		r.metrics.nodePatches.Inc()
		return r.watcher.nodes.patch(ctx, node.Name, nodePatch{
			ResourceVersion: node.ResourceVersion,
			Labels:          labelChanges(s.id, node.Labels, encodeState(s.id, s.adopts(), change.State)),
		})
	})
}

// warn shows an error to those who cannot read the controller's log.
func (r *reconciler) warn(s *session, err error) error {
	if err != nil {
		r.events.Eventf(s.daemon, nil, corev1.EventTypeWarning, "FailedCreate", "CreateDaemonSet", "%.900s", err.Error())
	}
	return err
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
