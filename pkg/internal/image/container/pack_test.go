package container_test

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/container"
	"github.com/yurtadm/yurtadm/pkg/internal/image/imagetest"
	"github.com/yurtadm/yurtadm/pkg/internal/image/layout"
)

func spec(arch string) container.PackSpec {
	return container.PackSpec{Arch: arch, Entrypoint: "/opt/bin/agent", User: "65532", Layers: [][]container.Entry{{
		{Path: "/opt/bin/agent", Mode: 0o750, Size: 5, Write: layout.Bytes([]byte("agent"))},
		{Path: "/opt/agent", Link: "bin/agent"},
	}}}
}

func pack(t *testing.T, into layout.Directory, arch string) v1.Descriptor {
	root, err := container.Pack(t.Context(), into, spec(arch))
	require.NoError(t, err)
	return root
}

func TestPackedImageDependsOnlyOnItsSpec(t *testing.T) {
	directory := layout.NewDirectory(t.TempDir())
	root := pack(t, directory, "arm64")
	require.Equal(t, root, pack(t, layout.NewDirectory(t.TempDir()), "arm64"))
	manifest := read[v1.Manifest](t, directory, root)
	config := read[v1.ConfigFile](t, directory, manifest.Config)
	require.Equal(t, "linux/arm64", config.Platform().String())
	require.Equal(t, []string{"/opt/bin/agent"}, config.Config.Entrypoint)
	require.Equal(t, "65532", config.Config.User)

	layer, err := tarball.LayerFromFile(directory.Path(image.BlobPath(manifest.Layers[0].Digest)))
	require.NoError(t, err)
	diffID, err := layer.DiffID()
	require.NoError(t, err)
	require.Equal(t, []v1.Hash{diffID}, config.RootFS.DiffIDs)
	plain, err := layer.Uncompressed()
	require.NoError(t, err)
	defer plain.Close()
	var entries []string
	for archive := tar.NewReader(plain); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		require.NoError(t, err)
		content, err := io.ReadAll(archive)
		require.NoError(t, err)
		require.Zero(t, header.Uid+header.Gid+int(header.ModTime.Unix()))
		entries = append(entries, fmt.Sprintf("%s %s %s%s", header.FileInfo().Mode(), header.Name, content, header.Linkname))
	}
	require.Equal(t, []string{"drwxr-xr-x opt/ ", "drwxr-xr-x opt/bin/ ", "-rwxr-x--- opt/bin/agent agent", "Lrwxrwxrwx opt/agent bin/agent"}, entries)
}

func TestPackFailsIfFileSizeChanges(t *testing.T) {
	for _, content := range []string{"age", "agent 2"} {
		changed := spec("amd64")
		changed.Layers[0][0].Write = layout.Bytes([]byte(content))
		_, err := container.Pack(t.Context(), layout.NewDirectory(t.TempDir()), changed)
		require.Error(t, err, content)
	}
}

func TestJoinPlatformsMergesManifestsAndIndexes(t *testing.T) {
	directory := layout.NewDirectory(t.TempDir())
	first, err := container.JoinPlatforms(t.Context(), directory, []v1.Descriptor{pack(t, directory, "amd64")})
	require.NoError(t, err)
	both, err := container.JoinPlatforms(t.Context(), directory, []v1.Descriptor{first, image.StripDescriptor(pack(t, directory, "arm64"))})
	require.NoError(t, err)
	require.Equal(t, []string{"linux/amd64", "linux/arm64"}, platforms(t, directory, both))
	imagetest.RequireComplete(t, directory, both)
}
