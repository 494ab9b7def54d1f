package poolrun

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/rollout"
)

// keptRuns is how many runs that have ended are kept, with their results.
const keptRuns = 10

// reconcile stores each decision before it acts on it. The pods and the nodes' labels follow from the stored NodeRuns.
func (r *reconciler) reconcile(ctx context.Context, now time.Time) (reconcile.Result, error) {
	o, err := r.observe(ctx, now)
	if errors.Is(err, errStaleCache) {
		return reconcile.Result{RequeueAfter: activePoll}, nil
	} else if err != nil {
		return reconcile.Result{}, err
	}
	plans := rollout.PlanRuns(o.RunsInput, now)
	for i, plan := range plans {
		for _, status := range plan.Changed {
			if err := r.store(ctx, o, o.Runs[i], status); err != nil {
				return reconcile.Result{}, err
			}
		}
	}
	var errs []error
	for i, plan := range plans {
		// If the run was stopped meanwhile, this write has a conflict, and no node starts.
		err := r.storeStatus(ctx, o.Runs[i].PoolRun, plan.Status)
		for j := 0; err == nil && j < len(plan.Starts); j++ {
			err = r.start(ctx, o, o.Runs[i], plan.Starts[j])
		}
		errs = append(errs, err)
	}
	if err := errors.Join(append(errs, r.syncPods(ctx, o), r.syncLabels(ctx, o), r.prune(ctx, o))...); err != nil {
		return reconcile.Result{}, err
	}
	poll, err := r.nextPoll(ctx, o)
	return reconcile.Result{RequeueAfter: poll}, err
}

// nextPoll returns 0 if only a change of a run can lead to more work.
func (r *reconciler) nextPoll(ctx context.Context, o *observation) (time.Duration, error) {
	var active int32
	for _, run := range o.Runs {
		active += run.Status.Active
	}
	switch {
	case active > 0:
		return activePoll + time.Duration(active)*pollPerNode, nil
	case len(o.pods) > 0 || slices.ContainsFunc(o.Runs, func(run rollout.Run) bool { return !run.HasEnded() }):
		return idlePoll, nil
	}
	// The cache may not have shown a node's label yet.
	var labeled corev1.NodeList
	if err := r.apiReader.List(ctx, &labeled, client.HasLabels{v1alpha1.ActivePoolRunLabel}); err != nil || len(labeled.Items) == 0 {
		return 0, err
	}
	return idlePoll, nil
}

func (r *reconciler) storeStatus(ctx context.Context, run *v1alpha1.PoolRun, status v1alpha1.PoolRunStatus) error {
	if equality.Semantic.DeepEqual(run.Status, status) {
		return nil
	}
	run.Status = status
	if err := r.client.Status().Update(ctx, run); err != nil {
		return fmt.Errorf("update PoolRun %s: %w", run.Name, err)
	}
	return nil
}

func (r *reconciler) store(ctx context.Context, o *observation, run rollout.Run, status v1alpha1.NodeRunStatus) (err error) {
	nodeRun := &v1alpha1.NodeRun{ObjectMeta: newMeta(run.PoolRun, "", run.NodeRunName(status.Node)), Status: status}
	if status.Phase.IsActive() {
		nodeRun.Labels[v1alpha1.ActivePoolRunLabel] = run.Name
	}
	if old := o.nodeRuns[nodeRun.Name]; old != nil {
		nodeRun.ResourceVersion = old.ResourceVersion
		err = r.client.Update(ctx, nodeRun)
	} else {
		err = r.client.Create(ctx, nodeRun)
	}
	if err != nil {
		return fmt.Errorf("store the progress of PoolRun %s on node %s: %w", run.Name, status.Node, err)
	}
	if status.Phase != run.Started[status.Node].Phase {
		log.FromContext(ctx).Info(string(status.Phase), "run", run.Name, "node", status.Node, "message", status.Message)
	}
	run.Started[status.Node] = status
	return nil
}

