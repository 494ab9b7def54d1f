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

func describe(t *testing.T, path, content string) File {
	t.Helper()
	digest, size, err := v1.SHA256(strings.NewReader(content))
	require.NoError(t, err)
	return File{Path: path, Mode: 0o755, Size: size, Digest: digest}
}

func from(r io.Reader) func() (io.ReadCloser, error) {
	return func() (io.ReadCloser, error) { return io.NopCloser(r), nil }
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

func TestBadContentIsRefusedByNameAndLeavesNothing(t *testing.T) {
	foreign := make([]byte, 64)
	copy(foreign, elf.ELFMAG)
	binary.LittleEndian.PutUint16(foreign[18:], uint16(elf.EM_MIPS))
	for want, test := range map[string]struct {
		stated string
		actual io.Reader
	}{
		"has digest":               {"new", strings.NewReader("neW")},
		"ends after 2 of 3":        {"new", strings.NewReader("ne")},
		"longer than the stated 3": {"new", strings.NewReader("newer")},
		"link down":                {"new", iotest.ErrReader(errors.New("link down"))},
		"a program for EM_MIPS":    {string(foreign), strings.NewReader(string(foreign))},
	} {
		file := describe(t, filepath.Join(t.TempDir(), "bridge"), test.stated)
		require.NoError(t, os.WriteFile(file.Path, []byte("old"), 0o755))
		_, err := file.Ensure(from(test.actual))
		require.ErrorContains(t, err, want)
		require.ErrorContains(t, err, file.Path)
		requireOnly(t, file.Path, "old")
	}
}

func TestTheRightContentIsNotFetchedAgain(t *testing.T) {
	file := describe(t, filepath.Join(t.TempDir(), "bridge"), "same")
	require.NoError(t, os.WriteFile(file.Path, []byte("same"), 0o600))
	for _, wantChanged := range []bool{true, false} {
		changed, err := file.Ensure(func() (io.ReadCloser, error) { return nil, errors.New("fetched") })
		require.NoError(t, err)
		require.Equal(t, wantChanged, changed, "only the mode needs mending")
	}
}

func TestWhatAPowerCutLeftIsRemoved(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, ".bridge.partial-123"), []byte("ne"), 0o600))
	require.NoError(t, os.WriteFile(filepath.Join(dir, ".bridge.partial-123.lock"), nil, 0o600))
	_, err := Write(filepath.Join(dir, "bridge"), 0o755, []byte("new"))
	require.NoError(t, err)
	requireOnly(t, filepath.Join(dir, "bridge"), "new")
}

func TestAProgramCanBeReplacedWhileItRuns(t *testing.T) {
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
	requireOnly(t, path, "new")
}
