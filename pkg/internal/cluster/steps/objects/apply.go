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

// ApplyOptions are apply's options for the cluster's objects.
type ApplyOptions struct {
	// Current is the state that was last applied.
	Current *state.Desired
	// ForceConflicts reverts manual edits, which are otherwise only reported.
	ForceConflicts bool
}

// PlanAddons applies only the addons that differ between the current and the desired image, so a user's edits to the
// others are preserved. It repairs drift in those others, in yurtadm's own objects, in the daemons, and in a pod network
// application, without which later stages would time out. It does not change protected ConfigMaps and Secrets: the
// originals that running daemons read instead of an immutable copy.
func (b Builder) PlanAddons(ctx context.Context, p *steps.Plan, applications *Applications, o ApplyOptions) error {
	before, beforeErr := render.DecodeManifests(o.Current.Image.Manifests)
	after, afterErr := render.DecodeManifests(b.Desired.Image.Manifests)
	if err := errors.Join(beforeErr, afterErr); err != nil {
		return err
	}
	daemonSettings, err := ReadDaemonSettings(ctx, b.Session.API, o.Current, b.Desired)
	if err != nil {
		return err
	}
	proxy, err := render.KubeProxyConfig(b.Desired.Record.Spec)
	if err != nil {
		return err
	}
	changed := lists.Filter(after, func(object *unstructured.Unstructured) bool {
		return !daemonSettings.isProtected(SettingsRefOf(object)) && !daemonSettings.alreadyHasDesiredVersion(SettingsRefOf(object)) &&
			!slices.ContainsFunc(before, func(old *unstructured.Unstructured) bool { return equality.Semantic.DeepEqual(old, object) })
	})
	expected, _, err := applications.expectedObjects()
	if err != nil {
		return err
	}
	unchanged := lists.Filter(expected, func(e render.ExpectedObject) bool {
		return e.DriftPolicy != render.ManagedSeparately && !daemonSettings.isProtected(SettingsRefOf(e.Object)) && (e.Application == "" || applications.isPodNetwork(e.Application)) &&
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

	if !daemonSettings.isProtected(settings.ContentOf(proxy).Original) {
		p.AddSteps(ctx, b.Session, steps.ApplyConfigMap(b.Session, stepid.UpdateKubeProxyConfig.Named("update ConfigMap kube-proxy"), func() (*corev1.ConfigMap, error) { return proxy, nil }))
	}
	if len(changed) == 0 {
		addRepairs(p, b.Session, stepid.RepairDrift.Named("repair drift"), repairs)
		return nil
	}
	// An update may depend on a repair (of its namespace, for example), and a repair on an update (of its CRD).
	addons, others := inManifestOrder(after, changed, repairs)
	addRepairs(p, b.Session, stepid.UpdateAddons.Named("update addons"), addons)
	addRepairs(p, b.Session, stepid.RepairDrift.Named("repair drift"), others)
	wait := stepid.WaitDaemonController.Named("wait for daemon controller")
	p.AddStage(wait, func(ctx context.Context) error {
		defer b.Session.Out.StartTask(ui.ClusterTarget, wait).End()
		warned := false
		return await.Until(ctx, "the daemon controller's new pods", steps.StartTimeout, func(ctx context.Context) error {
			err := b.checkControllerRollout(ctx)
			if err != nil && !warned {
				warned = b.warnOfControllerCrashLoop(ctx)
			}
			return err
		})
	})
	return nil
}

// inManifestOrder merges the changed manifests with the repairs of the unchanged ones, and returns the other repairs separately.
func inManifestOrder(manifests, changed, repairs kube.Objects) (addons, others kube.Objects) {
	others = slices.Clone(repairs)
	for _, object := range manifests {
		i := slices.IndexFunc(others, func(repair *unstructured.Unstructured) bool {
			return render.DisplayName(repair) == render.DisplayName(object)
		})
		if slices.Contains(changed, object) {
			addons = append(addons, object)
		} else if i >= 0 {
			addons = append(addons, others[i])
			others = slices.Delete(others, i, i+1)
		}
	}
	return addons, others
}

func (b Builder) checkControllerRollout(ctx context.Context) error {
	var d appsv1.Deployment
	if err := b.Session.API.Get(ctx, client.ObjectKey{Namespace: addon.Namespace, Name: addon.Name}, &d); err != nil {
		return client.IgnoreNotFound(err)
	}
	if s := d.Status; s.ObservedGeneration < d.Generation || s.UpdatedReplicas < s.Replicas || s.AvailableReplicas == 0 {
		return fmt.Errorf("%d of %d replicas are updated, and %d available", s.UpdatedReplicas, s.Replicas, s.AvailableReplicas)
	}
	return nil
}

// warnOfControllerCrashLoop reports whether it has warned. It ignores errors, which the wait itself reports.
func (b Builder) warnOfControllerCrashLoop(ctx context.Context) bool {
	var pods corev1.PodList
	_ = b.Session.API.List(ctx, &pods, client.InNamespace(addon.Namespace), client.MatchingLabels{"app.kubernetes.io/name": addon.Name})
	for _, pod := range pods.Items {
		for _, container := range pod.Status.ContainerStatuses {
			if last := container.LastTerminationState.Terminated; last != nil && container.State.Waiting != nil && container.State.Waiting.Reason == "CrashLoopBackOff" {
				b.Session.Out.Warn(fmt.Sprintf("pod %s/%s is in a crash loop (%s, exit code %d). Still waiting. See kubectl logs --previous -n %[1]s %[2]s\n%[5]s",
					pod.Namespace, pod.Name, last.Reason, last.ExitCode, last.Message))
				return true
			}
		}
	}
	return false
}