// start labels only the version of the node that the plan used, as the daemons' reconciler does. So a run and the update
// of a daemon cannot both begin there.
func (r *reconciler) start(ctx context.Context, o *observation, run rollout.Run, status v1alpha1.NodeRunStatus) (err error) {
	if status.UnreadyBefore, err = r.workloadsToIgnore(ctx, o, status.Node); err != nil {
		return err
	}
	if err := r.setLabel(ctx, o, status.Node, run.Name, client.MergeFromWithOptimisticLock{}); apierrors.IsConflict(err) {
		return nil
	} else if err != nil {
		return err
	}
	return r.store(ctx, o, run, status)
}

// workloadsToIgnore returns the node's workloads that are not ready, except those that a failed script has left so. They
// must be repaired before a retry or another run succeeds, because the site's next node then starts.
func (r *reconciler) workloadsToIgnore(ctx context.Context, o *observation, node string) ([]string, error) {
	unready, err := r.unreadyWorkloads(ctx, node)
	latest := o.latestNodeRun(node)
	if err != nil || latest == nil || latest.Status.Phase != v1alpha1.NodeRunFailed {
		return unready, err
	}
	var failed v1alpha1.NodeRun // The cache does not have its UnreadyBefore.
	if err := r.apiReader.Get(ctx, client.ObjectKeyFromObject(latest), &failed); err != nil {
		return nil, err
	}
	return lists.Filter(unready, func(name string) bool { return slices.Contains(failed.Status.UnreadyBefore, name) }), nil
}

// setLabel removes the label if run is empty.
func (r *reconciler) setLabel(ctx context.Context, o *observation, name, run string, options ...client.MergeFromOption) error {
	node := o.nodes[name].DeepCopy()
	if delete(node.Labels, v1alpha1.ActivePoolRunLabel); run != "" {
		metav1.SetMetaDataLabel(&node.ObjectMeta, v1alpha1.ActivePoolRunLabel, run)
	}
	if err := r.client.Patch(ctx, node, client.MergeFromWithOptions(o.nodes[name], options...)); err != nil {
		return fmt.Errorf("label node %s: %w", name, err)
	}
	o.nodes[name] = node
	return nil
}

func (r *reconciler) syncLabels(ctx context.Context, o *observation) error {
	wanted := map[string]string{}
	for _, run := range o.Runs {
		for name, status := range run.Started {
			if status.Phase.IsActive() {
				wanted[name] = run.Name
			}
		}
	}
	var errs []error
	for name, node := range o.nodes {
		if node.Labels[v1alpha1.ActivePoolRunLabel] != wanted[name] {
			errs = append(errs, client.IgnoreNotFound(r.setLabel(ctx, o, name, wanted[name])))
		}
	}
	return errors.Join(errs...)
}

func (r *reconciler) syncPods(ctx context.Context, o *observation) error {
	var errs []error
	unwanted := maps.Clone(o.pods)
	for _, run := range o.Runs {
		for _, status := range run.Started {
			if !needsPod(status) {
				continue
			}
			switch pod := o.pods[podName(run.PoolRun, status)]; {
			case pod == nil:
				errs = append(errs, r.client.Create(ctx, newPod(run.PoolRun, status, o.yurtNodeImage)))
			case pod.Status.Phase != corev1.PodFailed: // The kubelet does not restart a pod that it has rejected or shut down.
				delete(unwanted, pod.Name)
			}
		}
	}
	for _, pod := range unwanted {
		if pod.DeletionTimestamp == nil {
			errs = append(errs, client.IgnoreNotFound(r.client.Delete(ctx, pod)))
		}
	}
	return errors.Join(errs...)
}

// prune deletes the oldest runs that have ended. Kubernetes then deletes their NodeRuns and Secrets.
func (r *reconciler) prune(ctx context.Context, o *observation) error {
	ended := lists.Filter(o.Runs, rollout.Run.HasEnded)
	for _, run := range ended[:max(0, len(ended)-keptRuns)] {
		if err := r.client.Delete(ctx, run.PoolRun, client.Preconditions{ResourceVersion: &run.ResourceVersion}); client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("delete PoolRun %s: %w", run.Name, err)
		}
	}
	return nil
}
