package nodetest

import (
	"bytes"
	"os"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/partial"
	"github.com/google/go-containerregistry/pkg/v1/random"
	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/store"
)

// PutBlob stores a blob in each of the directories.
func PutBlob(t *testing.T, data []byte, dirs ...string) v1.Descriptor {
	t.Helper()
	digest, size, err := v1.SHA256(bytes.NewReader(data))
	require.NoError(t, err)
	for _, dir := range dirs {
		require.NoError(t, os.MkdirAll(store.BlobDir(dir), 0o755))
		require.NoError(t, os.WriteFile(store.BlobPath(dir, digest), data, 0o644))
	}
	return v1.Descriptor{Digest: digest, Size: size}
}

// PutImage stores a new container image of four blobs in each of the directories, in the same order as
// yurtadm: first the blobs, then the store's index.
func PutImage(t *testing.T, name string, dirs ...string) v1.Image {
	t.Helper()
	img, err := random.Image(4096, 2)
	require.NoError(t, err)
	root, err := partial.Descriptor(img)
	require.NoError(t, err)
	for _, dir := range dirs {
		require.NoError(t, layout.Path(dir).WriteImage(img))
		EditIndex(t, dir, func(index *store.Index) { index.AddContainer(image.ContainerImage{Name: name, Root: *root}) })
	}
	return img
}

// EditIndex changes an image store's index. It increments the index's Generation, by which control planes find the
// newest copy.
func EditIndex(t *testing.T, dir string, edit func(*store.Index)) {
	t.Helper()
	var index store.Index
	if data, err := os.ReadFile(store.IndexPath(dir)); err == nil {
		index, err = store.ParseIndex(data)
		require.NoError(t, err)
	}
	edit(&index)
	index.Generation++
	data, err := index.Marshal()
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(store.IndexPath(dir), data, 0o644))
}
