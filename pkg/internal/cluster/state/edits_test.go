package state

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
)

// afterCommands returns the stored record after a join, a move of a node and an upgrade of a pool.
func afterCommands(t *testing.T) *Record {
	old := firstFormat(t)
	now := firstFormat(t)
	now.Spec.Hosts = append(now.Spec.Hosts, clusterfile.Host{Address: "10.1.0.6", Pool: "new"})
	now.EnsurePool("new").Site = "mast"
	FindHost(now.Spec, "10.1.0.5").Pool = "new"
	now.SetPins(Pins{Name: "one", Image: &ImageRef{Name: "site-v3", Root: root("3")}})
	now.Advance(old, "")
	return now
}

func TestAnOldFileUndoesNoCommand(t *testing.T) {
	stored := afterCommands(t)
	file := firstFormat(t)
	require.Equal(t, []Item{"host 10.1.0.5", "host 10.1.0.6", "pool new", "the image of pool one"}, file.KeepLaterEdits(stored, 0))
	require.Equal(t, stored.Items(), file.Items())
}

func TestAFileMayAskForWhatTheClusterNeverHad(t *testing.T) {
	file := firstFormat(t)
	file.SetPins(Pins{Name: "one", Image: &ImageRef{Name: "site-v4", Root: root("4")}})
	require.NotContains(t, file.KeepLaterEdits(afterCommands(t), 0), Item("the image of pool one"))
	require.Equal(t, "site-v4", file.Pins("one").Image.Name)
}

func TestAnExportedFileMayGoBack(t *testing.T) {
	stored := afterCommands(t)
	file := firstFormat(t)
	require.Empty(t, file.KeepLaterEdits(stored, stored.Generation))
}

func TestAFileThatHasCaughtUpByHandMayGoBack(t *testing.T) {
	stored := afterCommands(t)
	stored.DropMatchedEdits(stored.Items())
	file := firstFormat(t)
	require.Empty(t, file.KeepLaterEdits(stored, 0))
}

func TestAnOldFileBringsNoRemovedNodeBack(t *testing.T) {
	file := firstFormat(t)
	stored := firstFormat(t)
	stored.ForgetNode("till-1")
	stored.Advance(file, "")
	require.Equal(t, []Item{"host 10.1.0.5"}, file.KeepLaterEdits(stored, 0))
	require.Nil(t, FindHost(file.Spec, "10.1.0.5"))
}

// pinned returns the record after commands that have pinned pool one to each image in turn. "" unpins it.
func pinned(r *Record, digits ...string) *Record {
	for _, digit := range digits {
		next, pins := r.Clone(), Pins{Name: "one"}
		if digit != "" {
			pins.Image = &ImageRef{Root: root(digit)}
		}
		next.SetPins(pins)
		next.Advance(r, "")
		r = next
	}
	return r
}

func TestAFileMayPinAPoolThatWasPinnedAndUnpinned(t *testing.T) {
	unpinned := pinned(firstFormat(t), "")
	unpinned.Edits = nil
	stored, file := pinned(unpinned, "4", ""), pinned(unpinned, "4")
	for _, written := range []int64{0, unpinned.Generation} {
		require.Empty(t, file.Clone().KeepLaterEdits(stored, written))
	}
	// A file from the time of the pin is merely old.
	require.Equal(t, []Item{"the image of pool one"}, file.Clone().KeepLaterEdits(stored, file.Generation))
}

func TestEditsOfOneItemStayFewAndForgetNoValue(t *testing.T) {
	digits := strings.Split("3456789", "")
	stored := pinned(firstFormat(t), append(digits, "a")...)
	require.Len(t, stored.Edits, keptEdits)
	for _, digit := range append(digits, "2") {
		require.NotEmpty(t, pinned(firstFormat(t), digit).KeepLaterEdits(stored, 0), digit)
	}
}
