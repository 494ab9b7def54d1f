package objects

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/render"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/localvolume"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
)

// The API server still honours this annotation.
const betaDefaultClassAnnotation = "storageclass.beta.kubernetes.io/is-default-class"

// classChange is what the StorageClass local needs.
type classChange int

const (
	keepClass classChange = iota
	createDefaultClass
	createNonDefaultClass
	unsetDefaultClass
	deleteClass
)

func (c classChange) String() string {
	return map[classChange]string{
		createDefaultClass:    "create StorageClass local as the default",
		createNonDefaultClass: "create StorageClass local, and keep the cluster's default class",
		unsetDefaultClass:     "unset StorageClass local as the default, because the cluster has another default class",
		deleteClass:           "delete StorageClass local, and keep its volumes",
	}[c]
}

func isDefaultClass(class *storagev1.StorageClass) bool {
	return class.Annotations[render.DefaultClassAnnotation] == "true" || class.Annotations[betaDefaultClassAnnotation] == "true"
}

// decideLocalStorageClass never changes a user's own class, and never makes an existing class the default again.
func decideLocalStorageClass(classes []storagev1.StorageClass, enabled bool) (classChange, *storagev1.StorageClass) {
	local := lists.Find(classes, func(c *storagev1.StorageClass) bool { return c.Name == localvolume.Class })
	hasOtherDefault := lists.Find(classes, func(c *storagev1.StorageClass) bool { return c.Name != localvolume.Class && isDefaultClass(c) }) != nil
	switch {
	case local == nil && enabled && hasOtherDefault:
		return createNonDefaultClass, nil
	case local == nil && enabled:
		return createDefaultClass, nil
	case local == nil || local.Labels[render.LocalStorageClassLabel] == "":
		return keepClass, local
	case !enabled:
		return deleteClass, local
	case hasOtherDefault && isDefaultClass(local):
		return unsetDefaultClass, local
	}
	return keepClass, local
}

func (b Builder) findClassChange(ctx context.Context) (classChange, *storagev1.StorageClass, error) {
	var classes storagev1.StorageClassList
	err := b.Session.API.List(ctx, &classes)
	change, local := decideLocalStorageClass(classes.Items, render.HasLocalStorage(b.Desired))
	return change, local, err
}

// SetLocalStorageClass creates, changes or deletes the StorageClass local. It runs before the applications, which may wait
// for a volume, and again after them, because they may bring a default class of their own.
func (b Builder) SetLocalStorageClass(name stepid.Name) *steps.Step {
	return &steps.Step{
		Name: name, Targets: steps.WholeCluster(),
		Done: func(ctx context.Context, _ *session.Host) (bool, error) {
			change, _, err := b.findClassChange(ctx)
			return change == keepClass, err
		},
		Do: func(ctx context.Context, _ *session.Host) error { return b.ReconcileLocalStorageClass(ctx) },
	}
}

// ReconcileLocalStorageClass does the work of SetLocalStorageClass.
func (b Builder) ReconcileLocalStorageClass(ctx context.Context) error {
	change, local, err := b.findClassChange(ctx)
	switch {
	case err != nil || change == keepClass:
		return err
	case change == deleteClass:
		return client.IgnoreNotFound(b.Session.API.Delete(ctx, local, client.Preconditions{UID: &local.UID}))
	case change == unsetDefaultClass:
		delete(local.Annotations, render.DefaultClassAnnotation)
		delete(local.Annotations, betaDefaultClassAnnotation)
		return b.Session.API.Update(ctx, local)
	}
	return b.Session.API.Create(ctx, render.LocalStorageClass(change == createDefaultClass))
}

func (b Builder) planLocalStorageClass(ctx context.Context, p *steps.Plan) error {
	change, local, err := b.findClassChange(ctx)
	if err != nil || change == keepClass {
		return err
	}
	step := b.SetLocalStorageClass(stepid.SetLocalStorageClass.Named(change.String()))
	p.Summary.Add(noHost, step.Name)
	p.AddStage(step.Name, func(ctx context.Context) error { return steps.Do(ctx, b.Session, step) })
	if local != nil {
		return nil
	}
	var claims corev1.PersistentVolumeClaimList
	err = b.Session.API.List(ctx, &claims)
	for _, claim := range claimsThatWillBind(claims.Items, change == createDefaultClass) {
		action := "give the Pending claim " + claim + " a local volume, once a pod uses it"
		p.Summary.Add(noHost, stepid.BindPendingClaim.Named(action))
	}
	return err
}

// claimsThatWillBind returns the claims that wait for the class local. Kubernetes also gives a new default class to
// the existing claims that have none.
func claimsThatWillBind(claims []corev1.PersistentVolumeClaim, isDefault bool) (names []string) {
	for _, claim := range claims {
		class := claim.Spec.StorageClassName
		if beta, isSet := claim.Annotations[corev1.BetaStorageClassAnnotation]; isSet {
			class = &beta
		}
		if claim.Spec.VolumeName == "" && claim.DeletionTimestamp == nil && (class == nil && isDefault || class != nil && *class == localvolume.Class) {
			names = append(names, claim.Namespace+"/"+claim.Name)
		}
	}
	return names
}
