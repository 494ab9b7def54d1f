package daemon

import (
	"context"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/rollout"
)

// finalizer keeps a deleted daemon until its labels are removed from the nodes.
const finalizer = "apps.yurtadm.io/node-labels"

// undoAdoptionPollInterval is how often to check whether Kubernetes has observed the restored spec of an adopted
// DaemonSet.
const undoAdoptionPollInterval = 250 * time.Millisecond

// finalize performs the next step of a daemon's deletion.
func (r *reconciler) finalize(ctx context.Context, d *daemonCache) error {
	if !controllerutil.ContainsFinalizer(d.daemon, finalizer) {
		return nil
	}
	// In an orphaning delete, the garbage collector may already have finished and removed its finalizer.
	if !controllerutil.ContainsFinalizer(d.daemon, metav1.FinalizerOrphanDependents) && len(d.unownedChildren()) == 0 {
		if done, err := r.cleanUp(ctx, d); err != nil || !done {
			return err
		}
	}
	return client.IgnoreNotFound(d.edit(ctx, d.daemon, func() { controllerutil.RemoveFinalizer(d.daemon, finalizer) }))
}

// cleanUp reverts the daemon's changes to nodes and to an adopted DaemonSet, and reports whether it is done.
func (r *reconciler) cleanUp(ctx context.Context, d *daemonCache) (bool, error) {
	var adoptedBy string
	var adopted bool
	if d.adoptedDaemonSet != nil {
		adoptedBy, adopted = d.adoptedDaemonSet.Annotations[adoptedByAnnotation]
	}
	if adoptedBy == d.id {
		if done, err := r.returnNodesToAdopted(ctx, d); err != nil || !done {
			return false, err
		}
	}
	if err := r.unlabelNodes(ctx, d); err != nil {
		return false, err
	}
	// An empty annotation means that an earlier call has begun to undo the adoption.
	if !adopted || (adoptedBy != d.id && adoptedBy != "") {
		return true, nil
	}
	d.requeueAfter(undoAdoptionPollInterval)
	done, err := d.undoAdoption(ctx)
	if err != nil {
		return false, fmt.Errorf("undo the adoption of DaemonSet %s: %w", d.adoptedDaemonSet.Name, err)
	}
	return done, nil
}

// returnNodesToAdopted moves nodes back to the adopted DaemonSet, and reports whether all have moved.
func (r *reconciler) returnNodesToAdopted(ctx context.Context, d *daemonCache) (done bool, err error) {
	if d.adoptedTemplateRevision, err = d.resolveRevision(ctx, d.withoutInjectedNodeAffinity(&d.adoptedDaemonSet.Spec.Template)); err != nil {
		return false, err
	}
	observed, err := r.observe(ctx, d)
	if err != nil {
		return false, err
	}
	isNotAdopted := func(daemonSet string) bool { return daemonSet != rollout.AdoptedDaemonSet }
	// A Settling node has no old pod, but is still waiting in case one is being created.
	if !slices.ContainsFunc(observed.Nodes, func(node rollout.Node) bool {
		return node.State.Move.Stage == rollout.Settling || slices.ContainsFunc(node.State.DaemonSets, isNotAdopted) ||
			slices.ContainsFunc(node.Pods, func(pod rollout.Pod) bool { return isNotAdopted(pod.DaemonSet) })
	}) {
		return true, nil
	}
	return false, r.planAndApply(ctx, d, observed)
}

func (r *reconciler) unlabelNodes(ctx context.Context, d *daemonCache) error {
	_, cachedNodes, err := r.watcher.nodes.snapshot(ctx, d.id, d.usesAdoptedDaemonSet())
	if err != nil {
		return err
	}
	labelled := slices.DeleteFunc(cachedNodes, func(node *cachedNode) bool { return !node.hasStateOf(d.id) })
	return runInParallel(labelled, func(node *cachedNode) error {
		return r.watcher.nodes.patch(ctx, node.Name, nodePatch{
			Labels:      labelChanges(d.id, node.Labels, nil),
			Annotations: map[string]*string{v1alpha1.RequestAnnotationPrefix + d.id: nil},
		})
	})
}
