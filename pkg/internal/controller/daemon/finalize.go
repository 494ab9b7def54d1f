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

// finalizer holds a deleted daemon until its labels are off the nodes.
const finalizer = "apps.yurtadm.io/node-labels"

// releasePoll is how often to look whether Kubernetes has seen a DaemonSet that is being released.
const releasePoll = 250 * time.Millisecond

// finalize takes a deleted daemon one step towards being gone.
func (r *reconciler) finalize(ctx context.Context, s *session) error {
	if !controllerutil.ContainsFinalizer(s.daemon, finalizer) {
		return nil
	}
	// The garbage collector may have done its part of an orphaning delete, and removed its finalizer, already.
	if !controllerutil.ContainsFinalizer(s.daemon, metav1.FinalizerOrphanDependents) && len(s.orphans()) == 0 {
		if done, err := r.withdraw(ctx, s); err != nil || !done {
			return err
		}
	}
	return client.IgnoreNotFound(s.edit(ctx, s.daemon, func() { controllerutil.RemoveFinalizer(s.daemon, finalizer) }))
}

// withdraw undoes what the daemon has done to nodes and to an adopted DaemonSet, and reports whether it is done.
func (r *reconciler) withdraw(ctx context.Context, s *session) (bool, error) {
	var holder string
	var adopted bool
	if s.origin != nil {
		holder, adopted = s.origin.Annotations[adoptedByAnnotation]
	}
	if holder == s.id {
		if done, err := r.handBack(ctx, s); err != nil || !done {
			return false, err
		}
	}
	if err := r.unlabelNodes(ctx, s); err != nil {
		return false, err
	}
	if !adopted || (holder != s.id && holder != "") {
		return true, nil
	}
	s.wakeAfter(releasePoll)
	done, err := s.releaseOrigin(ctx)
	if err != nil {
		return false, fmt.Errorf("release DaemonSet %s: %w", s.origin.Name, err)
	}
	return done, nil
}

// handBack moves nodes back to the adopted DaemonSet, and reports whether all are there.
func (r *reconciler) handBack(ctx context.Context, s *session) (done bool, err error) {
	if s.base, err = s.resolve(ctx, s.unrestrained(&s.origin.Spec.Template)); err != nil {
		return false, err
	}
	seen, err := r.observe(ctx, s)
	if err != nil {
		return false, err
	}
	elsewhere := func(place string) bool { return place != rollout.Origin }
	if !slices.ContainsFunc(seen.Nodes, func(node rollout.Node) bool {
		return node.State.Move.Stage == rollout.Settling || slices.ContainsFunc(node.State.Holds, elsewhere) ||
			slices.ContainsFunc(node.Pods, func(pod rollout.Pod) bool { return elsewhere(pod.Place) })
	}) {
		return true, nil
	}
	return false, r.step(ctx, s, seen)
}

func (r *reconciler) unlabelNodes(ctx context.Context, s *session) error {
	_, views, err := r.watcher.nodes.snapshot(ctx, s.id, s.adopts())
	if err != nil {
		return err
	}
	labelled := slices.DeleteFunc(views, func(node *nodeView) bool { return !node.concerns(s.id) })
	return inParallel(labelled, func(node *nodeView) error {
		return r.watcher.nodes.patch(ctx, node.Name, nodePatch{
			Labels:      labelChanges(s.id, node.Labels, nil),
			Annotations: map[string]*string{v1alpha1.RequestAnnotationPrefix + s.id: nil},
		})
	})
}
