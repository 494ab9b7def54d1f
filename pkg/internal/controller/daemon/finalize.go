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

// releasePollInterval is how often to check whether Kubernetes has observed a DaemonSet that is being
// released.
const releasePollInterval = 250 * time.Millisecond

// finalize performs the next step of a daemon's deletion.
func (r *reconciler) finalize(ctx context.Context, s *session) error {
	if !controllerutil.ContainsFinalizer(s.daemon, finalizer) {
		return nil
	}
	// In an orphaning delete, the garbage collector may already have finished and removed its finalizer.
	if !controllerutil.ContainsFinalizer(s.daemon, metav1.FinalizerOrphanDependents) && len(s.orphans()) == 0 {
		if done, err := r.cleanUp(ctx, s); err != nil || !done {
			return err
		}
	}
	return client.IgnoreNotFound(s.edit(ctx, s.daemon, func() { controllerutil.RemoveFinalizer(s.daemon, finalizer) }))
}

// cleanUp reverts the daemon's changes to nodes and to an adopted DaemonSet, and reports whether it is done.
func (r *reconciler) cleanUp(ctx context.Context, s *session) (bool, error) {
	var adoptedBy string
	var adopted bool
	if s.adoptedSet != nil {
		adoptedBy, adopted = s.adoptedSet.Annotations[adoptedByAnnotation]
	}
	if adoptedBy == s.id {
		if done, err := r.returnNodesToAdopted(ctx, s); err != nil || !done {
			return false, err
		}
	}
	if err := r.unlabelNodes(ctx, s); err != nil {
		return false, err
	}
	if !adopted || (adoptedBy != s.id && adoptedBy != "") {
		return true, nil
	}
	s.requeueAfter(releasePollInterval)
	done, err := s.releaseDaemonSet(ctx)
	if err != nil {
		return false, fmt.Errorf("release DaemonSet %s: %w", s.adoptedSet.Name, err)
	}
	return done, nil
}

// returnNodesToAdopted moves nodes back to the adopted DaemonSet, and reports whether all have moved.
func (r *reconciler) returnNodesToAdopted(ctx context.Context, s *session) (done bool, err error) {
	if s.base, err = s.resolveRevision(ctx, s.withoutPolicyAffinity(&s.adoptedSet.Spec.Template)); err != nil {
		return false, err
	}
	observed, err := r.observe(ctx, s)
	if err != nil {
		return false, err
	}
	isNotAdopted := func(daemonSet string) bool { return daemonSet != rollout.AdoptedDaemonSet }
	if !slices.ContainsFunc(observed.Nodes, func(node rollout.Node) bool {
		return node.State.Move.Stage == rollout.Settling || slices.ContainsFunc(node.State.DaemonSets, isNotAdopted) ||
			slices.ContainsFunc(node.Pods, func(pod rollout.Pod) bool { return isNotAdopted(pod.DaemonSet) })
	}) {
		return true, nil
	}
	return false, r.planAndApply(ctx, s, observed)
}

func (r *reconciler) unlabelNodes(ctx context.Context, s *session) error {
	_, views, err := r.watcher.nodes.snapshot(ctx, s.id, s.hasTargetRef())
	if err != nil {
		return err
	}
	labelled := slices.DeleteFunc(views, func(node *nodeView) bool { return !node.hasStateOf(s.id) })
	return runInParallel(labelled, func(node *nodeView) error {
		return r.watcher.nodes.patch(ctx, node.Name, nodePatch{
			Labels:      labelChanges(s.id, node.Labels, nil),
			Annotations: map[string]*string{v1alpha1.RequestAnnotationPrefix + s.id: nil},
		})
	})
}
