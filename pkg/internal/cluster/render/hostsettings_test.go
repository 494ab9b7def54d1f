package render

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/release"
)

func imageWithFiles(paths ...string) *image.Image {
	img := &image.Image{Kubernetes: "v1.36.8", Labels: map[string]string{release.HostSettingsLabel: "1"}, Files: map[string][]image.File{}}
	blob := image.MemoryBlobs{}.Add("", nil)
	for _, path := range append(paths, state.ProgramDir+"yurt-node") {
		img.Files["amd64"] = append(img.Files["amd64"], image.File{Path: path, Digest: blob.Digest, Blob: blob})
	}
	return img
}

func releaseOf(t *testing.T, img *image.Image, spec clusterfile.Cluster, role image.Role) (release.Release, release.HostSettings) {
	spec.Default()
	multiArch, err := MultiArchRelease(img, &spec, role)
	require.NoError(t, err)
	settings, err := multiArch.ForArch("amd64").HostSettings()
	require.NoError(t, err)
	return multiArch.ForArch("amd64"), settings
}

func TestReleaseCarriesRegistriesMTUsAndPlainFiles(t *testing.T) {
	img := imageWithFiles("/etc/site.conf")
	spec := clusterfile.Cluster{MTU: 1400, Registries: []release.Registry{{Name: "a.example"}}, Pools: []clusterfile.Pool{{Name: "shop", MTU: 1200}, {Name: "other"}}}
	r, settings := releaseOf(t, img, spec, image.Nodes)
	require.Equal(t, release.HostSettings{Format: 1, Registries: spec.Registries, MTU: release.MTU{Default: 1400, Pools: map[string]int{"shop": 1200}}, PlainFiles: true}, settings)
	require.Equal(t, img.Files["amd64"][:1], r.PlainFiles())
	require.Empty(t, HostSettingsWarnings(img, &spec))

	r, settings = releaseOf(t, img, spec, image.ControlPlanes)
	require.Equal(t, release.HostSettings{Format: 1, Registries: spec.Registries, MTU: release.MTU{Default: 1400}}, settings)
	require.Empty(t, r.PlainFiles())
}

func TestEarlierImageKeepsItsRelease(t *testing.T) {
	img, spec := imageWithFiles("/etc/site.conf"), clusterfile.Cluster{MTU: 1400}
	img.Labels = nil
	r, _ := releaseOf(t, img, spec, image.Nodes)
	require.Equal(t, img.Files["amd64"][1:], r.Files)
	require.Len(t, r.Settings, 1)
	require.Contains(t, HostSettingsWarnings(img, &spec)[0], "ignore spec.registries and mtu")
	require.Empty(t, HostSettingsWarnings(img, &clusterfile.Cluster{}))
}

func TestTooManyPlainFilesStayOutOfTheRelease(t *testing.T) {
	var paths []string
	for i := range 1000 {
		paths = append(paths, fmt.Sprint("/srv/", i))
	}
	img := imageWithFiles(paths...)
	r, settings := releaseOf(t, img, clusterfile.Cluster{}, image.Nodes)
	require.False(t, settings.PlainFiles)
	require.Empty(t, r.PlainFiles())
	require.Contains(t, HostSettingsWarnings(img, &clusterfile.Cluster{})[0], "too many plain files")
}
