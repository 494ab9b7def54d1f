package atomicfile

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestSymlinkIsReplacedAtomicallyAndDirectoryIsSynced(t *testing.T) {
	dir := t.TempDir()
	link := filepath.Join(dir, "current")
	var synced []string
	d := disk{rename: os.Rename, sync: func(f *os.File) error {
		require.Equal(t, dir, f.Name())
		target, _ := os.Readlink(link)
		synced = append(synced, target)
		return nil
	}}
	require.NoError(t, os.WriteFile(link, nil, 0o644))
	// An interrupted write has left its temporary name and that name's lock file.
	require.NoError(t, os.Symlink("interrupted", filepath.Join(dir, ".current.partial-1")))
	require.NoError(t, os.WriteFile(filepath.Join(dir, ".current.partial-1.lock"), nil, 0o600))
	for _, target := range []string{"a", "a", "b"} {
		require.NoError(t, d.symlink(target, link))
	}
	require.NoError(t, d.remove(link))
	require.NoError(t, d.remove(link))
	require.Equal(t, []string{"a", "b", ""}, synced)
	require.NoError(t, os.Remove(dir), "something was left behind")
}
