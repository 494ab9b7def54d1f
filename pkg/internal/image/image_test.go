package image_test

import (
	"archive/tar"
	"bytes"
	"context"
	"debug/elf"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/imagetest"
	"github.com/yurtadm/yurtadm/pkg/internal/image/source"
)

const noMediaType = ""

func sample(t *testing.T) *source.ClusterImage {
	return imagetest.Build(t, imagetest.Files{
		"Kubefile":   "FROM scratch\nKUBERNETES v1.36.8\nCOPY agent /usr/local/bin/\nCOPY agent.yaml .\nCONTAINER example.com/agent:1 agent\nDAEMON agent.yaml",
		"agent":      imagetest.Program(elf.EM_X86_64, "agent"),
		"agent.yaml": imagetest.Daemon("agent", "example.com/agent"),
	}.Options(t))
}

func verify(t *testing.T, data []byte) error {
	path := filepath.Join(t.TempDir(), "site.tar")
	require.NoError(t, os.WriteFile(path, data, 0o644))
	c, err := source.Open(t.Context(), path, source.Options{})
	if err != nil {
		return err
	}
	return c.Close()
}

type countingBlobs struct {
	image.Blobs
	opened int
}

func (c *countingBlobs) Open(ctx context.Context, digest v1.Hash) (io.ReadCloser, error) {
	c.opened++
	return c.Blobs.Open(ctx, digest)
}

func TestLoadReadsThreeBlobsAndReturnsEncodedImage(t *testing.T) {
	built := sample(t)
	blobs := &countingBlobs{Blobs: built.Blobs}
	loaded, err := image.Load(t.Context(), blobs, image.WithName(built.Image.Root, built.Image.Name))
	require.NoError(t, err)
	require.Empty(t, cmp.Diff(built.Image, loaded, cmpopts.EquateEmpty()))
	require.Equal(t, 3, blobs.opened)
}

func TestLoadRejectsOtherImagesAndNewerFormats(t *testing.T) {
	built := sample(t)
	_, err := image.Load(t.Context(), built.Blobs, built.Image.Containers[0].Root)
	require.ErrorContains(t, err, "is not a cluster image")

	blobs := image.MemoryBlobs{}
	root, err := image.AddIndex(blobs, []v1.Descriptor{{Digest: built.Image.Root.Digest, ArtifactType: "application/vnd.yurtadm.image.v3+json"}})
	require.NoError(t, err)
	_, err = image.Load(t.Context(), blobs, root)
	require.ErrorContains(t, err, "needs a newer yurtadm")
}

func TestWalkListsEachBlobOnceAndBeforeItsParents(t *testing.T) {
	built := sample(t)
	all, err := image.Walk(t.Context(), built.Blobs, built.Image.Root, built.Image.Containers[0].Root)
	require.NoError(t, err)
	copied := image.MemoryBlobs{}
	for _, desc := range all {
		require.NotContains(t, copied, desc.Digest)
		copied[desc.Digest], err = image.ReadBlob(t.Context(), built.Blobs, desc)
		require.NoError(t, err)
		imagetest.RequireComplete(t, copied, desc)
	}
	require.NoError(t, built.Image.Verify(t.Context(), copied))
}

func TestFlippedBitInAnyBlobIsReportedWithItsDigest(t *testing.T) {
	built := sample(t)
	archive, err := os.ReadFile(imagetest.Save(t, built))
	require.NoError(t, err)
	require.NoError(t, verify(t, archive))
	all, err := image.Walk(t.Context(), built.Blobs, built.Image.Root)
	require.NoError(t, err)
	for _, desc := range all {
		start := bytes.Index(archive, []byte(image.BlobPath(desc.Digest))) + 512
		for _, offset := range []int{0, int(desc.Size) - 1} {
			corrupt := slices.Clone(archive)
			corrupt[start+offset] ^= 1
			err := verify(t, corrupt)
			require.ErrorIs(t, err, image.ErrCorrupt)
			require.ErrorContains(t, err, "site.tar")
			require.ErrorContains(t, err, desc.Digest.String())
			switch {
			case desc.Digest == built.Image.Files["amd64"][0].Blob.Digest:
				require.ErrorContains(t, err, "file /usr/local/bin/agent")
			case desc.MediaType == types.OCILayerZStd:
				require.ErrorContains(t, err, "container example.com/agent:1")
			}
		}
	}
}

