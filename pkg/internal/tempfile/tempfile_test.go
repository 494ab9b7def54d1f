package tempfile

import (
	"bufio"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
)

const writerVariable = "YURTADM_TEST_WRITER"

// TestMain is also the child process: it fills a directory, prints its path, and waits to be killed.
func TestMain(m *testing.M) {
	if os.Getenv(writerVariable) == "" {
		os.Exit(m.Run())
	}
	dir, err := NewDir("build")
	if err != nil || os.WriteFile(filepath.Join(dir.Path, "layer"), []byte("partial"), 0o600) != nil {
		os.Exit(1)
	}
	fmt.Println(dir.Path)
	_, _ = io.Copy(io.Discard, os.Stdin)
	_ = dir.Close()
}

func names(t *testing.T, dir string) []string {
	t.Helper()
	found, err := fs.Glob(os.DirFS(dir), "*")
	require.NoError(t, err)
	return found
}

func TestFilesAreKeptWhileTheirProcessRunsAndRemovedAfterKill(t *testing.T) {
	dir := t.TempDir()
	writer := exec.CommandContext(t.Context(), os.Args[0])
	writer.Env = append(os.Environ(), writerVariable+"=1", "TMPDIR="+dir)
	_, err := writer.StdinPipe()
	require.NoError(t, err)
	out, err := writer.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, writer.Start())
	line, err := bufio.NewReader(out).ReadString('\n')
	require.NoError(t, err)
	childDir := strings.TrimSpace(line)
	require.NoError(t, os.Chtimes(childDir, time.Time{}, time.Now().Add(-2*abandonedAge)))
	rerun := func() {
		name, err := Reserve(filepath.Join(dir, "another.tar"))
		require.NoError(t, err)
		require.NoError(t, name.Close())
	}

	rerun()
	require.FileExists(t, filepath.Join(childDir, "layer"))

	require.NoError(t, writer.Process.Kill())
	require.Error(t, writer.Wait())
	rerun()
	require.Empty(t, names(t, dir))
}

func TestOldFilesOfEarlierReleasesAreRemovedAndUserFilesKept(t *testing.T) {
	dir := t.TempDir()
	users := []string{".a.partial-1.txt", ".lock", ".partial-notes", "a.partial-1", "a.partial-1.lock"}
	for _, name := range append([]string{".partial-1", ".bridge.partial-2"}, users...) {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), nil, 0o600))
		require.NoError(t, os.Chtimes(filepath.Join(dir, name), time.Time{}, time.Now().Add(-2*abandonedAge)))
	}
	require.NoError(t, os.WriteFile(filepath.Join(dir, ".partial-3"), nil, 0o600))
	RemoveAbandoned(dir)
	require.ElementsMatch(t, append(users, ".partial-3"), names(t, dir))
}

func TestConcurrentWritersNeverRemoveEachOthersFiles(t *testing.T) {
	dir := t.TempDir()
	target := filepath.Join(dir, strings.Repeat("名", 85)) // 255 bytes, the longest file name.
	var group errgroup.Group
	for range 8 {
		group.Go(func() error {
			for range 100 {
				name, err := Reserve(target)
				if err != nil {
					return err
				}
				if err := os.WriteFile(name.Path, nil, 0o600); err != nil {
					return err
				}
				RemoveAbandoned(dir)
				if _, err := os.Stat(name.Path + lockSuffix); err != nil {
					return err
				}
				if err := os.Rename(name.Path, target); err != nil {
					return err
				}
				if err := name.Close(); err != nil {
					return err
				}
			}
			return nil
		})
	}
	require.NoError(t, group.Wait())
	require.Equal(t, []string{filepath.Base(target)}, names(t, dir))
}

func TestUnusableTemporaryDirectoryIsReportedWithFix(t *testing.T) {
	missing := filepath.Join(t.TempDir(), "missing")
	t.Setenv("TMPDIR", missing)
	_, err := NewDir("build")
	require.ErrorContains(t, err, "temporary files in "+missing+": no such file or directory; set TMPDIR")
	full := &fs.PathError{Op: "write", Path: ".build.partial-1/layer", Err: syscall.ENOSPC}
	require.ErrorContains(t, ExplainDiskFull(full), "temporary files in "+missing+": no space left on device; set TMPDIR")
	require.Equal(t, io.ErrUnexpectedEOF, ExplainDiskFull(io.ErrUnexpectedEOF))
}
