package objects

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/render"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/kube"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
)

// InstallLocalProvisioner creates the missing objects of local storage's provisioner. It does not wait for its pod.
func (b Builder) InstallLocalProvisioner() *steps.Step {
	return steps.CreateMissing(b.Session, stepid.InstallLocalProvisioner.Named("install local storage provisioner"), steps.WholeCluster(), func() (kube.Objects, error) {
		if !render.HasLocalStorage(b.Desired) {
			return nil, nil
		}
		return render.LocalProvisioner(b.Desired)
	})
}

// PlanLocalStorage installs, updates, repairs or removes the provisioner and its StorageClass. It changes no volume.
func (b Builder) PlanLocalStorage(ctx context.Context, p *steps.Plan, o ApplyOptions) error {
	before, beforeErr := render.LocalProvisioner(o.Current)
	after, afterErr := render.LocalProvisioner(b.Desired)
	err := errors.Join(beforeErr, afterErr)
	switch update := stepid.InstallLocalProvisioner.Named("update local storage provisioner"); {
	case err != nil:
	case !render.HasLocalStorage(b.Desired):
		err = b.planProvisionerRemoval(ctx, p, after)
	case !equality.Semantic.DeepEqual(before, after):
		if !render.HasLocalStorage(o.Current) {
			update = b.InstallLocalProvisioner().Name
		}
		p.Summary.Add("", update)
		addRepairs(p, b.Session, update, after)
	default:
		var repairs kube.Objects
		repairs, err = findDrift(ctx, b.Session.API, p.Summary, lists.Map(after, func(object *unstructured.Unstructured) render.ExpectedObject {
			return render.ExpectedObject{Object: object, DefinedBy: "yurtadm"}
		}), o.ForceConflicts)
		addRepairs(p, b.Session, stepid.RepairDrift.Named("repair drift"), repairs)
	}
	if err == nil {
		err = b.planLocalStorageClass(ctx, p)
	}
	if err != nil {
		return fmt.Errorf("plan local storage: %w", err)
	}
	return nil
}

// planProvisionerRemoval keeps the namespace, because deleting it would also delete any claim that a user has put there.
func (b Builder) planProvisionerRemoval(ctx context.Context, p *steps.Plan, all kube.Objects) error {
	all = lists.Filter(all, func(object *unstructured.Unstructured) bool { return object.GetKind() != "Namespace" })
	missing, err := b.Session.API.FindMissing(ctx, all)
	if err != nil || len(missing) == len(all) {
		return err
	}
	step := steps.Always(stepid.RemoveLocalProvisioner.Named("remove local storage provisioner, and keep its volumes"), steps.WholeCluster(), func(ctx context.Context, _ *session.Host) error {
		for _, object := range slices.Backward(all) {
			if err := b.Session.API.Delete(ctx, object, client.PropagationPolicy(metav1.DeletePropagationBackground)); client.IgnoreNotFound(err) != nil {
				return err
			}
		}
		return nil
	})
	p.Summary.AddDestructive("", step.Name)
	p.AddStage(step.Name, func(ctx context.Context) error { return steps.Do(ctx, b.Session, step) })
	return nil
}
