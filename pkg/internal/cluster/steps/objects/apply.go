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
	"github.com/yurtadm/yurtadm/pkg/internal/daemons/settings"
	"github.com/yurtadm/yurtadm/pkg/internal/kube"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// ApplyOptions are apply's choices for the cluster's objects.
type ApplyOptions struct {
	// Current is what the cluster was last brought to.
	Current *state.Desired
	// ForceConflicts reverts edits, which are otherwise only named.
	ForceConflicts bool
}

// PlanAddons applies only the addons that differ between the two images, so a user's own edits to
// the others last. It repairs the drift of those others, of yurtadm's settings and of the daemons, and
// of a pod network among the applications, without which later stages would wait in vain. It leaves
// alone the ConfigMaps and Secrets that running daemons read directly.
func (b Builder) PlanAddons(ctx context.Context, p *steps.Plan, applications *Applications, o ApplyOptions) error {
	before, beforeErr := render.DecodeManifests(o.Current.Image.Manifests)
	now, nowErr := render.DecodeManifests(b.Desired.Image.Manifests)
	if err := errors.Join(beforeErr, nowErr); err != nil {
		return err
	}
	named, err := ReadDaemonSettings(ctx, b.Session.API, o.Current, b.Desired)
	if err != nil {
		return err
	}
	proxy, err := render.KubeProxyConfig(b.Desired.Record.Spec)
	if err != nil {
		return err
	}
	changed := lists.Filter(now, func(object *unstructured.Unstructured) bool {
		return !named.holds(RefOf(object)) && !slices.ContainsFunc(before, func(old *unstructured.Unstructured) bool { return equality.Semantic.DeepEqual(old, object) })
	})
	expected, err := applications.expected()
	if err != nil {
		return err
	}
	unchanged := lists.Filter(expected, func(e render.Expected) bool {
		return e.Upkeep != render.Managed && !named.holds(RefOf(e.Object)) && (e.Application == "" || applications.isNetwork(e.Application)) &&
			!slices.ContainsFunc(changed, func(object *unstructured.Unstructured) bool {
				return render.DisplayName(object) == render.DisplayName(e.Object)
			})
	})
	repairs, err := findDrift(ctx, b.Session.API, p.Summary, unchanged, o.ForceConflicts)
	if err != nil {
		return err
	}
	for _, object := range changed {
		p.Summary.Add("", stepid.UpdateObject.Named(fmt.Sprintf("update %s %s", object.GetKind(), object.GetName())))
	}

	if !named.holds(settings.Of(proxy).Original) {
		p.AddSteps(ctx, b.Session, steps.ApplyConfigMap(b.Session, stepid.UpdateKubeProxyConfig.Named("update ConfigMap kube-proxy"), func() (*corev1.ConfigMap, error) { return proxy, nil }))
	}
	if len(changed) == 0 {
		addRepairs(p, b.Session, stepid.RepairDrift.Named("repair drift"), repairs)
		return nil
	}
	// An update may need a repair, such as of its namespace, and a repair an update, such as of its CRD.
	addons, others := inManifestOrder(now, changed, repairs)
	addRepairs(p, b.Session, stepid.UpdateAddons.Named("update addons"), addons)
	addRepairs(p, b.Session, stepid.RepairDrift.Named("repair drift"), others)
	wait := stepid.WaitDaemonController.Named("wait for daemon controller")
	p.AddStage(wait, func(ctx context.Context) error {
		defer b.Session.Out.Begin(ui.InCluster, wait).End()
		return await.Until(ctx, "the daemon controller's new pods", steps.StartLimit, b.controllerRolled)
	})
	return nil
}

// inManifestOrder merges the changed manifests with the repairs of the unchanged ones, and returns the other repairs apart.
func inManifestOrder(manifests, changed, repairs kube.Objects) (addons, others kube.Objects) {
	others = slices.Clone(repairs)
	for _, object := range manifests {
		at := slices.IndexFunc(others, func(repair *unstructured.Unstructured) bool {
			return render.DisplayName(repair) == render.DisplayName(object)
		})
		if slices.Contains(changed, object) {
			addons = append(addons, object)
		} else if at >= 0 {
			addons = append(addons, others[at])
			others = slices.Delete(others, at, at+1)
		}
	}
	return addons, others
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
