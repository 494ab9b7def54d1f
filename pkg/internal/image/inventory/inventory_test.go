package inventory_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/imagetest"
	"github.com/yurtadm/yurtadm/pkg/internal/image/inventory"
	"github.com/yurtadm/yurtadm/pkg/internal/image/source"
)

func newSiteInventory(t *testing.T, version, more string) *inventory.Inventory {
	built := imagetest.Build(t, imagetest.Files{
		"Kubefile": "FROM scratch\nCOPY same /opt/\nCONTAINER example.com/agent:" + version + " agent\nDAEMON d.yaml\nAPP a local://d.yaml\n" + more,
		"same":     "same", "agent": version, "d.yaml": imagetest.Daemon("agent", "example.com/agent"),
	}.Options(t))
	inv, err := inventory.Load(t.Context(), imagetest.Save(t, built), source.Options{})
	require.NoError(t, err)
	return inv
}

func label(c *inventory.Component) string {
	if c == nil {
		return "none"
	}
	return fmt.Sprint(c.Kind, ":", c.Name, ":", c.Version)
}

func TestInventoryAndSBOMListEveryComponentWithItsDigest(t *testing.T) {
	inv := newSiteInventory(t, "1", "")
	sbom := inv.SPDX(time.Unix(0, 0))
	require.Len(t, sbom.Relationships, len(inv.Components)+1)
	var labels []string
	for i, c := range inv.Components {
		labels = append(labels, label(&c))
		require.Equal(t, c.Digest.Hex, sbom.Packages[i+1].Checksums[0].Value)
	}
	require.Equal(t, []string{
		"file:/opt/same:", "file:" + image.WorkDir + "/application/apps/a/d.yaml:", "container:example.com/agent:1", "daemon:agent:1", "application:a:",
	}, labels)
	require.Equal(t, image.MemoryBlobs{}.Add("", []byte("same")).Digest, inv.Components[0].Digest)
	require.Equal(t, "pkg:oci/agent@sha256%3A"+inv.Components[2].Digest.Hex+"?repository_url=example.com%2Fagent&tag=1", sbom.Packages[3].References[0].Locator)
}

func TestCompareListsChangedAddedAndRemovedComponents(t *testing.T) {
	old, current := newSiteInventory(t, "1", "COPY same /old"), newSiteInventory(t, "2", "COPY same /new\nAPPENV a K=v\nLAUNCH a")
	diff := inventory.Compare(old, current)
	var changes []string
	for _, change := range diff.Changes {
		changes = append(changes, label(change.Old)+" "+label(change.New))
	}
	// The component "settings:launch:" is the image's LAUNCH list and its commands.
	require.Equal(t, []string{
		"none file:/new:", "container:example.com/agent:1 container:example.com/agent:2", "daemon:agent:1 daemon:agent:2",
		"application:a: application:a:", "settings:launch: settings:launch:", "file:/old: none",
	}, changes)
	require.Positive(t, diff.NewBytes)
	require.Less(t, diff.NewBytes, current.Size)
	require.Equal(t, inventory.Difference{Changes: []inventory.Change{}}, inventory.Compare(old, old))
}
