package main

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func modeOf(t *testing.T, path string) fs.FileMode {
	info, err := os.Stat(path)
	require.NoError(t, err)
	return info.Mode().Perm()
}

// The index is the default directory for volumes. It has a symlink to each volume that is elsewhere.
func TestVolumeIsFoundThroughTheIndexUntilItIsDeleted(t *testing.T) {
	index := t.TempDir()
	for _, parent := range []string{index, t.TempDir()} {
		require.NoError(t, os.Chmod(parent, 0o755))
		dir := filepath.Join(parent, "pvc-1")
		require.NoError(t, run("create", dir, index))
		require.NoError(t, os.WriteFile(filepath.Join(dir, "receipt"), nil, 0o600))
		require.NoError(t, run("create", dir, index))
		require.FileExists(t, filepath.Join(index, "pvc-1", "receipt"))
		require.Equal(t, fs.FileMode(0o777), modeOf(t, dir))
		require.Equal(t, fs.FileMode(0o700), modeOf(t, parent))

		require.NoError(t, run("delete", dir, index))
		require.NoError(t, run("delete", dir, index))
		require.NoDirExists(t, dir)
		require.NoFileExists(t, filepath.Join(index, "pvc-1"))
	}
}

func TestOtherContentOfTheDirectoryIsLeftAlone(t *testing.T) {
	parent, index := t.TempDir(), t.TempDir()
	photos := filepath.Join(parent, "photos")
	require.NoError(t, os.Mkdir(photos, 0o755))
	require.NoError(t, os.Chmod(parent, 0o755))
	require.NoError(t, run("create", filepath.Join(parent, "pvc-1"), index))
	require.Equal(t, fs.FileMode(0o755), modeOf(t, parent))
	require.ErrorContains(t, run("delete", photos, index), "not the directory of a volume")
	require.DirExists(t, photos)
}
