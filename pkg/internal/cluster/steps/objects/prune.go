package objects

import (
	"context"
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/yurtadm/yurtadm/pkg/internal/await"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/retired"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/helm"
	"github.com/yurtadm/yurtadm/pkg/internal/kube"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

const (
	finalizerTimeout = 5 * time.Minute
	// maxOwnerDepth ends the search in a cycle of owner references.
	maxOwnerDepth = 8
)

// DeleteRetired deletes the retired objects, and then forgets the cluster-wide applications. It runs no Helm hook, which
// might delete data.
func DeleteRetired(ctx context.Context, s *session.Session, found *retired.Result) error {
	if err := orphanClaims(ctx, s.API, found.Objects); err != nil {
		return fmt.Errorf("keep the PersistentVolumeClaims: %w", err)
	}
	objects := slices.Clone(found.Objects)
	slices.Reverse(objects)
	// A custom resource's finalizer may need the operator that is deleted with it.
	isCustom := func(o retired.Object) bool { return retired.IsCustomResource(o.Unstructured) }
	for _, object := range lists.Filter(objects, isCustom) {
		if err := DeleteAndWait(ctx, s.API, object.Unstructured, object.ID().String()); err != nil {
			return err
		}
	}
	rest := slices.DeleteFunc(objects, isCustom)
	// A webhook whose pods are gone might reject the other deletions.
	isWebhook := func(o retired.Object) bool { return o.ID().Group == "admissionregistration.k8s.io" }
	others := lists.Filter(rest, func(o retired.Object) bool { return !isWebhook(o) && !o.IsNamespace() })
	for _, object := range slices.Concat(lists.Filter(rest, isWebhook), others, lists.Filter(rest, retired.Object.IsNamespace)) {
		if err := deleteObject(ctx, s.API, object.Unstructured); err != nil {
			return fmt.Errorf("delete %s: %w", object.ID(), err)
		}
	}
	for _, app := range found.Applications {
		if app.Namespace != "" {
			if err := helm.DeleteHistory(s.API, app.Namespace, app.Name); err != nil {
				return fmt.Errorf("delete the Helm release %s/%s: %w", app.Namespace, app.Name, err)
			}
		}
		if err := s.EditRecord(ctx, func(stored *state.Record) {
			stored.Launched = lists.Filter(stored.Launched, func(l state.Launched) bool { return l.Name != app.Name })
		}); err != nil {
			return err
		}
	}
	return nil
}

// deleteObject does not wait for pods, which may be on nodes that are offline.
func deleteObject(ctx context.Context, api client.Client, object client.Object) error {
	err := api.Delete(ctx, object, client.Preconditions{UID: new(object.GetUID())}, client.PropagationPolicy(metav1.DeletePropagationBackground))
	if kube.IsNotFoundOrNoMatch(err) {
		return nil
	}
	return err
}

// DeleteAndWait deletes an object, and waits for its finalizers. name is for messages.
func DeleteAndWait(ctx context.Context, api client.Client, object client.Object, name string) error {
	uid := object.GetUID()
	if err := deleteObject(ctx, api, object); err != nil {
		return fmt.Errorf("delete %s: %w", name, err)
	}
	return await.Until(ctx, "the deletion of "+name, finalizerTimeout, func(ctx context.Context) error {
		switch err := api.Get(ctx, client.ObjectKeyFromObject(object), object); {
		case kube.IsNotFoundOrNoMatch(err) || err == nil && object.GetUID() != uid:
			return nil
		case err != nil:
			return err
		}
		return fmt.Errorf("it has the finalizers %v; check the controller that removes them, and run the command again", object.GetFinalizers())
	})
}

// orphanClaims keeps the garbage collector from deleting a claim together with its owner, or with its owner's owner. The
// claim of a pod's ephemeral volume still goes with that pod.
func orphanClaims(ctx context.Context, api *kube.Client, deleted []retired.Object) error {
	if len(deleted) == 0 {
		return nil
	}
	var claims corev1.PersistentVolumeClaimList
	if err := api.List(ctx, &claims); err != nil {
		return err
	}
	uids := sets.New(lists.Map(deleted, retired.Object.GetUID)...)
	for _, claim := range claims.Items {
		orphan := claim.DeepCopy()
		orphan.OwnerReferences = nil
		for _, owner := range claim.OwnerReferences {
			isDeleted, err := isDeletedWith(ctx, api, uids, claim.Namespace, owner, maxOwnerDepth)
			if err == nil && isDeleted && owner.Kind == "StatefulSet" {
				err = retainClaimsOf(ctx, api, claim.Namespace, owner.Name)
			}
			if err != nil {
				return err
			}
			if !isDeleted || owner.Kind == "Pod" {
				orphan.OwnerReferences = append(orphan.OwnerReferences, owner)
			}
		}
		if len(orphan.OwnerReferences) < len(claim.OwnerReferences) {
			if err := client.IgnoreNotFound(api.Patch(ctx, orphan, client.MergeFrom(&claim))); err != nil {
				return err
			}
		}
	}
	return nil
}

// retainClaimsOf stops the StatefulSet controller from adding its owner references again.
func retainClaimsOf(ctx context.Context, api client.Client, namespace, name string) error {
	set := &appsv1.StatefulSet{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}}
	return client.IgnoreNotFound(api.Patch(ctx, set, client.RawPatch(types.MergePatchType, []byte(`{"spec":{"persistentVolumeClaimRetentionPolicy":{"whenDeleted":"Retain"}}}`))))
}

func isDeletedWith(ctx context.Context, api client.Reader, deleted sets.Set[types.UID], namespace string, owner metav1.OwnerReference, depth int) (bool, error) {
	if deleted.Has(owner.UID) || depth == 0 {
		return deleted.Has(owner.UID), nil
	}
	live := &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: owner.APIVersion, Kind: owner.Kind}}
	if err := api.Get(ctx, client.ObjectKey{Namespace: namespace, Name: owner.Name}, live); kube.IsNotFoundOrNoMatch(err) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	for _, next := range live.OwnerReferences {
		if isDeleted, err := isDeletedWith(ctx, api, deleted, namespace, next, depth-1); err != nil || isDeleted {
			return isDeleted, err
		}
	}
	return false, nil
}
