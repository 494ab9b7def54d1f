package objects

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/plan"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/render"
	"github.com/yurtadm/yurtadm/pkg/internal/kube"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
)

func TestManualEditIsOnlyReportedUnlessForced(t *testing.T) {
	objects, err := kube.Decode(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: catalog, namespace: default}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: prices}}
---
{apiVersion: v1, kind: Pod, metadata: {name: web}}`)
	require.NoError(t, err)
	var expected []render.ExpectedObject
	for _, object := range objects {
		expected = append(expected, render.ExpectedObject{Object: object, DefinedBy: "the image"})
	}
	drifts := []kube.Drift{{Missing: true, Repair: objects[0]}, {EditedFields: []string{".data.key"}, Repair: objects[1]}, {CheckErr: errors.New("denied")}}

	const force = true
	summary := plan.NewSummary("shops")
	require.Equal(t, objects[:1], reportDrift(summary, expected, drifts, !force))
	require.Len(t, summary.Changes, 2)
	missing, edited := summary.Changes[0], summary.Changes[1]
	require.Equal(t, []stepid.ID{stepid.CreateMissingObject, stepid.RevertEdit}, []stepid.ID{missing.ID, edited.ID})
	require.Equal(t, []string{"", "--force-conflicts"}, []string{missing.Needs, edited.Needs})
	require.Contains(t, missing.Action, "Deployment default/catalog")
	require.Regexp(t, `ConfigMap prices.*\.data\.key`, edited.Action)
	require.Equal(t, []string{"Pod web of the image could not be checked for edits: denied"}, summary.Notes)

	summary = plan.NewSummary("shops")
	require.Equal(t, objects[:2], reportDrift(summary, expected, drifts, force))
	require.Empty(t, summary.Changes[1].Needs)

	manifests, changed, repairs := objects[:2], objects[1:2], kube.Objects{objects[2], objects[0]}
	addons, others := inManifestOrder(manifests, changed, repairs)
	require.Equal(t, objects[:2], addons)
	require.Equal(t, objects[2:], others)
}
