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

// observation is the planner's input, and the data needed to apply the result.
type observation struct {
	rollout.Input
	views []*nodeView
	// adoptedInUse are the revisions that the adopted DaemonSet's pods run.
	adoptedInUse sets.Set[string]
}

func (r *reconciler) observe(ctx context.Context, s *session) (observed observation, err error) {
	pods := r.watcher.subscribe(s.daemon)
	var adoptedPods *podStore
	if s.hasTargetRef() {
		if adoptedPods, err = r.watcher.adoptedPods(ctx, client.ObjectKeyFromObject(s.daemon), s.adoptedSet); err != nil {
			return observed, err
		}
	}
	if observed.Nodes, observed.views, err = r.watcher.nodes.snapshot(ctx, s.id, s.hasTargetRef()); err != nil {
		return observed, err
	}
	pods.fill(observed.Nodes)
	if s.hasTargetRef() {
		if observed.adoptedInUse, err = s.addAdoptedPods(ctx, adoptedPods, observed.Nodes); err != nil {
			return observed, err
		}
	}

	var pools openyurt.NodePoolList
	if err := r.client.List(ctx, &pools, client.UnsafeDisableDeepCopy); err != nil {
		return observed, fmt.Errorf("list NodePools: %w", err)
	}
	observed.Pools, observed.Revisions = v1alpha1.PoolLabels{}, map[string]*rollout.Revision{}
	for i := range pools.Items {
		observed.Pools[pools.Items[i].Name] = pools.Items[i].Labels
	}
	for name, revision := range s.revisions {
		observed.Revisions[name] = revision.Revision
	}
	observed.Daemon, observed.Targets, observed.Base, observed.UndoAdoption = s.daemon, s.targets, s.base, s.isDeleting()
	return observed, r.addPeerMoves(ctx, s.daemon, observed)
}

// planAndApply makes one plan and applies it.
func (r *reconciler) planAndApply(ctx context.Context, s *session, observed observation) error {
	now := time.Now()
	plan := rollout.Plan(observed.Input, now)
	r.metrics.planSeconds.Observe(time.Since(now).Seconds())
	s.publishSummary(planSummary{moveStatuses: plan.MoveStatuses}, observed.views)
	s.nextPlanAt = now.Add(minDelay + time.Duration(len(observed.Nodes))*planDelayPerNode)
	if plan.RequeueAfter > 0 {
		s.requeueAfter(plan.RequeueAfter)
	}

	// Once the daemon is being deleted, the garbage collector may be deleting its objects.
	if !s.isDeleting() {
		if err := s.ensureRevisionDaemonSets(ctx, plan.Run); err != nil {
			return r.recordCreateError(s, err)
		}
		if err := errors.Join(s.pruneChildren(ctx, &plan), s.syncHistory(ctx, &plan, observed.adoptedInUse)); err != nil {
			return err
		}
	}
	// A missing pre-pull DaemonSet only delays its own nodes, so the other nodes continue.
	var pullErr error
	if !controllerutil.ContainsFinalizer(s.daemon, metav1.FinalizerDeleteDependents) {
		pullErr = r.recordCreateError(s, s.ensurePullDaemonSets(ctx, plan.Pull, r.pauseImage))
	}
	if err := r.writeStatus(ctx, s, plan.Status); err != nil {
		return err
	}
	return errors.Join(pullErr, r.changeNodes(ctx, s, observed.views, plan.Changes))
}

func (r *reconciler) changeNodes(ctx context.Context, s *session, views []*nodeView, changes []rollout.Change) error {
	if len(changes) > 0 {
		s.requeueAfter(0)
	}
	expiry := time.Now().Add(planTTL)
	return runInParallel(changes, func(change rollout.Change) error {
		if time.Now().After(expiry) || s.stale.Load() {
			return nil
		}
		node := views[change.Node]
		r.metrics.nodePatches.Inc()
		return r.watcher.nodes.patch(ctx, node.Name, nodePatch{
			ResourceVersion: node.ResourceVersion,
			Labels:          labelChanges(s.id, node.Labels, encodeState(s.id, s.hasTargetRef(), change.State)),
		})
	})
}

// recordCreateError records an error as an Event, for users who cannot read the controller's log.
func (r *reconciler) recordCreateError(s *session, err error) error {
	if err != nil {
		r.events.Eventf(s.daemon, nil, corev1.EventTypeWarning, "FailedCreate", "CreateDaemonSet", "%.900s", err.Error())
	}
	return err
}
