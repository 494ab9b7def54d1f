package helm

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"time"

	"helm.sh/helm/v4/pkg/action"
	helmkube "helm.sh/helm/v4/pkg/kube"
	"helm.sh/helm/v4/pkg/release/common"
	release "helm.sh/helm/v4/pkg/release/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/storage/names"

	"github.com/yurtadm/yurtadm/pkg/internal/await"
	"github.com/yurtadm/yurtadm/pkg/internal/image/launch"
	"github.com/yurtadm/yurtadm/pkg/internal/image/manifest"
	"github.com/yurtadm/yurtadm/pkg/internal/kube"
)

// hookTimeout is three times Helm's default, because a hook's image may have to cross a slow link.
const hookTimeout = 15 * time.Minute

// Install installs or upgrades the release of an application that is a chart, and waits for its hooks. It also
// continues after an earlier call that failed or was killed.
func Install(ctx context.Context, api *kube.Client, app launch.Step) error {
	if err := createMissingCRDs(ctx, api, app.Chart.CRDs); err != nil {
		return err
	}
	config, err := newConfiguration(ctx, api, app.Chart.Namespace)
	if err != nil {
		return err
	}
	revisions, err := readHistory(config, app.Name)
	if err != nil {
		return err
	}
	// Helm would assume that a pending revision is still in progress. But the caller holds the cluster lock.
	if len(revisions) > 0 && revisions[0].Info.Status.IsPending() {
		revisions[0].SetStatus(common.StatusFailed, "Interrupted")
		if err := config.Releases.Update(revisions[0]); err != nil {
			return err
		}
	}
	// After a failed first revision, `helm upgrade --install` upgrades, and so never runs the install hooks.
	run := install
	if slices.ContainsFunc(revisions, func(r *release.Release) bool { return r.Info.Status == common.StatusDeployed }) {
		run = upgrade
	}
	if err := run(ctx, config, app); err != nil {
		return fmt.Errorf("%w\nfix the cause, and run the command again. See also: helm status --namespace %s %s", err, app.Chart.Namespace, app.Name)
	}
	return nil
}

func install(ctx context.Context, config *action.Configuration, app launch.Step) error {
	chart, values, err := app.Chart.Load()
	if err != nil {
		return err
	}
	run := action.NewInstall(config)
	run.ReleaseName, run.Namespace, run.Description = app.Name, app.Chart.Namespace, describe(app.InputsDigest)
	run.CreateNamespace, run.Replace, run.SkipCRDs, run.ForceConflicts = true, true, true, true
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
	run.Namespace, run.Description, run.MaxHistory = app.Chart.Namespace, describe(app.InputsDigest), maxHistory
	run.ServerSideApply, run.ResetValues, run.ForceConflicts = "true", true, true
	run.WaitStrategy, run.Timeout, run.PostRenderer = helmkube.HookOnlyStrategy, hookTimeout, postRenderer{app.Chart}
	_, err = run.RunWithContext(ctx, app.Name, chart, values)
	return err
}

// createMissingCRDs creates the CRDs of a chart's directory crds, and waits until they are served. Like Helm it never
// changes one. Unlike Helm it also creates those that an upgrade adds.
func createMissingCRDs(ctx context.Context, api *kube.Client, text string) error {
	crds, err := kube.Decode(text)
	if err != nil {
		return err
	}
	missing, err := api.FindMissing(ctx, crds)
	if err != nil {
		return err
	}
	if err := api.ApplyAll(ctx, missing); err != nil {
		return err
	}
	for _, crd := range missing {
		var kind schema.GroupKind
		kind.Group, _, _ = unstructured.NestedString(crd.Object, "spec", "group")
		if kind.Kind, _, _ = unstructured.NestedString(crd.Object, "spec", "names", "kind"); kind.Kind == "" {
			continue // Helm allows other objects in that directory.
		}
		err := await.Until(ctx, "the API server to serve "+crd.GetName(), retryTimeout, func(context.Context) error {
			_, err := api.RESTMapper().RESTMapping(kind)
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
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
	if err := p.chart.PinImages(objects); err != nil {
		return nil, err
	}
	text, err := manifest.Encode(objects)
	return bytes.NewBufferString(text), err
}
