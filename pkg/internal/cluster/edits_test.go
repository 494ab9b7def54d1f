package cluster

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
)

// afterCommands returns the stored record after a join, a move of a node and an upgrade of a pool.
func afterCommands(t *testing.T) *record {
	_, old := firstFormat(t)
	_, now := firstFormat(t)
	now.spec.Hosts = append(now.spec.Hosts, clusterfile.Host{Address: "10.1.0.6", Pool: "new"})
	now.ensurePool("new").Site = "mast"
	findHost(now.spec, "10.1.0.5").Pool = "new"
	now.setPins(poolRecord{Name: "one", Image: &imageRef{Name: "site-v3", Root: root("3")}})
	now.advance(old, false)
	return now
}

func TestAnOldFileUndoesNoCommand(t *testing.T) {
	stored := afterCommands(t)
	_, file := firstFormat(t)
	require.Equal(t, []item{"host 10.1.0.5", "host 10.1.0.6", "pool new", "the image of pool one"}, file.keepLaterEdits(stored, 0))
	require.Equal(t, stored.items(), file.items())
}

func TestAFileMayAskForWhatTheClusterNeverHad(t *testing.T) {
	_, file := firstFormat(t)
	file.setPins(poolRecord{Name: "one", Image: &imageRef{Name: "site-v4", Root: root("4")}})
	require.NotContains(t, file.keepLaterEdits(afterCommands(t), 0), item("the image of pool one"))
	require.Equal(t, "site-v4", file.pins("one").Image.Name)
}

func TestAnExportedFileMayGoBack(t *testing.T) {
	stored := afterCommands(t)
	_, file := firstFormat(t)
	require.Empty(t, file.keepLaterEdits(stored, stored.Generation))
}

func TestAFileThatHasCaughtUpByHandMayGoBack(t *testing.T) {
	stored := afterCommands(t)
	stored.caughtUp(stored.items())
	_, file := firstFormat(t)
	require.Empty(t, file.keepLaterEdits(stored, 0))
}

func TestAnOldFileBringsNoRemovedNodeBack(t *testing.T) {
	_, file := firstFormat(t)
	_, stored := firstFormat(t)
	stored.forgetNode("till-1")
	stored.advance(file, false)
	require.Equal(t, []item{"host 10.1.0.5"}, file.keepLaterEdits(stored, 0))
	require.Nil(t, findHost(file.spec, "10.1.0.5"))
}
