package layerdelta

import (
	"encoding/json"
	"runtime"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
)

func TestNamesAreCompletedAsContainerdDoes(t *testing.T) {
	for name, want := range map[string]imageName{
		"nginx":                          {"docker.io/library/nginx", "latest", ""},
		"docker.io/nginx:1":              {"docker.io/library/nginx", "1", ""},
		"team/web:1":                     {"docker.io/team/web", "1", ""},
		"localhost/web":                  {"localhost/web", "latest", ""},
		"example.com:5000/web":           {"example.com:5000/web", "latest", ""},
		"example.com/a/web:2@sha256:abc": {"example.com/a/web", "2", "sha256:abc"},
	} {
		require.Equal(t, want, parseName(name), name)
	}
}

func TestOnlyOrdinaryLayersOfThisPlatformAreLoaded(t *testing.T) {
	blobs := image.MemoryBlobs{}
	diffID := blobs.Add("", []byte("content")).Digest
	load := func(arch string, layerType types.MediaType, diffIDs ...v1.Hash) (platformImage, error) {
		config, err := json.Marshal(v1.ConfigFile{RootFS: v1.RootFS{DiffIDs: diffIDs}})
		require.NoError(t, err)
		manifest, err := image.AddJSON(blobs, types.OCIManifestSchema1, v1.Manifest{Config: blobs.Add("", config), Layers: []v1.Descriptor{blobs.Add(layerType, []byte("blob"))}})
		require.NoError(t, err)
		manifest.Platform = &v1.Platform{OS: "linux", Architecture: arch}
		root, err := image.AddIndex(blobs, []v1.Descriptor{{Digest: diffID, Platform: &v1.Platform{OS: "windows", Architecture: arch}}, manifest})
		require.NoError(t, err)
		return loadImage(root.Digest, func(digest v1.Hash) ([]byte, error) { return readDocument(t.Context(), blobs, digest) })
	}
	loaded, err := load(runtime.GOARCH, types.DockerLayer, diffID)
	require.NoError(t, err)
	require.Equal(t, diffID, loaded.layers[0].diffID)
	_, err = load("other", types.DockerLayer, diffID)
	require.ErrorIs(t, err, errUnsupported)
	_, err = load(runtime.GOARCH, types.OCILayer+"+encrypted", diffID)
	require.ErrorIs(t, err, errUnsupported)
	_, err = load(runtime.GOARCH, types.DockerLayer)
	require.ErrorIs(t, err, errUnsupported)
}

func TestASmallLayerIsNotRebuiltAboveALargeOneWithoutADelta(t *testing.T) {
	ofSize := func(mebibytes int64) layer { return layer{blob: v1.Descriptor{Size: mebibytes << 20}} }
	// The list has the layers below it, which would have to be downloaded whole.
	require.True(t, isWorthRebuilding(ofSize(1), []missingLayer{{layer: ofSize(20)}}))
	require.False(t, isWorthRebuilding(ofSize(1), []missingLayer{{layer: ofSize(20)}, {layer: ofSize(20)}}))
	require.True(t, isWorthRebuilding(ofSize(600), []missingLayer{{layer: ofSize(500)}}))
}
