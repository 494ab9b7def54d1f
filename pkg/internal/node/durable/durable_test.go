package durable

import (
	"debug/elf"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/require"
)

func expectedFile(t *testing.T, path, content string) File {
	t.Helper()
	digest, size, err := v1.SHA256(strings.NewReader(content))
	require.NoError(t, err)
	return File{Path: path, Mode: 0o755, Size: size, Digest: digest}
}

func opener(r io.Reader) func() (io.ReadCloser, error) {
	return func() (io.ReadCloser, error) { return io.NopCloser(r), nil }
}

func requireOnlyFile(t *testing.T, path, content string) {
	t.Helper()
	got, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Equal(t, content, string(got))
	entries, err := os.ReadDir(filepath.Dir(path))
	require.NoError(t, err)
	require.Len(t, entries, 1)
}

func TestInvalidContentIsRejectedWithPathAndLeavesNoTemporaryFile(t *testing.T) {
	otherArch := make([]byte, 64)
	copy(otherArch, elf.ELFMAG)
	binary.LittleEndian.PutUint16(otherArch[18:], uint16(elf.EM_MIPS))
	for want, test := range map[string]struct {
		expected string
		actual   io.Reader
	}{
		"has digest":                 {"new", strings.NewReader("neW")},
		"truncated after 2 of 3":     {"new", strings.NewReader("ne")},
		"longer than the expected 3": {"new", strings.NewReader("newer")},
		"link down":                  {"new", iotest.ErrReader(errors.New("link down"))},
		"built for EM_MIPS":          {string(otherArch), strings.NewReader(string(otherArch))},
	} {
		file := expectedFile(t, filepath.Join(t.TempDir(), "bridge"), test.expected)
		require.NoError(t, os.WriteFile(file.Path, []byte("old"), 0o755))
		_, err := file.Ensure(opener(test.actual))
		require.ErrorContains(t, err, want)
		require.ErrorContains(t, err, file.Path)
		requireOnlyFile(t, file.Path, "old")
	}
}

func TestMatchingContentIsNotFetchedAgain(t *testing.T) {
	file := expectedFile(t, filepath.Join(t.TempDir(), "bridge"), "same")
	require.NoError(t, os.WriteFile(file.Path, []byte("same"), 0o600))
	for _, wantChanged := range []bool{true, false} {
		changed, err := file.Ensure(func() (io.ReadCloser, error) { return nil, errors.New("fetched") })
		require.NoError(t, err)
		require.Equal(t, wantChanged, changed, "only the mode needs repair")
	}
}

func TestTemporaryFilesFromPowerLossAreRemoved(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, ".bridge.partial-123"), []byte("ne"), 0o600))
	require.NoError(t, os.WriteFile(filepath.Join(dir, ".bridge.partial-123.lock"), nil, 0o600))
	_, err := Write(filepath.Join(dir, "bridge"), 0o755, []byte("new"))
	require.NoError(t, err)
	requireOnlyFile(t, filepath.Join(dir, "bridge"), "new")
}

func TestProgramCanBeReplacedWhileItRuns(t *testing.T) {
	program, err := os.ReadFile("/bin/sh")
	require.NoError(t, err)
	path := filepath.Join(t.TempDir(), "sh")
	_, err = Write(path, 0o755, program)
	require.NoError(t, err)
	running := exec.Command(path)
	stdin, err := running.StdinPipe()
	require.NoError(t, err)
	require.NoError(t, running.Start())

	_, err = Write(path, 0o755, []byte("new"))
	require.NoError(t, err)
	require.NoError(t, stdin.Close())
	require.NoError(t, running.Wait())
	requireOnlyFile(t, path, "new")
}
