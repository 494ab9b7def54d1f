package objects

import (
	"cmp"
	"context"
	"fmt"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/plan"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/render"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/helm"
	"github.com/yurtadm/yurtadm/pkg/internal/image/launch"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
)

// checkReleaseNamespace rejects a chart that is installed in another namespace. Installing it again would leave two
// copies, and the new one would not have the old one's volumes.
func (a *Applications) checkReleaseNamespace(app launch.Step) error {
	done := a.session.StoredRecord.FindLaunched(app.Name)
	if done == nil || app.Chart == nil {
		return nil
	}
	namespace := cmp.Or(done.HelmNamespace, metav1.NamespaceDefault)
	if namespace == app.Chart.Namespace {
		return nil
	}
	next := "give the application another name to install a second copy"
	if done.HelmNamespace != "" {
		if release, err := helm.ReadRelease(a.session.API, namespace, app.Name); err != nil || release.IsUninstalled() {
			return err
		}
		next = fmt.Sprintf("save its data and run helm uninstall --namespace %s %s", namespace, app.Name)
	}
	return fmt.Errorf("%s is installed in the namespace %s, and cannot move to %s\nkeep --namespace=%[2]s in the Kubefile, or %[4]s", app, namespace, app.Chart.Namespace, next)
}

// checkReleaseIsOurs rejects a new chart if someone has installed a release of its name. An upgrade would replace that
// release's values, and delete its objects.
func (a *Applications) checkReleaseIsOurs(app launch.Step) error {
	done := a.session.StoredRecord.FindLaunched(app.Name)
	if app.Chart == nil || done != nil && done.HelmNamespace == app.Chart.Namespace {
		return nil
	}
	release, err := helm.ReadRelease(a.session.API, app.Chart.Namespace, app.Name)
	if err != nil || !release.IsInstalledByOthers {
		return err
	}
	return fmt.Errorf("%s would replace the %s, which yurtadm did not install\ngive the application another name, or save the release's data and run helm uninstall --namespace %s %s",
		app, release, release.Namespace, release.Name)
}

func (a *Applications) installChart(ctx context.Context, app launch.Step) error {
	others := lists.Filter(a.plan.Steps, func(step launch.Step) bool { return step.Name != app.Name })
	for _, manifest := range a.desired.Image.Manifests {
		others = append(others, launch.Step{Name: manifest.Name, Manifest: manifest.YAML})
	}
	if err := helm.Install(ctx, a.session.API, app, others); err != nil {
		return fmt.Errorf("%w\nfix the cause, and run the command again. See also: helm status --namespace %s %s", err, app.Chart.Namespace, app.Name)
	}
	return nil
}

// PlanHelmAdoptionOfChangedCharts creates Helm releases for the installed versions of the charts that this run changes, so that
// their upgrades delete dropped objects. It must come before the stored image or spec changes, because those versions
// are rendered from them.
func (a *Applications) PlanHelmAdoptionOfChangedCharts(ctx context.Context, p *steps.Plan, current *state.Desired) {
	// If they cannot be rendered, a release lists the objects of the new version that already exist.
	installed := sync.OnceValue(func() []launch.Step {
		installed, _ := render.InstalledApplications(ctx, current)
		return installed
	})
	for _, app := range lists.Filter(a.pending(), a.lacksHelmRelease) {
		if old := lists.Find(installed(), func(old *launch.Step) bool { return old.Name == app.Name }); old != nil {
			app.Manifest, app.Chart = old.Manifest, cmp.Or(old.Chart, app.Chart)
		}
		app.InputsDigest = a.session.StoredRecord.FindLaunched(app.Name).InputsDigest
		a.planHelmAdoption(p, app)
	}
}

// lacksHelmRelease reports whether a chart was installed without a Helm release: by an earlier yurtadm, or as manifests.
func (a *Applications) lacksHelmRelease(app launch.Step) bool {
	done := a.session.StoredRecord.FindLaunched(app.Name)
	return app.Chart != nil && done != nil && done.HelmNamespace == ""
}

func (a *Applications) planHelmAdoption(p *steps.Plan, app launch.Step) {
	name := stepid.AdoptApplication.Named(fmt.Sprintf("create a Helm release for %s, which restarts no pod", app))
	a.addStage(p, name, func(ctx context.Context) error {
		if err := helm.Adopt(ctx, a.session.API, app); err != nil {
			return fmt.Errorf("%s: %w", app, err)
		}
		return a.recordLaunched(ctx, app)
	})
}

// planReleaseRepair installs a chart again if its release is not deployed, or was changed with the helm program. It
// reports whether it has added a stage for that.
func (a *Applications) planReleaseRepair(p *steps.Plan, app launch.Step, release helm.Release, force bool) bool {
	var name stepid.Name
	switch {
	case !release.IsDeployed():
		name = stepid.RepairApplication.Named(fmt.Sprintf("drift: reinstall %s, which is %s", release, release.Status))
	case release.WasInstalledFrom(app.InputsDigest):
		return false
	default:
		action := fmt.Sprintf("drift: revert helm upgrade or rollback of %s", release)
		if name = stepid.RevertEdit.Named(action); !force {
			// The plan lists the change as skipped, with the flag that it needs.
			p.Summary.Changes = append(p.Summary.Changes, plan.Change{ID: stepid.RevertEdit, Action: action, Needs: forceFlag})
			return false
		}
	}
	a.addStage(p, name, func(ctx context.Context) error { return a.installChart(ctx, app) })
	return true
}

func (a *Applications) addStage(p *steps.Plan, name stepid.Name, do func(context.Context) error) {
	step := steps.Always(name, steps.WholeCluster(), func(ctx context.Context, _ *session.Host) error { return do(ctx) })
	p.Summary.Add("", name)
	p.AddStage(name, func(ctx context.Context) error { return steps.Do(ctx, a.session, step) })
}
