package provision

import (
	"io"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
)

func TestProgramIsUnpackedOnceForAllHosts(t *testing.T) {
	encoder, err := zstd.NewWriter(nil)
	require.NoError(t, err)
	blobs, program := image.MemoryBlobs{}, []byte("program")
	plain, packed := image.MemoryBlobs{}.Add("", program), encoder.EncodeAll(program, nil)
	file := image.File{Path: "/program", Size: plain.Size, Digest: plain.Digest, Blob: image.MemoryBlobs{}.Add("", packed)}
	files := &fileCache{from: blobs, cached: map[v1.Hash][]byte{}}

	_, err = files.hostFile(t.Context(), file).Open()
	require.Error(t, err, "the image store is unavailable")
	blobs.Add("", packed)
	for range 2 {
		content, err := files.hostFile(t.Context(), file).Open()
		require.NoError(t, err)
		data, err := io.ReadAll(content)
		require.NoError(t, err)
		require.Equal(t, program, data)
		clear(blobs)
	}
}

func TestHostAliasesPreserveOtherLines(t *testing.T) {
	office := []string{"10.0.0.1 office hq"}
	added := withAliases("127.0.0.1 localhost\n10.9.9.9 old # yurtadm\n::1 six", office)
	require.Equal(t, "127.0.0.1 localhost\n::1 six\n10.0.0.1 office hq # yurtadm\n", added)
	require.Equal(t, added+"1.2.3.4 theirs", withAliases(added+"1.2.3.4 theirs", office))
}

func TestLocalhostIsAddedOnlyWhileTheHostLacksIt(t *testing.T) {
	const six, four = "::1 localhost\n", "127.0.0.1 localhost"
	added := withAliases(six, []string{"10.9.9.9 db"})
	require.Equal(t, six+"10.9.9.9 db # yurtadm\n"+four+" # yurtadm\n", added)
	require.Equal(t, added, withAliases(added, []string{"10.9.9.9 db"}))
	require.Equal(t, six+four+"\n", withAliases(added+four, nil))
}
