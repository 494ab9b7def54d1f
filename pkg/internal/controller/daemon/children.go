package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/kube"
	"github.com/yurtadm/yurtadm/pkg/internal/rollout"
)

// childName names a child: a DaemonSet or ControllerRevision that the daemon owns. It truncates the daemon's name, to
// leave space for the suffix that Kubernetes adds to pod names.
func (objs *daemonObjects) childName(suffix string) string {
	return strings.TrimRight(fmt.Sprintf("%.40s", objs.daemon.Name), ".-") + "-" + suffix
}

func (objs *daemonObjects) childMeta(suffix string, labels map[string]string) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Namespace: objs.daemon.Namespace, Name: objs.childName(suffix), Labels: labels,
		OwnerReferences: []metav1.OwnerReference{objs.ownerReference()},
	}
}

// newChild returns a DaemonSet that runs a template on the nodes that have a label.
func (objs *daemonObjects) newChild(suffix string, ownLabels labels.Set, template corev1.PodTemplateSpec, nodeSelector labels.Set) *appsv1.DaemonSet {
	template.Labels = labels.Merge(template.Labels, ownLabels)
	template.Spec.NodeSelector = labels.Merge(template.Spec.NodeSelector, nodeSelector)
	return &appsv1.DaemonSet{
		ObjectMeta: objs.childMeta(suffix, labels.Merge(ownLabels, nil)),
		Spec: appsv1.DaemonSetSpec{
			Selector:             &metav1.LabelSelector{MatchLabels: ownLabels},
			Template:             template,
			UpdateStrategy:       appsv1.DaemonSetUpdateStrategy{Type: appsv1.OnDeleteDaemonSetStrategyType},
			RevisionHistoryLimit: new(int32),
		},
	}
}

// newRevisionDaemonSet returns the DaemonSet that runs a revision.
func (objs *daemonObjects) newRevisionDaemonSet(name string, template *corev1.PodTemplateSpec) *appsv1.DaemonSet {
	ownLabels := labels.Set{v1alpha1.DaemonLabel: objs.id, v1alpha1.RevisionLabel: name}
	return objs.newChild(name, ownLabels, *template.DeepCopy(), labels.Set{nodeLabel(objs.id, name): ""})
}

// newPullDaemonSet returns a DaemonSet that pre-pulls a revision's images.
//
// Its name is generated, because an earlier one may have left a terminating pod on a node that went offline. When a
// node changes, Kubernetes matches its pods to DaemonSets by name, so it would not create the new pod there.
func (objs *daemonObjects) newPullDaemonSet(r *revision, pauseImage string) *appsv1.DaemonSet {
	template := corev1.PodTemplateSpec{Spec: kube.PullSpec(&r.template.Spec, r.Images, pauseImage)}
	ownLabels := labels.Set{v1alpha1.DaemonLabel: objs.id, v1alpha1.PullLabel: r.Name}
	child := objs.newChild(r.Name+"-pull-", ownLabels, template, labels.Set{nodeLabel(objs.id, pullLabelSuffix): r.Name})
	child.GenerateName, child.Name = child.Name, ""
	return child
}

// ensureRevisionDaemonSets creates the DaemonSets that a plan needs. They must exist before any node
// is labelled for them.
func (objs *daemonObjects) ensureRevisionDaemonSets(ctx context.Context, revisions sets.Set[string]) error {
	for name := range revisions {
		child, revision := objs.childDaemonSets[objs.childName(name)], objs.revisions[name]
		switch {
		case child != nil && child.DeletionTimestamp != nil:
			return fmt.Errorf("DaemonSet %s is being deleted, and will be created again once it is gone", child.Name)
		case child == nil && revision != nil:
			if err := objs.create(ctx, objs.newRevisionDaemonSet(name, revision.template)); err != nil {
				return err
			}
		}
	}
	return nil
}

func (objs *daemonObjects) ensurePullDaemonSets(ctx context.Context, revisions sets.Set[string], pauseImage string) error {
	missing := revisions.Clone()
	for _, child := range objs.childDaemonSets {
		missing.Delete(child.Labels[v1alpha1.PullLabel])
	}
	var errs []error
	for name := range missing {
		if revision := objs.revisions[name]; revision != nil {
			errs = append(errs, objs.create(ctx, objs.newPullDaemonSet(revision, pauseImage)))
		}
	}
	return errors.Join(errs...)
}

func (objs *daemonObjects) create(ctx context.Context, child *appsv1.DaemonSet) error {
	if err := objs.client.Create(ctx, child); err != nil {
		return fmt.Errorf("create DaemonSet %s: %w", cmp.Or(child.Name, child.GenerateName), err)
	}
	objs.childDaemonSets[child.Name] = child
	return nil
}

// pruneChildDaemonSets deletes the DaemonSets that a plan does not need. None of them runs a pod of the daemon.
func (objs *daemonObjects) pruneChildDaemonSets(ctx context.Context, plan *rollout.Result) error {
	for name, child := range objs.childDaemonSets {
		if plan.RevisionsToRun.Has(child.Labels[v1alpha1.RevisionLabel]) || plan.RevisionsToPull.Has(child.Labels[v1alpha1.PullLabel]) {
			continue
		}
		if err := objs.remove(ctx, child); err != nil {
			return err
		}
		delete(objs.childDaemonSets, name)
	}
	return nil
}

// revertChildDaemonSetDrift reverts changes by others to the child DaemonSets, so that a revision always has the
// same template.
func (objs *daemonObjects) revertChildDaemonSetDrift(ctx context.Context) error {
	for _, child := range objs.childDaemonSets {
		revision := objs.revisions[child.Labels[v1alpha1.RevisionLabel]]
		if revision == nil || child.Generation <= 1 {
			continue
		}
		wanted := objs.newRevisionDaemonSet(revision.Name, revision.template).Spec
		if child.Spec.UpdateStrategy.Type == wanted.UpdateStrategy.Type && equality.Semantic.DeepEqual(canonicalize(&child.Spec.Template), &wanted.Template) {
			continue
		}
		if err := objs.edit(ctx, child, func() { child.Spec = wanted }); err != nil {
			return fmt.Errorf("restore DaemonSet %s: %w", child.Name, err)
		}
	}
	return nil
}
