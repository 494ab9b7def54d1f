package objects

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

func TestARestoredListHasEveryRevokedNodeWithItsNewestEntry(t *testing.T) {
	newer, err := parseRevokedCopy([]byte("20\n" + `{"version": 1, "nodes": {"a": "", "b": "id"}}`))
	require.NoError(t, err)
	older := RevokedCopy{time.Unix(10, 0), nodeconfig.Removed{"a": "old", "c": ""}}
	require.Equal(t, RevokedCopy{time.Unix(20, 0), nodeconfig.Removed{"a": "", "b": "id", "c": ""}}, mergeRevoked([]RevokedCopy{newer, older}))
	_, err = parseRevokedCopy([]byte("20\n{"))
	require.Error(t, err)
}

func TestABackupsListTakesLaterRemovalsAndRenewals(t *testing.T) {
	survivor := RevokedCopy{time.Unix(20, 0), nodeconfig.Removed{"stolen": "", "replaced": "first renewed"}}
	list := nodeconfig.Removed{"replaced": "first", "earlier": ""}
	survivor.MergeInto(list, time.Unix(10, 0))
	require.Equal(t, nodeconfig.Removed{"stolen": "", "replaced": "first renewed", "earlier": ""}, list)

	// A host that was down since before the backup lets nobody back in.
	list = nodeconfig.Removed{"replaced": ""}
	survivor.MergeInto(list, time.Unix(30, 0))
	require.Equal(t, nodeconfig.Removed{"stolen": "", "replaced": ""}, list)
}
