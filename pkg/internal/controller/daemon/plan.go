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
	// cachedNodes are the Node objects that Input.Nodes were made from, in the same order. A patch needs
	// their resource versions, which the planner's input does not have.
	cachedNodes []*cachedNode
	// adoptedInUse are the revisions that the adopted DaemonSet's pods run. That is the existing
	// DaemonSet that spec.targetRef names, if any.
	adoptedInUse sets.Set[string]
}

// observe collects the nodes, pods, pools and revisions for one plan.
func (r *reconciler) observe(ctx context.Context, d *daemonCache) (observed observation, err error) {
	pods := r.watcher.subscribe(d.daemon)
	var adoptedPods *podStore
	if d.usesAdoptedDaemonSet() {
		if adoptedPods, err = r.watcher.adoptedPods(ctx, client.ObjectKeyFromObject(d.daemon), d.adoptedDaemonSet); err != nil {
			return observed, err
		}
	}
	if observed.Nodes, observed.cachedNodes, err = r.watcher.nodes.snapshot(ctx, d.id, d.usesAdoptedDaemonSet()); err != nil {
		return observed, err
	}
	pods.setPodsOf(observed.Nodes)
	if d.usesAdoptedDaemonSet() {
		if observed.adoptedInUse, err = d.addAdoptedPods(ctx, adoptedPods, observed.Nodes); err != nil {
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
	var poolRollouts v1alpha1.PoolRolloutList
	if err := r.client.List(ctx, &poolRollouts, client.UnsafeDisableDeepCopy); err != nil {
		return observed, fmt.Errorf("list PoolRollouts: %w", err)
	}
	observed.PoolRollouts, observed.ListedPools = map[string]*v1alpha1.PoolRollout{}, d.listedPools()
	for i := range poolRollouts.Items {
		observed.PoolRollouts[poolRollouts.Items[i].Name] = &poolRollouts.Items[i]
	}
	for name, revision := range d.revisions {
		observed.Revisions[name] = revision.Revision
	}
	// A daemon that is being deleted returns its nodes to the adopted DaemonSet.
	observed.Daemon, observed.TargetRevisions, observed.AdoptedTemplateRevision, observed.UndoAdoption = d.daemon, d.targetRevisions, d.adoptedTemplateRevision, d.isDeleting()
	return observed, r.addOtherDaemonMoves(ctx, d.daemon, observed)
}

// planAndApply makes one plan and applies it. A plan is the next step of a daemon's rollouts: the DaemonSets that must
// exist, the node labels that decide which of them runs on each node, and the new status.
func (r *reconciler) planAndApply(ctx context.Context, d *daemonCache, observed observation) error {
	now := time.Now()
	plan := rollout.Plan(observed.Input, now)
	r.metrics.planSeconds.Observe(time.Since(now).Seconds())
	d.shareSummaryWithSequence(planSummary{moveStatuses: plan.MoveStatuses}, observed.cachedNodes)
	d.nextPlanAt = now.Add(minDelay + time.Duration(len(observed.Nodes))*planDelayPerNode)
	if plan.RequeueAfter > 0 {
		d.requeueAfter(plan.RequeueAfter)
	}

	// Once the daemon is being deleted, the garbage collector may be deleting its objects.
	if !d.isDeleting() {
		if err := d.ensureRevisionDaemonSets(ctx, plan.RevisionsToRun); err != nil {
			return r.recordCreateError(d, err)
		}
		// The DaemonPoolStatuses come before syncHistory, because a pool that has just become a listed pool takes its
		// revision history from what syncHistory rewrites.
		if err := r.writePoolStatuses(ctx, d, &plan); err != nil {
			return err
		}
		if err := errors.Join(d.pruneChildDaemonSets(ctx, &plan), d.syncHistory(ctx, &plan, observed.adoptedInUse)); err != nil {
			return err
		}
	}
	// A missing pre-pull DaemonSet only delays its own nodes, so the other nodes continue.
	var pullErr error
	if !controllerutil.ContainsFinalizer(d.daemon, metav1.FinalizerDeleteDependents) {
		pullErr = r.recordCreateError(d, d.ensurePullDaemonSets(ctx, plan.RevisionsToPull, r.pauseImage))
	}
	if err := r.writeStatus(ctx, d, plan.Status); err != nil {
		return err
	}
	if err := d.prunePoolStatuses(ctx, plan.ListedPools); err != nil {
		return err
	}
	// Storing the statuses of thousands of pools takes so long that the plan may be out of date. The next one is not.
	if len(plan.ListedPools) > 0 && time.Since(now) > stalePlanAge {
		d.requeueAfter(0)
		return pullErr
	}
	return errors.Join(pullErr, r.changeNodes(ctx, d, observed.cachedNodes, plan.Changes))
}

func (r *reconciler) changeNodes(ctx context.Context, d *daemonCache, cachedNodes []*cachedNode, changes []rollout.Change) error {
	if len(changes) > 0 {
		d.requeueAfter(0)
	}
	expiry := time.Now().Add(planTTL)
	return runInParallel(changes, func(change rollout.Change) error {
		if time.Now().After(expiry) || d.objectsOutdated.Load() {
			return nil
		}
		node := cachedNodes[change.Node]
		r.metrics.nodePatches.Inc()
		return r.watcher.nodes.patch(ctx, node.Name, nodePatch{
			ResourceVersion: node.ResourceVersion,
			Labels:          labelChanges(d.id, node.Labels, encodeState(d.id, d.usesAdoptedDaemonSet(), change.State)),
		})
	})
}

// recordCreateError records an error as an Event, for users who cannot read the controller's log.
func (r *reconciler) recordCreateError(d *daemonCache, err error) error {
	if err != nil {
		r.events.Eventf(d.daemon, nil, corev1.EventTypeWarning, "FailedCreate", "CreateDaemonSet", "%.900s", err.Error())
	}
	return err
}
