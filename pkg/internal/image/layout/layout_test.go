package layout

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
)

func writeSquares(w io.Writer) error {
	for i := range 50000 {
		fmt.Fprintln(w, i*i)
	}
	return nil
}

func TestEncoderOutputMatchesCacheVersion(t *testing.T) {
	packed, err := NewDirectory(t.TempDir()).Compress(writeSquares)
	require.NoError(t, err)
	require.Equal(t, "compressed/v2/ 314d761c012813c3bc572d264bd05ad3031e15df3be85818ac7706cb88fffddc", compressCacheDir+" "+packed.Blob.Digest.Hex,
		"the encoder has changed: change the version in compressCacheDir, and update this value")
}

func TestCompressUsesCacheUnlessBlobIsCorrupt(t *testing.T) {
	directory, reads := NewDirectory(t.TempDir()), 0
	compress := func() (Compressed, int) {
		reads = 0
		packed, err := directory.Compress(func(w io.Writer) error { reads++; return writeSquares(w) })
		require.NoError(t, err)
		return packed, reads
	}
	first, cold := compress()
	second, warm := compress()
	require.NoError(t, os.WriteFile(directory.Path(image.BlobPath(first.Blob.Digest)), make([]byte, first.Blob.Size), 0o644))
	third, repaired := compress()
	// Compress reads its input once for the digest, and again on a cache miss.
	require.Equal(t, []int{2, 1, 2}, []int{cold, warm, repaired})
	require.Equal(t, []Compressed{first, first}, []Compressed{second, third})
	require.True(t, directory.Has(first.Blob))
}

func TestCompressRejectsChangingInput(t *testing.T) {
	reads := 0
	_, err := NewDirectory(t.TempDir()).Compress(func(w io.Writer) error { reads++; _, err := fmt.Fprint(w, reads); return err })
	require.ErrorContains(t, err, "changed while it was read")
}

func TestOnlyRegularFileIsReplaced(t *testing.T) {
	require.ErrorContains(t, WriteFile(t.TempDir(), writeSquares), "is not a regular file")
}

func TestFailedWriteKeepsOldFileAndLeavesNoTemporaryFile(t *testing.T) {
	name := filepath.Join(t.TempDir(), "site.tar")
	require.NoError(t, WriteFile(name, Bytes([]byte("old"))))
	require.Error(t, WriteFile(name, func(w io.Writer) error { return errors.Join(writeSquares(w), errors.New("disk full")) }))
	data, err := os.ReadFile(name)
	require.NoError(t, err)
	require.Equal(t, "old", string(data))
	files, err := os.ReadDir(filepath.Dir(name))
	require.NoError(t, err)
	require.Len(t, files, 1)
}
