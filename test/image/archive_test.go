//go:build e2e && linux

package image

import (
	"encoding/json"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/require"
)

// archive reads a cluster image with tar and an OCI library, and with none of yurtadm's code.
type archive struct {
	t    *testing.T
	dir  layout.Path
	root v1.ImageIndex
	// entries are the manifests in root. The first describes the cluster image's files. Those with a name are
	// container images.
	entries []v1.Descriptor
}

// unpack stops the test on any error, as do the archive's methods.
func unpack(t *testing.T, path string) archive {
	a := archive{t: t, dir: layout.Path(t.TempDir())}
	require.NoError(t, exec.Command("tar", "-C", string(a.dir), "-xf", path).Run())
	top, err := a.dir.ImageIndex()
	require.NoError(t, err)
	a.root, err = top.ImageIndex(a.list(top)[0].Digest)
	require.NoError(t, err)
	a.entries = a.list(a.root)
	return a
}

func (a archive) list(index v1.ImageIndex) []v1.Descriptor {
	manifest, err := index.IndexManifest()
	require.NoError(a.t, err)
	return manifest.Manifests
}

func (a archive) containers() map[string]v1.ImageIndex {
	containers := map[string]v1.ImageIndex{}
	for _, entry := range a.entries {
		if name := entry.Annotations["org.opencontainers.image.ref.name"]; name != "" {
			index, err := a.root.ImageIndex(entry.Digest)
			require.NoError(a.t, err)
			containers[name] = index
		}
	}
	return containers
}

type file struct {
	// Role says which hosts get the file: "control-plane", "node", or "" for all.
	Path, Role string
	Size       int64
	Blob       v1.Descriptor
}

// files returns the files that the cluster image installs on hosts of one architecture.
func (a archive) files(arch string) []file {
	img, err := a.root.Image(a.entries[0].Digest)
	require.NoError(a.t, err)
	config, err := img.RawConfigFile()
	require.NoError(a.t, err)
	var contents struct{ Files map[string][]file }
	require.NoError(a.t, json.Unmarshal(config, &contents))
	return contents.Files[arch]
}

func (a archive) layers(container v1.ImageIndex, arch string) []v1.Descriptor {
	for _, variant := range a.list(container) {
		if variant.Platform.Architecture == arch {
			img, err := container.Image(variant.Digest)
			require.NoError(a.t, err)
			manifest, err := img.Manifest()
			require.NoError(a.t, err)
			return manifest.Layers
		}
	}
	require.FailNow(a.t, "a container has no image for "+arch)
	return nil
}

// decompress writes a blob's uncompressed content to an executable file, and returns its size.
func (a archive) decompress(blob v1.Descriptor, to string) int64 {
	compressed, err := a.dir.Blob(blob.Digest)
	require.NoError(a.t, err)
	defer compressed.Close()
	uncompressed, err := zstd.NewReader(compressed)
	require.NoError(a.t, err)
	defer uncompressed.Close()
	require.NoError(a.t, os.MkdirAll(filepath.Dir(to), 0o755))
	out, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o755)
	require.NoError(a.t, err)
	size, err := io.Copy(out, uncompressed)
	require.NoError(a.t, err)
	require.NoError(a.t, out.Close())
	return size
}
