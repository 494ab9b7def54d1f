package render

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/launch"
	"github.com/yurtadm/yurtadm/pkg/internal/image/source"
)

func TestExpectedObjectsOmitTransientAndDuplicateObjects(t *testing.T) {
	configMap := func(name string) string {
		return "---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: " + name + "}}\n"
	}
	imageOf := func(text string) *image.Image { return &image.Image{Manifests: []image.Manifest{{YAML: text}}} }
	spec := &clusterfile.Cluster{}
	spec.Default()
	desired := &state.Desired{
		Record:       &state.Record{Spec: spec, Launched: []state.Launched{{Name: "catalog", InputsDigest: "same"}, {Name: "changed", InputsDigest: "old"}}},
		Image:        imageOf(configMap("prices") + configMap("twice")),
		PinnedImages: map[string]*source.ClusterImage{"one": {Image: imageOf(configMap("prices") + configMap("pooled"))}},
	}
	plan := &launch.Plan{Steps: []launch.Step{
		{Name: "catalog", InputsDigest: "same", Manifest: configMap("hours") + configMap("twice, namespace: default") +
			configMap("hook, annotations: {helm.sh/hook: pre-install}") + `---
{apiVersion: batch/v1, kind: Job, metadata: {name: migrate}}
---
{apiVersion: v1, kind: Pod, metadata: {name: once}, spec: {restartPolicy: Never}}`},
		{Name: "changed", InputsDigest: "new", Manifest: configMap("changed")},
		{Name: "new", Manifest: configMap("new")},
	}}
	expected, err := ExpectedObjects(desired, InstalledSteps(desired.Record, plan))
	require.NoError(t, err)
	policies := map[string]DriftPolicy{}
	for _, e := range expected[len(KubeadmObjects()):] {
		require.NotContains(t, policies, e.Object.GetName())
		policies[e.Object.GetName()] = e.DriftPolicy
	}
	require.Equal(t, map[string]DriftPolicy{
		"yurtadm-network": MustMatch, "kube-dns": MustMatch, "prices": MustMatch, "hours": MustMatch, "twice": MustExist, "pooled": MustExist,
		"kube-proxy": ManagedSeparately, "yurtadm-nodes": ManagedSeparately, "yurtadm-removed-nodes": ManagedSeparately,
	}, policies)
}
