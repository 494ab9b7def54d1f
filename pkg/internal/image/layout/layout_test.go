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

func squares(w io.Writer) error {
	for i := range 50000 {
		fmt.Fprintln(w, i*i)
	}
	return nil
}

func TestTheEncoderStillGivesTheBytesThatCachesRemember(t *testing.T) {
	packed, err := At(t.TempDir()).Compress(squares)
	require.NoError(t, err)
	require.Equal(t, "compressed/v2/ 314d761c012813c3bc572d264bd05ad3031e15df3be85818ac7706cb88fffddc", recipes+" "+packed.Blob.Digest.Hex,
		"the encoder has changed: give recipes a new version, and put both here")
}

func TestCompressSkipsKnownBytesUnlessTheirBlobIsDamaged(t *testing.T) {
	folder, reads := At(t.TempDir()), 0
	compress := func() (Compressed, int) {
		reads = 0
		packed, err := folder.Compress(func(w io.Writer) error { reads++; return squares(w) })
		require.NoError(t, err)
		return packed, reads
	}
	first, cold := compress()
	second, warm := compress()
	require.NoError(t, os.WriteFile(folder.Path(image.BlobPath(first.Blob.Digest)), make([]byte, first.Blob.Size), 0o644))
	third, mended := compress()
	require.Equal(t, []int{2, 1, 2}, []int{cold, warm, mended})
	require.Equal(t, []Compressed{first, first}, []Compressed{second, third})
	require.True(t, folder.Has(first.Blob))
}

func TestCompressRefusesAnInputThatChanges(t *testing.T) {
	reads := 0
	_, err := At(t.TempDir()).Compress(func(w io.Writer) error { reads++; _, err := fmt.Fprint(w, reads); return err })
	require.ErrorContains(t, err, "changed while it was read")
}

func TestOnlyAPlainFileIsReplaced(t *testing.T) {
	require.ErrorContains(t, WriteFile(t.TempDir(), squares), "is not a plain file")
}

func TestAFailedWriteLeavesTheOldFileAndNothingElse(t *testing.T) {
	name := filepath.Join(t.TempDir(), "site.tar")
	require.NoError(t, WriteFile(name, Bytes([]byte("old"))))
	require.Error(t, WriteFile(name, func(w io.Writer) error { return errors.Join(squares(w), errors.New("disk full")) }))
	data, err := os.ReadFile(name)
	require.NoError(t, err)
	require.Equal(t, "old", string(data))
	files, err := os.ReadDir(filepath.Dir(name))
	require.NoError(t, err)
	require.Len(t, files, 1)
}