func TestTruncatedArchiveIsRejected(t *testing.T) {
	archive, err := os.ReadFile(imagetest.Save(t, sample(t)))
	require.NoError(t, err)
	const trailerSize = 1024
	for length := 512; length <= len(archive)-trailerSize; length += 256 {
		require.ErrorContains(t, verify(t, archive[:length]), "site.tar: the archive is truncated", "at %d of %d bytes", length, len(archive))
	}
	for _, data := range []string{"", "FROM scratch\n"} {
		require.ErrorContains(t, verify(t, []byte(data)), "site.tar: not a tar archive")
	}
}

func TestArchiveWithPathTraversalIsRejected(t *testing.T) {
	for _, name := range []string{"../outside", "/etc/outside", "blobs/../../outside"} {
		require.ErrorContains(t, verify(t, []byte(imagetest.Files{}.Tar(t, tar.Header{Name: name}))), name+`" has a path outside the archive`)
	}
}

func TestUnsafeFileIsRejected(t *testing.T) {
	for _, file := range []image.File{
		{Path: "/usr/../../x"}, {Path: "relative"}, {Path: "/"}, {Path: "/a//b"}, {Path: "/line\nbreak"},
		{Path: "/setuid", Mode: fs.ModeSetuid}, {Path: "/role", Role: "other"},
	} {
		require.Error(t, file.Validate(), file.Path)
	}

	// Encode rejects such a file, so the path is changed afterwards, as another program might have written it.
	built := sample(t)
	blobs, err := built.Image.Encode()
	require.NoError(t, err)
	index, err := image.ReadJSON[v1.IndexManifest](t.Context(), blobs, built.Image.Root)
	require.NoError(t, err)
	manifest, err := image.ReadJSON[v1.Manifest](t.Context(), blobs, index.Manifests[0])
	require.NoError(t, err)
	unsafeConfig := bytes.ReplaceAll(blobs[manifest.Config.Digest], []byte("/usr/local/bin/"), []byte("/usr/../../"))
	manifest.Config = blobs.Add(noMediaType, unsafeConfig)
	contents, err := image.AddJSON(blobs, manifest.MediaType, manifest)
	require.NoError(t, err)
	contents.ArtifactType = manifest.ArtifactType
	root, err := image.AddIndex(blobs, []v1.Descriptor{contents})
	require.NoError(t, err)
	_, err = image.Load(t.Context(), blobs, root)
	require.ErrorContains(t, err, `"/usr/../../agent"`)
}

func TestUnpackStopsAtExpectedSize(t *testing.T) {
	encoder, err := zstd.NewWriter(nil)
	require.NoError(t, err)
	blobs := image.MemoryBlobs{}
	expected := blobs.Add(noMediaType, []byte(strings.Repeat("a", 100)))
	file := image.File{Path: "/big", Size: expected.Size, Digest: expected.Digest, Blob: blobs.Add(image.FileType, encoder.EncodeAll(bytes.Repeat([]byte("a"), 8<<20), nil))}
	var out bytes.Buffer
	require.ErrorContains(t, file.Unpack(t.Context(), &out, blobs), "file /big is corrupt: it is larger than the expected 100 bytes")
	require.LessOrEqual(t, out.Len(), 100)
}

func TestDigestMismatchIsReportedWithoutReadingToEOF(t *testing.T) {
	blobs := image.MemoryBlobs{}
	desc := blobs.Add(noMediaType, []byte("right"))
	blobs[desc.Digest] = []byte("wrong")
	blob, err := image.OpenBlob(t.Context(), blobs, desc)
	require.NoError(t, err)
	_, err = io.CopyN(io.Discard, blob, desc.Size)
	require.ErrorIs(t, err, image.ErrCorrupt)
}
