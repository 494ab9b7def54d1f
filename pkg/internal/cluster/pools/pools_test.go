package pools

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
)

func TestAPoolLosesItsImageOnlyWhenAllOfItsUpgradeIsUndone(t *testing.T) {
	pool := daemons.Pool{Name: "one"}
	updatedAt := func(name string, second int64) daemons.Daemon {
		d := daemons.NewReference("ns", name)
		d.BaseTemplate = &corev1.PodTemplateSpec{}
		_, err := d.Pin(pool, &corev1.PodTemplateSpec{Spec: corev1.PodSpec{HostPID: true}}, nil)
		require.NoError(t, err)
		d.SetLastUpdate(pool, daemons.Update{At: time.Unix(second, 0)})
		return d
	}
	all := []daemons.Daemon{updatedAt("earlier", 1), updatedAt("agent", 2), updatedAt("cni", 2), updatedAt("single", 3), daemons.NewReference("ns", "unmoved")}
	v2 := &state.ImageRef{Name: "v2"}
	record := &state.Record{
		Spec:        &clusterfile.Cluster{Pools: []clusterfile.Pool{{Name: pool.Name, Image: "v2.tar"}}},
		PinnedPools: []state.PinnedVersions{{Name: pool.Name, Image: v2, Daemons: []string{"ns/single"}}},
	}
	undo := func(d daemons.Daemon) state.PinnedVersions {
		recordUndo(record, pool, componentsOf(all, nil), []*poolUpdate{{pool: pool, daemon: d, classChange: &classChange{replacesPods: true}}})
		return record.PinnedVersions(pool.Name)
	}
	require.Equal(t, state.PinnedVersions{Name: pool.Name, Image: v2, Daemons: []string{"ns/single"}}, undo(all[3]))
	require.Equal(t, state.PinnedVersions{Name: pool.Name, Image: v2, Daemons: []string{"ns/agent", "ns/single"}}, undo(all[1]))
	require.Equal(t, state.PinnedVersions{Name: pool.Name, Daemons: []string{"ns/agent", "ns/cni", "ns/earlier", "ns/single"}}, undo(all[2]))
	require.Empty(t, record.Pool(pool.Name).Image)
}

func TestClusterWideChangesAreListed(t *testing.T) {
	newImage := func(text string) *image.Image {
		file := func(path string) image.File {
			f := image.File{Path: path}
			f.Digest.Hex = text
			return f
		}
		catalog, same := image.Application{Name: "catalog"}, image.Application{Name: "same"}
		return &image.Image{
			Applications: []image.Application{catalog, same},
			Workspace:    map[string][]image.File{"amd64": {file(catalog.Dir() + "/all.yaml"), {Path: same.Dir() + "/all.yaml"}}},
			Files:        map[string][]image.File{"amd64": {file("/etc/till.conf"), file(state.ProgramDir + "kubelet"), {Path: "/etc/same.conf"}}},
			Manifests: []image.Manifest{
				{YAML: "---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: prices, namespace: shop}, data: {key: " + text + "}}"},
				{YAML: "---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: only-" + text + "}}"},
			},
		}
	}
	names, err := listClusterWideChanges(newImage("first"), newImage("second"), nil)
	require.NoError(t, err)
	require.Equal(t, []string{"the application catalog", "the file /etc/till.conf", "ConfigMap shop/prices"}, names)
	names, err = listClusterWideChanges(newImage("first"), newImage("first"), nil)
	require.NoError(t, err)
	require.Empty(t, names)
}

// noRevisionNumber leaves the choice of a revision to selectRollbackTarget.
const noRevisionNumber = 0

func TestUndoPicksTheLastRevisionThatWorked(t *testing.T) {
	for want, history := range map[int64][]Revision{
		1: {{Number: 1}, {Number: 2, Unproven: true}, {Number: 3, Failed: true}, {Number: 4, Stable: true, Target: true}},
		2: {{Number: 1}, {Number: 2, Stable: true}, {Number: 3}, {Number: 4, Target: true}},
		3: {{Number: 3}, {Number: 4, Stable: true, Unproven: true}, {Number: 5, Target: true, Failed: true}},
		4: {{Number: 4, Stable: true, Unproven: true}, {Number: 5, Target: true, Failed: true}},
	} {
		require.Equal(t, want, selectRollbackTarget(history, noRevisionNumber).Number)
	}
}

func TestRetriesOfAPoolRolloutHaveNamesThatFollowFromEachOther(t *testing.T) {
	// retryName takes an offset: 1 for the next retry, and -1 for the previous one.
	names := []string{"pools-1", "pools-1-retry-1", "pools-1-retry-2"}
	for i := range 2 {
		require.Equal(t, names[i+1], retryName(names[i], 1))
		require.Equal(t, names[i], retryName(names[i+1], -1))
	}
	require.Equal(t, names[0], retryName(names[0], -1))
}

func TestUndoUninstallsAnApplicationOnlyRightAfterItsFirstInstallation(t *testing.T) {
	// A rollback to the revision "none" uninstalls the application.
	none, upgrade, undo := Revision{Revision: "none"}, daemons.Update{At: time.Unix(1, 0)}, daemons.Update{At: time.Unix(1, 0), IsUndo: true}
	current := Revision{Revision: "1", Stable: true, Target: true}
	require.Equal(t, &none, selectRollbackTarget(withoutUninstall([]Revision{none, current}, upgrade), noRevisionNumber))
	require.Nil(t, selectRollbackTarget(withoutUninstall([]Revision{none, current}, undo), noRevisionNumber))
	afterFailure := []Revision{none, {Revision: "2", Failed: true}, current}
	require.Nil(t, selectRollbackTarget(withoutUninstall(afterFailure, upgrade), noRevisionNumber))
}
