package controlplane

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

func TestOldEtcdDataIsRemovedUnlessRecentOrAmongNewestTwo(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.Mkdir(filepath.Join(dir, "member.mine"), 0o700))
	// moveAt sets etcd's data aside at that date, and lists dir. member.mine is a user's own copy, which must stay.
	moveAt := func(month time.Month, day int) []string {
		require.NoError(t, os.Mkdir(filepath.Join(dir, "member"), 0o700))
		require.NoError(t, host.Local().Run(t.Context(), moveEtcdData(dir, time.Date(2026, month, day, 0, 0, 0, 0, time.UTC))))
		entries, err := os.ReadDir(dir)
		require.NoError(t, err)
		return lists.Map(entries, os.DirEntry.Name)
	}
	moveAt(time.January, 1)
	moveAt(time.January, 2)
	require.Len(t, moveAt(time.January, 3), 4)
	require.Equal(t, []string{"member.20260103T000000", "member.20260601T000000", "member.mine"}, moveAt(time.June, 1))
}
