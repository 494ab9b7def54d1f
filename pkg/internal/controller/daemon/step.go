package daemon

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
	"github.com/yurtadm/yurtadm/pkg/internal/rollout"
)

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
