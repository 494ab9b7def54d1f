package history

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestReadsOfJournalsDoNotPushOutChanges(t *testing.T) {
	change, read := Entries{{Change: Change{Command: "yurtadm apply"}}}, Entries{{Change: Change{Command: NodeLogsCommand + " a"}}}
	require.Equal(t, slices.Concat(change, slices.Repeat(read, maxEntries-1)), dropOldNodeLogsEntries(slices.Concat(change, slices.Repeat(read, maxEntries))))
	require.Len(t, dropOldNodeLogsEntries(slices.Concat(slices.Repeat(change, maxEntries), read)), maxEntries+1, "a few reads are kept like any entry")
}
