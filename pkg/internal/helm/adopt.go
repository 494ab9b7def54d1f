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
	config, err := newConfiguration(api, app.Chart.Namespace)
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
		live, err := readLive(ctx, api, app, &object.Unstructured)
		if live != nil {
			// The chart may have generated other passwords this time, and a rollback would apply those.
			kube.KeepSecretValues(&object.Unstructured, live)
			existing, err = append(existing, object), addToRelease(ctx, api, app, live)
		}
		if err != nil {
			return fmt.Errorf("%s %s: %w", object.GetKind(), object.GetName(), err)
		}
	}
	now := config.Now()
	first := &release.Release{
		Name: app.Name, Namespace: app.Chart.Namespace, Version: 1, ApplyMethod: string(release.ApplyMethodServerSideApply),
		Info: &release.Info{FirstDeployed: now, LastDeployed: now, Status: common.StatusDeployed, Description: revisionDescription(app.InputsDigest)},
	}
	if first.Chart, first.Config, err = app.Chart.Load(); err != nil {
		return err
	}
	// Without its files, even a chart that is too large for a Secret can be adopted. A rollback needs only the manifest.
	first.Chart.Templates, first.Chart.Files = nil, nil
	if first.Manifest, err = manifest.Encode(existing); err != nil {
		return err
	}
	return config.Releases.Create(first)
}

// readLive returns the cluster's version of one of a chart's objects, or nil if there is none.
func readLive(ctx context.Context, api *kube.Client, app launch.Step, rendered *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	live := rendered.DeepCopy()
	if err := addOwnership(api, live, app.Chart.Namespace, app.Name); err != nil || live.GetName() == "" {
		return nil, err
	}
	switch err := api.Get(ctx, client.ObjectKeyFromObject(live), live); {
	case kube.IsNotFoundOrNoMatch(err):
		return nil, nil
	case err != nil:
		return nil, err
	}
	return live, nil
}

func addToRelease(ctx context.Context, api *kube.Client, app launch.Step, live *unstructured.Unstructured) error {
	patch := client.MergeFrom(live.DeepCopy())
	if err := addOwnership(api, live, app.Chart.Namespace, app.Name); err != nil {
		return err
	}
	return api.Patch(ctx, live, patch)
}
