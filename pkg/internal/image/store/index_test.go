package store

import (
	"os"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
)

func root(digit string) v1.Descriptor {
	return v1.Descriptor{MediaType: types.OCIImageIndex, Size: 7, Digest: v1.Hash{Algorithm: "sha256", Hex: strings.Repeat(digit, 64)}}
}

func sample() Index {
	return Index{
		Generation: 3,
		ClusterImages: []ClusterImage{
			{"site", root("1"), []image.ContainerImage{{Name: "a.test/pause:1", Root: root("a")}, {Name: "a.test/agent:1", Root: root("b")}}},
			{"site", root("2"), []image.ContainerImage{{Name: "a.test/pause:1", Root: root("a")}, {Name: "a.test/agent:1", Root: root("c")}}},
		},
		UserContainerImages: []image.ContainerImage{{Name: "a.test/app:1", Root: root("d")}},
	}
}

func TestIndexRoundTripsAndIsValidOCILayout(t *testing.T) {
	want := sample()
	data, err := want.Marshal()
	require.NoError(t, err)
	got, err := ParseIndex(data)
	require.NoError(t, err)
	require.Equal(t, want, got)

	dir := t.TempDir()
	require.NoError(t, os.WriteFile(IndexPath(dir), data, 0o600))
	index, err := layout.ImageIndexFromPath(dir)
	require.NoError(t, err)
	manifest, err := index.IndexManifest()
	require.NoError(t, err)
	require.Len(t, manifest.Manifests, 7)
}

func TestParseIndexReportsCause(t *testing.T) {
	index := sample()
	data, err := index.Marshal()
	require.NoError(t, err)
	for want, edit := range map[string][2]string{
		"corrupt":             {"]", ""},
		`format "2"`:          {`version":"1"`, `version":"2"`},
		"no valid generation": {`generation":"3"`, `generation":"-3"`},
		"unexpected kind":     {kindClusterImage, kindBundledContainer},
		"no digest":           {`"digest"`, `"x"`},
	} {
		_, err := ParseIndex([]byte(strings.Replace(string(data), edit[0], edit[1], 1)))
		require.ErrorContains(t, err, want)
	}
}

func TestEditsReportWhetherTheyChangedAnything(t *testing.T) {
	index := sample()
	require.False(t, index.AddClusterImage(index.ClusterImages[0]))
	require.False(t, index.AddContainer(index.UserContainerImages[0]))
	require.False(t, index.RemoveClusterImage(root("9").Digest))
	require.False(t, index.RemoveContainer("a.test/pause:1"))
	require.Equal(t, sample(), index)

	require.True(t, index.AddContainer(image.ContainerImage{Name: "a.test/app:1", Root: root("e")}))
	require.True(t, index.RemoveClusterImage(root("1").Digest))
	require.Equal(t, []v1.Descriptor{root("2"), root("e"), root("a"), root("c")}, index.Roots())
	require.True(t, index.RemoveContainer("a.test/app:1"))
	require.Empty(t, index.UserContainerImages)
}

func TestOnlyAddedImageOverridesTag(t *testing.T) {
	index := sample()
	got, _ := index.Resolve("a.test/agent:1")
	require.Equal(t, root("b"), got)
	index.AddContainer(image.ContainerImage{Name: "a.test/agent:1", Root: root("f")})
	got, _ = index.Resolve("a.test/agent:1")
	require.Equal(t, root("f"), got)
	_, found := index.Resolve("a.test/agent:2")
	require.False(t, found)
}

func TestNewestTakesHighestGenerationAndMergesTies(t *testing.T) {
	old := Index{Generation: 2, UserContainerImages: []image.ContainerImage{{Name: "a.test/removed:1", Root: root("8")}}}
	require.Equal(t, sample(), Newest(old, sample(), old, sample()))

	sameGeneration := Index{Generation: 3, UserContainerImages: []image.ContainerImage{{Name: "a.test/other:1", Root: root("9")}}}
	want := sample()
	want.UserContainerImages = append(want.UserContainerImages, sameGeneration.UserContainerImages...)
	require.Equal(t, want, Newest(sample(), sameGeneration))
}

func TestContainerOriginIsStoredAndRemovedWithContainer(t *testing.T) {
	origin := root("e")
	origin.MediaType = image.OriginType
	plain := image.ContainerImage{Name: "a.test/shop:1", Root: root("f")}
	withOrigin := image.ContainerImage{Name: plain.Name, Root: plain.Root, Origin: &origin}
	index := Index{UserContainerImages: []image.ContainerImage{plain}, ClusterImages: []ClusterImage{{"site", root("1"), []image.ContainerImage{withOrigin}}}}
	require.True(t, index.AddContainer(withOrigin), "adding an image again stores the missing origin")
	require.False(t, index.AddContainer(withOrigin))
	require.False(t, index.AddContainer(plain))

	data, err := index.Marshal()
	require.NoError(t, err)
	parsed, err := ParseIndex(data)
	require.NoError(t, err)
	require.Equal(t, index, Newest(parsed, parsed))
	require.Contains(t, parsed.Roots(), origin)
	parsed.RemoveClusterImage(root("1").Digest)
	parsed.RemoveContainer(withOrigin.Name)
	require.Empty(t, parsed.Roots())
}
