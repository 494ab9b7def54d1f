package source_test

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/image/imagetest"
	"github.com/yurtadm/yurtadm/pkg/internal/image/source"
)

func saveGzipped(t *testing.T, c *source.ClusterImage) string {
	path := imagetest.Save(t, c)
	require.NoError(t, exec.CommandContext(t.Context(), "gzip", path).Run())
	return path + ".gz"
}

func readFile(t *testing.T, path string) string {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(data)
}

func TestGzippedImageOpensAndLeavesNoTemporaryFile(t *testing.T) {
	built, tempDir := buildSampleImage(t, "1"), t.TempDir()
	path := saveGzipped(t, built)
	t.Setenv("TMPDIR", tempDir)
	require.Equal(t, built.Image.Root, open(t, path, source.Options{}).Image.Root)
	left, err := os.ReadDir(tempDir)
	require.NoError(t, err)
	require.Empty(t, left, "no file may exist even while the image is open, so that kill -9 leaves none")

	interrupted, cancel := context.WithCancel(t.Context())
	cancel()
	_, _, err = source.OpenArchive(interrupted, path)
	require.ErrorIs(t, err, context.Canceled)

	t.Setenv("TMPDIR", filepath.Join(tempDir, "missing"))
	require.Regexp(t, `image.tar.gz: cannot decompress it into .*missing: no such file or directory\nset TMPDIR`, openErrorText(t, path, source.Options{}))
}

func TestArchiveIsCompressedByExtensionAndSigningKeepsCompression(t *testing.T) {
	built, dir := buildSampleImage(t, "1"), t.TempDir()
	signer, public := newKey(t)
	const noLocalStore = ""
	// An uncompressed archive starts with the name of its first file, "oci-layout".
	for name, magic := range map[string]string{"a.tar": "oci-", "a.tar.gz": "\x1f\x8b", "a.tgz": "\x1f\x8b", "a.tar.zst": "\x28\xb5"} {
		path, renamed := filepath.Join(dir, name), filepath.Join(dir, "renamed")
		require.NoError(t, built.Save(t.Context(), path, nil))
		require.True(t, built.IsSavedIn(t.Context(), path))
		require.NoError(t, os.Rename(path, renamed))
		require.NoError(t, open(t, renamed, source.Options{}).Sign(t.Context(), signer, noLocalStore))
		require.Equal(t, magic, readFile(t, renamed)[:len(magic)], name)
		open(t, renamed, source.Options{Key: public})
	}
}

func TestUnreadableCompressedArchiveReportsCause(t *testing.T) {
	whole := readFile(t, saveGzipped(t, buildSampleImage(t, "1")))
	for data, want := range map[string]string{
		whole[:len(whole)/2]:       "app.tar: the compressed data is corrupt: it is truncated",
		whole[:len(whole)-1]:       "app.tar: the compressed data is corrupt: it is truncated",
		"\x28\xb5\x2f\xfd\x00\x90": "app.tar: it is compressed with a zstd window of 256 MiB",
		"\xfd7zXZ\x00":             "app.tar is compressed with xz",
		"BZh91AY":                  "app.tar is compressed with bzip2",
	} {
		path := filepath.Join(imagetest.Files{"app.tar": data}.Write(t), "app.tar")
		require.Contains(t, openErrorText(t, path, source.Options{}), want)
		_, err := source.OpenContainers(t.Context(), path, source.Options{})
		require.ErrorContains(t, err, want)
	}
}
