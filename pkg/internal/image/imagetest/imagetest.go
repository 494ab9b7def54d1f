// Package imagetest builds small cluster images for tests.
package imagetest

import (
	"archive/tar"
	"bytes"
	"debug/elf"
	"encoding/binary"
	"io"
	"log"
	"maps"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/builder"
	"github.com/yurtadm/yurtadm/pkg/internal/image/source"
)

// Files maps paths to file contents.
type Files map[string]string

// Write puts the files in a new directory.
func (f Files) Write(t testing.TB) string {
	t.Helper()
	dir := t.TempDir()
	for name, content := range f {
		name = filepath.Join(dir, name)
		require.NoError(t, os.MkdirAll(filepath.Dir(name), 0o755))
		require.NoError(t, os.WriteFile(name, []byte(content), 0o644))
	}
	return dir
}

// Tar returns the files as a tar archive, followed by entries without a body.
func (f Files) Tar(t testing.TB, more ...tar.Header) string {
	t.Helper()
	var data bytes.Buffer
	archive := tar.NewWriter(&data)
	for _, name := range slices.Sorted(maps.Keys(f)) {
		require.NoError(t, archive.WriteHeader(&tar.Header{Name: name, Size: int64(len(f[name])), Mode: 0o644}))
		_, err := io.WriteString(archive, f[name])
		require.NoError(t, err)
	}
	for _, header := range more {
		require.NoError(t, archive.WriteHeader(&header))
	}
	require.NoError(t, archive.Close())
	return data.String()
}

// Options returns the options for building files, with a cache and a local store of their own.
func (f Files) Options(t testing.TB) builder.Options {
	t.Helper()
	return builder.Options{Dir: f.Write(t), Cache: t.TempDir(), Sources: source.Options{LocalStore: source.LocalStore(t.TempDir())}}
}

// Build builds an image that stays open until the test ends.
func Build(t testing.TB, opts builder.Options) *source.ClusterImage {
	t.Helper()
	built, err := builder.Build(t.Context(), opts)
	require.NoError(t, err)
	t.Cleanup(func() { built.Close() })
	require.NoError(t, built.Image.Verify(t.Context(), built.Blobs))
	return built
}

// Save writes an image to a new archive and returns its path.
func Save(t testing.TB, c *source.ClusterImage) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "image.tar")
	require.NoError(t, c.Save(t.Context(), path, nil))
	return path
}

// Program returns the header of a static Linux program for an architecture, followed by text.
func Program(machine elf.Machine, text string) string {
	header := elf.Header64{Type: uint16(elf.ET_EXEC), Machine: uint16(machine), Version: uint32(elf.EV_CURRENT), Ehsize: 64}
	copy(header.Ident[:], elf.ELFMAG+string([]byte{byte(elf.ELFCLASS64), byte(elf.ELFDATA2LSB), byte(elf.EV_CURRENT)}))
	data, _ := binary.Append(nil, binary.LittleEndian, header) // a struct of fixed size always encodes
	return string(data) + text
}

// Daemon returns a DaemonSet that runs an image. The image's name is on line 8, which tests expect in errors.
func Daemon(name, image string) string {
	return `apiVersion: apps/v1
kind: DaemonSet
metadata: {name: ` + name + `}
spec:
  template:
    spec:
      containers:
      - {name: main, image: "` + image + `"}
`
}

// Registry starts a registry in memory, and returns it and its host. It isolates the test from the user's settings.
func Registry(t testing.TB) (*httptest.Server, string) {
	t.Helper()
	for _, variable := range []string{"HOME", "DOCKER_CONFIG", "XDG_RUNTIME_DIR"} {
		t.Setenv(variable, t.TempDir())
	}
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	t.Cleanup(server.Close)
	return server, strings.TrimPrefix(server.URL, "http://")
}

// RequireComplete verifies root and every blob that it references.
func RequireComplete(t testing.TB, blobs image.Blobs, root v1.Descriptor) {
	t.Helper()
	all, err := image.Walk(t.Context(), blobs, root)
	require.NoError(t, err)
	for _, desc := range all {
		require.NoError(t, image.CopyBlob(t.Context(), io.Discard, blobs, desc))
	}
}
