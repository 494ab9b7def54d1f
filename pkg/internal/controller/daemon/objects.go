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

// daemonObjects is a UnitedDaemonSet and its related objects. It is read from the API server, not from a
// cache, and is updated with the controller's own writes. Every plan reuses it until one of those
// objects changes or a step fails.
type daemonObjects struct {
	client    client.Client
	apiReader client.Reader

	daemon *v1alpha1.UnitedDaemonSet
	// id stands for the daemon's namespace and name in labels.
	id string
	// adoptedDaemonSet is the existing DaemonSet that spec.targetRef names, or nil if there is none.
	adoptedDaemonSet *appsv1.DaemonSet
	// childDaemonSets are the DaemonSets that the controller created, by name. revisions are by revision name.
	childDaemonSets map[string]*appsv1.DaemonSet
	revisions       map[string]*revision
	// poolStatuses are those of the listed pools, by subset name.
	poolStatuses map[string]*poolStatus

	// prepare sets these. invalidReason is why the daemon cannot be planned.
	invalidReason string
	// adoptedTemplateRevision is the revision of the adopted DaemonSet's own template.
	adoptedTemplateRevision string
	// targetRevisions are by subset name.
	targetRevisions map[string]rollout.Target
	// revisionsByAdoptedHash maps each controller-revision-hash of the adopted DaemonSet to a revision.
	revisionsByAdoptedHash map[string]string

	// retryAt, if set, is when to retry a request that the API server may have rejected only temporarily.
	retryAt time.Time
	// historySyncedFor lists the revisions that were in use, and the targets, when the history was last synced.
	historySyncedFor string
}

// loadDaemonObjects returns nil if the daemon does not exist.
func loadDaemonObjects(ctx context.Context, c client.Client, apiReader client.Reader, name types.NamespacedName) (*daemonObjects, error) {
	daemon := &v1alpha1.UnitedDaemonSet{}
	if err := apiReader.Get(ctx, name, daemon); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	objs := &daemonObjects{
		client: c, apiReader: apiReader, daemon: daemon, id: daemon.ID(),
		childDaemonSets: map[string]*appsv1.DaemonSet{}, revisions: map[string]*revision{}, revisionsByAdoptedHash: map[string]string{},
	}

	var children appsv1.DaemonSetList
	if err := apiReader.List(ctx, &children, client.InNamespace(name.Namespace), client.MatchingLabels{v1alpha1.DaemonLabel: objs.id}); err != nil {
		return nil, fmt.Errorf("list DaemonSets: %w", err)
	}
	for i := range children.Items {
		if child := &children.Items[i]; objs.mayOwn(child) {
			objs.childDaemonSets[child.Name] = child
		}
	}

	var history appsv1.ControllerRevisionList
	if err := apiReader.List(ctx, &history, client.InNamespace(name.Namespace), client.MatchingLabelsSelector{Selector: daemon.HistorySelector()}); err != nil {
		return nil, fmt.Errorf("list ControllerRevisions: %w", err)
	}
	for i := range history.Items {
		stored := &history.Items[i]
		// An unreadable ControllerRevision is not changed, and its name is not reused.
		if template, err := v1alpha1.RevisionTemplate(stored); err == nil && objs.mayOwn(stored) {
			if err := objs.addRevision(stored.Labels[v1alpha1.RevisionLabel], canonicalize(template), stored); err != nil {
				return nil, err
			}
		}
	}

	if err := objs.loadPoolStatuses(ctx); err != nil {
		return nil, err
	}

	if ref := daemon.Spec.TargetRef; ref != nil {
		adopted := &appsv1.DaemonSet{}
		if err := apiReader.Get(ctx, client.ObjectKey{Namespace: name.Namespace, Name: ref.Name}, adopted); err == nil {
			objs.adoptedDaemonSet = adopted
		} else if client.IgnoreNotFound(err) != nil {
			return nil, fmt.Errorf("read DaemonSet %s: %w", ref.Name, err)
		}
	}
	return objs, nil
}

// mayOwn reports whether an object belongs to the daemon, to no owner, or to an earlier daemon with this name.
func (objs *daemonObjects) mayOwn(object client.Object) bool {
	owner := metav1.GetControllerOfNoCopy(object)
	return owner == nil || (owner.Kind == daemonKind && owner.Name == objs.daemon.Name)
}

func (objs *daemonObjects) ownerReference() metav1.OwnerReference {
	return *metav1.NewControllerRef(objs.daemon, v1alpha1.GroupVersion.WithKind(daemonKind))
}

// unownedChildren returns the child DaemonSets and stored revisions that the daemon does not own.
func (objs *daemonObjects) unownedChildren() []client.Object {
	var objects []client.Object
	for _, child := range objs.childDaemonSets {
		objects = append(objects, child)
	}
	for _, revision := range objs.revisions {
		if revision.stored != nil {
			objects = append(objects, revision.stored)
		}
	}
	return slices.DeleteFunc(objects, func(object client.Object) bool { return metav1.IsControlledBy(object, objs.daemon) })
}

func (objs *daemonObjects) adoptOrphans(ctx context.Context) error {
	for _, orphan := range objs.unownedChildren() {
		if err := objs.edit(ctx, orphan, func() {
			others := slices.DeleteFunc(orphan.GetOwnerReferences(), func(owner metav1.OwnerReference) bool { return owner.Kind == daemonKind })
			orphan.SetOwnerReferences(append(others, objs.ownerReference()))
		}); err != nil {
			return fmt.Errorf("adopt %s: %w", orphan.GetName(), err)
		}
	}
	return nil
}

// edit applies change to an object and patches it. It fails if the object was modified since it was read.
func (objs *daemonObjects) edit(ctx context.Context, object client.Object, change func(), options ...client.PatchOption) error {
	before := object.DeepCopyObject().(client.Object)
	change()
	return objs.client.Patch(ctx, object, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{}), options...)
}

func (objs *daemonObjects) remove(ctx context.Context, object client.Object) error {
	if err := objs.client.Delete(ctx, object, client.Preconditions{UID: new(object.GetUID())}); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("delete %s: %w", object.GetName(), err)
	}
	return nil
}

func (objs *daemonObjects) isDeleting() bool { return objs.daemon.DeletionTimestamp != nil }

func (objs *daemonObjects) usesAdoptedDaemonSet() bool { return objs.daemon.Spec.TargetRef != nil }

// prepare does the work that depends only on these objects, and not on nodes or pods.
func (objs *daemonObjects) prepare(ctx context.Context) (err error) {
	if !controllerutil.ContainsFinalizer(objs.daemon, finalizer) {
		if err := objs.edit(ctx, objs.daemon, func() { controllerutil.AddFinalizer(objs.daemon, finalizer) }); err != nil {
			return fmt.Errorf("add the finalizer: %w", err)
		}
	}
	if err := objs.adoptOrphans(ctx); err != nil {
		return err
	}
	if err := objs.revertChildDaemonSetDrift(ctx); err != nil {
		return err
	}
	base := objs.daemon.Spec.Template
	if objs.usesAdoptedDaemonSet() {
		if err := objs.adoptDaemonSet(ctx); err != nil {
			return err
		}
		base = objs.withoutInjectedNodeAffinity(&objs.adoptedDaemonSet.Spec.Template)
		if objs.adoptedTemplateRevision, err = objs.resolveRevision(ctx, base); err != nil {
			return err
		}
	}
	return objs.resolveTargetRevisions(ctx, base)
}
