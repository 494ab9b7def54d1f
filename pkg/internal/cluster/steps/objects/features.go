package objects

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/feature"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
)

// SetFeatureLabels makes the labels of the namespace kube-system equal to spec.disable. It must run before the addons
// are installed or updated, so that a new daemon controller never starts a feature that is disabled.
func (b Builder) SetFeatureLabels() *steps.Step {
	spec := b.Desired.Record.Spec
	return &steps.Step{
		Name: stepid.SetFeatureLabels.Named("label namespace kube-system with the disabled features"), Targets: steps.WholeCluster(),
		Done: func(ctx context.Context, _ *session.Host) (bool, error) {
			kubeSystem, err := b.Session.ReadKubeSystem(ctx)
			return len(mislabeledFeatures(spec, kubeSystem)) == 0, client.IgnoreNotFound(err)
		},
		Do: func(ctx context.Context, _ *session.Host) error {
			kubeSystem, err := b.Session.ReadKubeSystem(ctx)
			if err != nil {
				return err
			}
			patch := client.MergeFrom(kubeSystem.DeepCopy())
			for _, name := range mislabeledFeatures(spec, kubeSystem) {
				if spec.Disables(name) {
					metav1.SetMetaDataLabel(&kubeSystem.ObjectMeta, name.Label(), feature.Disabled)
				} else {
					delete(kubeSystem.Labels, name.Label())
				}
			}
			return b.Session.API.Patch(ctx, kubeSystem, patch)
		},
	}
}

// PlanFeatureLabels adds SetFeatureLabels to a plan, with a line for each label. current is the stored spec.
func (b Builder) PlanFeatureLabels(ctx context.Context, p *steps.Plan, current *clusterfile.Cluster) error {
	kubeSystem, err := b.Session.ReadKubeSystem(ctx)
	if err != nil {
		return err
	}
	changes := describeFeatureLabels(current, b.Desired.Record.Spec, kubeSystem)
	if step := b.SetFeatureLabels(); len(changes) > 0 {
		p.Summary.Add(noHost, lists.Map(changes, stepid.SetFeatureLabels.Named)...)
		p.AddStage(step.Name, func(ctx context.Context) error { return steps.Do(ctx, b.Session, step) })
	}
	return nil
}

func mislabeledFeatures(spec *clusterfile.Cluster, kubeSystem *corev1.Namespace) []feature.Name {
	return slices.DeleteFunc(feature.All(), func(name feature.Name) bool { return name.IsDisabled(kubeSystem.Labels) == spec.Disables(name) })
}

func describeFeatureLabels(current, desired *clusterfile.Cluster, kubeSystem *corev1.Namespace) []string {
	return lists.Map(mislabeledFeatures(desired, kubeSystem), func(name feature.Name) string {
		action := "enable " + string(name)
		if desired.Disables(name) {
			action = "disable " + string(name)
		}
		if current.Disables(name) == desired.Disables(name) {
			return "drift: " + action + ", because the label " + name.Label() + " of namespace kube-system differs from spec.disable"
		}
		return action
	})
}
