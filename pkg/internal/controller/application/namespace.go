package application

import (
	"cmp"
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/image/launch"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// newNamespace returns a release's namespace. An admission policy reads its labels, and keeps its pods in the pool.
func newNamespace(k releaseKey) *corev1.Namespace {
	return &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{
		Name: launch.PoolNamespace(k.application, k.pool), Labels: map[string]string{v1alpha1.ApplicationLabel: k.application, v1alpha1.PoolLabel: k.pool},
	}}
}

// ensureNamespace fails if the namespace exists for another purpose, which may be another application and pool whose
// names give the same result.
func (i *installer) ensureNamespace(ctx context.Context, k releaseKey, site string) error {
	wanted, live := newNamespace(k), &corev1.Namespace{}
	// Its Services get this label when they are created. The Service controller follows later changes.
	wanted.Labels[nodeconfig.SiteLabel] = cmp.Or(site, nodeconfig.AllSites)
	if err := i.api.Get(ctx, client.ObjectKeyFromObject(wanted), live); client.IgnoreNotFound(err) != nil {
		return err
	} else if err != nil {
		return i.api.Create(ctx, wanted)
	}
	switch {
	case releaseKeyOf(live) != k:
		return fmt.Errorf("the namespace %s exists, and yurtadm did not create it for this application and pool; delete it, or give the application another name", live.Name)
	case live.DeletionTimestamp != nil:
		return fmt.Errorf("the namespace %s is being deleted, and will be created again once it is gone", live.Name)
	}
	return nil
}

// readOwnNamespace returns nil if the release has no namespace.
func (i *installer) readOwnNamespace(ctx context.Context, k releaseKey) (*corev1.Namespace, error) {
	live := &corev1.Namespace{}
	if err := i.api.Get(ctx, client.ObjectKeyFromObject(newNamespace(k)), live); err != nil || releaseKeyOf(live) != k {
		return nil, client.IgnoreNotFound(err)
	}
	return live, nil
}

// deleteNamespaceWithoutData keeps a namespace that has a PersistentVolumeClaim.
func (i *installer) deleteNamespaceWithoutData(ctx context.Context, k releaseKey) error {
	namespace, err := i.readOwnNamespace(ctx, k)
	if namespace == nil {
		return err
	}
	var claims corev1.PersistentVolumeClaimList
	if err := i.api.List(ctx, &claims, client.InNamespace(namespace.Name), client.Limit(1)); err != nil || len(claims.Items) > 0 {
		return err
	}
	return client.IgnoreNotFound(i.api.Delete(ctx, namespace, client.Preconditions{UID: &namespace.UID}))
}

// orphanClaims keeps the garbage collector from deleting a claim together with its owner, such as a database operator's
// custom resource. The claim of a pod's ephemeral volume still goes with that pod.
func (i *installer) orphanClaims(ctx context.Context, namespace string) error {
	var claims corev1.PersistentVolumeClaimList
	if err := i.api.List(ctx, &claims, client.InNamespace(namespace)); err != nil {
		return err
	}
	for _, claim := range claims.Items {
		orphan := claim.DeepCopy()
		orphan.OwnerReferences = lists.Filter(claim.OwnerReferences, func(owner metav1.OwnerReference) bool { return owner.Kind == "Pod" })
		if len(orphan.OwnerReferences) == len(claim.OwnerReferences) {
			continue
		}
		if err := client.IgnoreNotFound(i.api.Patch(ctx, orphan, client.MergeFrom(&claim))); err != nil {
			return err
		}
	}
	return nil
}
