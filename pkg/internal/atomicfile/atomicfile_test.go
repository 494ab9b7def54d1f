package atomicfile

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

func writeNew(f *File) error {
	_, err := io.WriteString(f, "new")
	return err
}

func requireOnly(t *testing.T, path, content string) {
	t.Helper()
	got, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Equal(t, content, string(got))
	entries, err := os.ReadDir(filepath.Dir(path))
	require.NoError(t, err)
	require.Len(t, entries, 1)
}

func TestFileIsSyncedBeforeRenameAndDirectoryAfter(t *testing.T) {
	root := t.TempDir()
	dir := filepath.Join(root, "cni")
	path := filepath.Join(dir, "bridge")
	var calls []string
	d := disk{
		sync: func(f *os.File) error {
			info, err := f.Stat()
			require.NoError(t, err)
			if info.IsDir() {
				calls = append(calls, "sync "+f.Name())
				return nil
			}
			require.EqualValues(t, len("new"), info.Size())
			require.EqualValues(t, 0o755, info.Mode())
			require.NoFileExists(t, path)
			calls = append(calls, "sync temp")
			return nil
		},
		rename: func(from, to string) error {
			require.Equal(t, dir, filepath.Dir(from))
			calls = append(calls, "rename")
			return os.Rename(from, to)
		},
	}
	require.NoError(t, d.mkdirAll(dir, 0o755))
	require.NoError(t, d.write(path, 0o755, writeNew))
	require.Equal(t, []string{"sync " + root, "sync temp", "rename", "sync " + dir}, calls)
	requireOnly(t, path, "new")
}

func TestFullDiskKeepsOldFileAndErrorNamesTargetPath(t *testing.T) {
	path := filepath.Join(t.TempDir(), "site.tar")
	require.NoError(t, WriteBytes(path, 0o644, []byte("old")))
	want := "write " + path + ": no space left on device; free space on that disk, and try again"

	fullAtSync := disk{rename: os.Rename, sync: func(f *os.File) error { return &fs.PathError{Op: "sync", Path: f.Name(), Err: syscall.ENOSPC} }}
	require.EqualError(t, fullAtSync.write(path, 0o644, writeNew), want)
	requireOnly(t, path, "old")

	full, err := os.OpenFile("/dev/full", os.O_WRONLY, 0)
	require.NoError(t, err)
	defer full.Close()
	for _, reworded := range []error{nil, errors.New("the archive is corrupt")} {
		err := Write(path, 0o644, func(f *File) error {
			f.temp = full
			require.ErrorIs(t, writeNew(f), syscall.ENOSPC)
			return reworded
		})
		require.EqualError(t, err, want)
		requireOnly(t, path, "old")
	}
}

func TestMissingDirectoryErrorNamesTargetPath(t *testing.T) {
	path := filepath.Join(t.TempDir(), "missing", "site.tar")
	require.EqualError(t, Write(path, 0o644, writeNew), "write "+path+": no such file or directory")
}

func TestUnsupportedDirectorySyncIsIgnoredButIOErrorIsNot(t *testing.T) {
	for cause, want := range map[error]error{syscall.EINVAL: nil, syscall.ENOTSUP: nil, syscall.EIO: syscall.EIO} {
		dir := t.TempDir()
		d := disk{rename: os.Rename, sync: func(f *os.File) error {
			if f.Name() == dir {
				return cause
			}
			return nil
		}}
		require.ErrorIs(t, d.write(filepath.Join(dir, "a"), 0o600, writeNew), want)
	}
}
