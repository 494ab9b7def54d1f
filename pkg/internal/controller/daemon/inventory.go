package daemon

import (
	"context"
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/rollout"
)

const daemonKind = "UnitedDaemonSet"

// inventory is a UnitedDaemonSet and the few objects that go with it. It is read from the API
// server, not from a cache, takes in the controller's own writes, and serves every plan until one
// of those objects changes or a step fails.
type inventory struct {
	client client.Client
	live   client.Reader

	daemon *v1alpha1.UnitedDaemonSet
	id     string
	// origin is the DaemonSet that targetRef names, if it exists.
	origin *appsv1.DaemonSet
	// children are by their name, and revisions by the revision's.
	children  map[string]*appsv1.DaemonSet
	revisions map[string]*revision

	// prepare sets these. halted is why nothing can be planned.
	halted  string
	base    string
	targets map[string]rollout.Target
	// originRevisions gives the revision for each of the origin's own hashes.
	originRevisions map[string]string

	// expires, if set, is when to try again what the API server has refused for now.
	expires time.Time
	// historyFor names the revisions that were in use when the history was last brought up to date.
	historyFor string
}

// load returns nil if the daemon does not exist.
func load(ctx context.Context, c client.Client, live client.Reader, name types.NamespacedName) (*inventory, error) {
	daemon := &v1alpha1.UnitedDaemonSet{}
	if err := live.Get(ctx, name, daemon); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	inv := &inventory{
		client: c, live: live, daemon: daemon, id: daemon.ID(),
		children: map[string]*appsv1.DaemonSet{}, revisions: map[string]*revision{}, originRevisions: map[string]string{},
	}

	var children appsv1.DaemonSetList
	if err := live.List(ctx, &children, client.InNamespace(name.Namespace), client.MatchingLabels{v1alpha1.DaemonLabel: inv.id}); err != nil {
		return nil, fmt.Errorf("list DaemonSets: %w", err)
	}
	for i := range children.Items {
		if child := &children.Items[i]; inv.mayOwn(child) {
			inv.children[child.Name] = child
		}
	}

	var history appsv1.ControllerRevisionList
	if err := live.List(ctx, &history, client.InNamespace(name.Namespace), client.MatchingLabelsSelector{Selector: daemon.HistorySelector()}); err != nil {
		return nil, fmt.Errorf("list ControllerRevisions: %w", err)
	}
	for i := range history.Items {
		stored := &history.Items[i]
		// One that cannot be read is left alone, and its name counts as taken.
		if template, err := v1alpha1.RevisionTemplate(stored); err == nil && inv.mayOwn(stored) {
			if err := inv.remember(stored.Labels[v1alpha1.RevisionLabel], canonical(template), stored); err != nil {
				return nil, err
			}
		}
	}

	if ref := daemon.Spec.TargetRef; ref != nil {
		origin := &appsv1.DaemonSet{}
		if err := live.Get(ctx, client.ObjectKey{Namespace: name.Namespace, Name: ref.Name}, origin); err == nil {
			inv.origin = origin
		} else if client.IgnoreNotFound(err) != nil {
			return nil, fmt.Errorf("read DaemonSet %s: %w", ref.Name, err)
		}
	}
	return inv, nil
}

// mayOwn reports whether an object is the daemon's, an orphan, or left by an earlier daemon of this name.
func (inv *inventory) mayOwn(object client.Object) bool {
	owner := metav1.GetControllerOfNoCopy(object)
	return owner == nil || (owner.Kind == daemonKind && owner.Name == inv.daemon.Name)
}

func (inv *inventory) ownerReference() metav1.OwnerReference {
	return *metav1.NewControllerRef(inv.daemon, v1alpha1.GroupVersion.WithKind(daemonKind))
}

// orphans returns the children and stored revisions that the daemon does not own.
func (inv *inventory) orphans() []client.Object {
	var objects []client.Object
	for _, child := range inv.children {
		objects = append(objects, child)
	}
	for _, revision := range inv.revisions {
		if revision.stored != nil {
			objects = append(objects, revision.stored)
		}
	}
	return slices.DeleteFunc(objects, func(object client.Object) bool { return metav1.IsControlledBy(object, inv.daemon) })
}

func (inv *inventory) adoptOrphans(ctx context.Context) error {
	for _, orphan := range inv.orphans() {
		if err := inv.edit(ctx, orphan, func() {
			others := slices.DeleteFunc(orphan.GetOwnerReferences(), func(owner metav1.OwnerReference) bool { return owner.Kind == daemonKind })
			orphan.SetOwnerReferences(append(others, inv.ownerReference()))
		}); err != nil {
			return fmt.Errorf("adopt %s: %w", orphan.GetName(), err)
		}
	}
	return nil
}

// edit stores what change does to an object, unless someone else has written it since it was read.
func (inv *inventory) edit(ctx context.Context, object client.Object, change func(), options ...client.PatchOption) error {
	before := object.DeepCopyObject().(client.Object)
	change()
	return inv.client.Patch(ctx, object, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{}), options...)
}

func (inv *inventory) remove(ctx context.Context, object client.Object) error {
	if err := inv.client.Delete(ctx, object, client.Preconditions{UID: new(object.GetUID())}); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("delete %s: %w", object.GetName(), err)
	}
	return nil
}

func (inv *inventory) deleting() bool { return inv.daemon.DeletionTimestamp != nil }

func (inv *inventory) adopts() bool { return inv.daemon.Spec.TargetRef != nil }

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
