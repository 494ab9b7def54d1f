package helm

import (
	"context"
	"fmt"

	"helm.sh/helm/v4/pkg/release/common"
	release "helm.sh/helm/v4/pkg/release/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/yurtadm/yurtadm/pkg/internal/image/launch"
	"github.com/yurtadm/yurtadm/pkg/internal/image/manifest"
	"github.com/yurtadm/yurtadm/pkg/internal/kube"
)

// Adopt creates a release for a chart whose objects were applied without Helm, unless the release exists. It runs no
// hook, and changes only the objects' labels and annotations, so no pod restarts.
func Adopt(ctx context.Context, api *kube.Client, app launch.Step) error {
	config, err := newConfiguration(ctx, api, app.Chart.Namespace)
	if err != nil {
		return err
	}
	if revisions, err := readHistory(config, app.Name); err != nil || len(revisions) > 0 {
		return err
	}
	objects, err := manifest.Parse(app.String(), []byte(app.Manifest))
	if err != nil {
		return err
	}
	var existing []manifest.Object
	for _, object := range objects {
		if object.GetName() == "" {
			continue
		}
		switch err := adoptObject(ctx, api, app, &object.Unstructured); {
		case err == nil:
			existing = append(existing, object)
		case !kube.IsNotFoundOrNoMatch(err):
			return fmt.Errorf("%s %s: %w", object.GetKind(), object.GetName(), err)
		}
	}
	now := config.Now()
	first := &release.Release{
		Name: app.Name, Namespace: app.Chart.Namespace, Version: 1, ApplyMethod: string(release.ApplyMethodServerSideApply),
		Info: &release.Info{FirstDeployed: now, LastDeployed: now, Status: common.StatusDeployed, Description: describe(app.InputsDigest)},
	}
	if first.Chart, first.Config, err = app.Chart.Load(); err != nil {
		return err
	}
	if first.Manifest, err = manifest.Encode(existing); err != nil {
		return err
	}
	return config.Releases.Create(first)
}

// adoptObject marks the object in the cluster as part of the release. If it is a Secret, rendered gets its current
// values: the chart may have generated other passwords this time, and a rollback would apply those.
func adoptObject(ctx context.Context, api *kube.Client, app launch.Step, rendered *unstructured.Unstructured) error {
	live := rendered.DeepCopy()
	if err := addOwnership(api, live, app.Chart.Namespace, app.Name); err != nil {
		return err
	}
	if err := api.Get(ctx, client.ObjectKeyFromObject(live), live); err != nil {
		return err
	}
	kube.KeepSecretValues(rendered, live)
	patch := client.MergeFrom(live.DeepCopy())
	if err := addOwnership(api, live, app.Chart.Namespace, app.Name); err != nil {
		return err
	}
	return api.Patch(ctx, live, patch)
}
