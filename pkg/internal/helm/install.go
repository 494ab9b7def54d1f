package helm

import (
	"bytes"
	"context"
	"slices"
	"time"

	"helm.sh/helm/v4/pkg/action"
	helmkube "helm.sh/helm/v4/pkg/kube"
	"helm.sh/helm/v4/pkg/release/common"
	release "helm.sh/helm/v4/pkg/release/v1"
	"k8s.io/apiserver/pkg/storage/names"

	"github.com/yurtadm/yurtadm/pkg/internal/image/launch"
	"github.com/yurtadm/yurtadm/pkg/internal/image/manifest"
	"github.com/yurtadm/yurtadm/pkg/internal/kube"
)

// hookTimeout is three times Helm's default, because a hook's image may have to cross a slow link.
const hookTimeout = 15 * time.Minute

// Install installs or upgrades the release of an application that is a chart, and waits for its hooks. It also
// continues after an earlier call that failed or was killed. It deletes no object that one of otherSteps defines.
func Install(ctx context.Context, api *kube.Client, app launch.Step, otherSteps []launch.Step) error {
	others, err := decodeOtherApps(otherSteps)
	if err != nil {
		return err
	}
	if err := createPrerequisitesAndAdopt(ctx, api, app, others); err != nil {
		return err
	}
	config, err := newConfiguration(api, app.Chart.Namespace)
	if err != nil {
		return err
	}
	revisions, err := readHistory(config, app.Name)
	if err != nil {
		return err
	}
	objects := objectClient{Interface: config.KubeClient, ctx: ctx, mapper: api.RESTMapper(), others: others}
	for _, revision := range sinceUninstall(revisions) {
		if hasSucceeded(revision) {
			break
		}
		objects.failedManifests = append(objects.failedManifests, revision.Manifest)
	}
	config.KubeClient = objects
	if len(revisions) > 0 {
		switch latest := revisions[0]; {
		case latest.Info.Status == common.StatusDeployed && latest.Info.Description == revisionDescription(app.InputsDigest):
			return nil // An upgrade would run hooks, and generate new passwords.
		case latest.Info.Status.IsPending() || latest.Info.Status == common.StatusUninstalling:
			// Helm would assume that this is still in progress. But the caller holds the cluster lock, or is the daemon
			// controller's leader.
			latest.SetStatus(common.StatusFailed, "Interrupted")
			if err := config.Releases.Update(latest); err != nil {
				return err
			}
		}
	}
	// After a failed first revision, `helm upgrade --install` upgrades, and so never runs the install hooks.
	run := install
	if slices.ContainsFunc(sinceUninstall(revisions), hasSucceeded) {
		run = upgrade
	}
	return run(ctx, config, app)
}

// Uninstall deletes a release, if it exists, and its objects except those that hold data. It runs no hook: there may be
// no node left to run one, and it might delete data.
func Uninstall(ctx context.Context, api *kube.Client, namespace, name string) error {
	config, err := newConfiguration(api, namespace)
	if err != nil {
		return err
	}
	config.KubeClient = objectClient{Interface: config.KubeClient, ctx: ctx, mapper: api.RESTMapper()}
	if revisions, err := readHistory(config, name); err != nil || len(revisions) == 0 {
		return err
	}
	run := action.NewUninstall(config)
	run.DisableHooks, run.DeletionPropagation, run.Timeout = true, "background", retryTimeout
	_, err = run.Run(name)
	return err
}

// hasSucceeded includes superseded revisions. An upgrade that is killed just before it ends leaves no deployed one.
func hasSucceeded(r *release.Release) bool {
	return r.Info.Status == common.StatusDeployed || r.Info.Status == common.StatusSuperseded
}

func install(ctx context.Context, config *action.Configuration, app launch.Step) error {
	chart, values, err := app.Chart.Load()
	if err != nil {
		return err
	}
	run := action.NewInstall(config)
	run.ReleaseName, run.Namespace, run.Description = app.Name, app.Chart.Namespace, revisionDescription(app.InputsDigest)
	run.Replace, run.SkipCRDs, run.ForceConflicts = true, true, true
	run.WaitStrategy, run.Timeout, run.PostRenderer = helmkube.HookOnlyStrategy, hookTimeout, postRenderer{app.Chart}
	_, err = run.RunWithContext(ctx, chart, values)
	return err
}

func upgrade(ctx context.Context, config *action.Configuration, app launch.Step) error {
	chart, values, err := app.Chart.Load()
	if err != nil {
		return err
	}
	run := action.NewUpgrade(config)
	run.Namespace, run.Description, run.MaxHistory = app.Chart.Namespace, revisionDescription(app.InputsDigest), maxHistory
	run.ServerSideApply, run.ResetValues, run.ForceConflicts = "true", true, true
	run.WaitStrategy, run.Timeout, run.PostRenderer = helmkube.HookOnlyStrategy, hookTimeout, postRenderer{app.Chart}
	_, err = run.RunWithContext(ctx, app.Name, chart, values)
	return err
}

// postRenderer pins the images in a chart's objects and hooks. It also replaces generateName with a name, which
// server-side apply requires.
type postRenderer struct{ chart *launch.Chart }

func (p postRenderer) Run(rendered *bytes.Buffer) (*bytes.Buffer, error) {
	objects, err := manifest.Parse("the rendered chart", rendered.Bytes())
	if err != nil {
		return nil, err
	}
	for _, object := range objects {
		if prefix := object.GetGenerateName(); prefix != "" && object.GetName() == "" {
			object.SetName(names.SimpleNameGenerator.GenerateName(prefix))
			object.SetGenerateName("")
		}
	}
	if err := p.chart.PostRender(objects); err != nil {
		return nil, err
	}
	text, err := manifest.Encode(objects)
	return bytes.NewBufferString(text), err
}
