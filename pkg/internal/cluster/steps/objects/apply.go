package objects

import (
	"context"
	"errors"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/yurtadm/yurtadm/pkg/internal/addon"
	"github.com/yurtadm/yurtadm/pkg/internal/await"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/render"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// ApplyOptions are apply's choices for the cluster's objects.
type ApplyOptions struct {
	// Current is what the cluster was last brought to.
	Current *state.Desired
}

// PlanAddons applies only the addons that differ between the two images, so a user's own edits to
// the others last.
func (b Builder) PlanAddons(ctx context.Context, p *steps.Plan, o ApplyOptions) error {
	before, beforeErr := render.DecodeManifests(o.Current.Image.Manifests)
	now, nowErr := render.DecodeManifests(b.Desired.Image.Manifests)
	if err := errors.Join(beforeErr, nowErr); err != nil {
		return err
	}
	changed := lists.Filter(now, func(object *unstructured.Unstructured) bool {
		return !slices.ContainsFunc(before, func(old *unstructured.Unstructured) bool { return equality.Semantic.DeepEqual(old, object) })
	})
	for _, object := range changed {
		p.Summary.Add("", fmt.Sprintf("update %s %s", object.GetKind(), object.GetName()))
	}
	if len(changed) > 0 {
		p.AddStage("update the addons", func(ctx context.Context) error {
			defer b.Session.Out.Begin(ui.InCluster, "update the addons").End()
			if err := b.Session.API.ApplyAll(ctx, changed); err != nil {
				return err
			}
			b.Session.Out.Step("update the addons")
			return await.Until(ctx, "the daemon controller's new pods", steps.StartLimit, b.controllerRolled)
		})
	}
	proxy := steps.ApplyConfigMap(b.Session, "give kube-proxy its settings", func() (*corev1.ConfigMap, error) { return render.KubeProxyConfig(b.Desired.Record.Spec) })
	p.AddSteps(ctx, b.Session, proxy, b.InstallAddons())
	return nil
}

func (b Builder) controllerRolled(ctx context.Context) error {
	var d appsv1.Deployment
	if err := b.Session.API.Get(ctx, client.ObjectKey{Namespace: addon.Namespace, Name: addon.Name}, &d); err != nil {
		return client.IgnoreNotFound(err)
	}
	if s := d.Status; s.ObservedGeneration < d.Generation || s.UpdatedReplicas < s.Replicas || s.AvailableReplicas == 0 {
		return fmt.Errorf("%d of %d are new, and %d available", s.UpdatedReplicas, s.Replicas, s.AvailableReplicas)
	}
	return nil
}
