package container

import (
	"archive/tar"
	"context"
	"io"
	"io/fs"
	"path"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/layout"
)

// ProgramDir is the default directory for programs. It is on the PATH of an image that Pack builds.
const ProgramDir = "/usr/local/bin"

// PackSpec describes one architecture of a container image that Pack builds from files.
type PackSpec struct {
	Arch             string
	Entrypoint, User string
	Layers           [][]Entry
}

// Entry is a file or a symbolic link in a layer.
type Entry struct {
	// Path is absolute.
	Path string
	// Link is the target of a link. The other fields are for a file.
	Link  string
	Mode  fs.FileMode
	Size  int64
	Write func(io.Writer) error
}

// JoinPlatforms builds one multi-platform index from images in a directory that have different architectures.
func JoinPlatforms(ctx context.Context, into layout.Directory, roots []v1.Descriptor) (v1.Descriptor, error) {
	var variants []v1.Descriptor
	for _, root := range roots {
		more, err := listVariants(ctx, into, root)
		if err != nil {
			return v1.Descriptor{}, err
		}
		variants = append(variants, more...)
	}
	return addIndex(ctx, into, variants)
}

// Pack builds an image for one architecture in a directory. The digest depends only on the spec: every file is
// owned by root and has the modification time 1970-01-01.
func Pack(ctx context.Context, into layout.Directory, spec PackSpec) (v1.Descriptor, error) {
	config := v1.ConfigFile{
		OS: "linux", Architecture: spec.Arch, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{User: spec.User, Env: []string{"PATH=" + ProgramDir + ":/usr/sbin:/usr/bin:/sbin:/bin"}},
	}
	if spec.Entrypoint != "" {
		config.Config.Entrypoint = []string{spec.Entrypoint}
	}
	var layers []v1.Descriptor
	for _, entries := range spec.Layers {
		layer, err := into.Compress(func(w io.Writer) error { return writeLayer(w, entries) })
		if err != nil {
			return v1.Descriptor{}, err
		}
		config.RootFS.DiffIDs = append(config.RootFS.DiffIDs, layer.Uncompressed.Digest)
		layers = append(layers, withMediaType(layer.Blob, types.OCILayerZStd))
	}
	generated := image.MemoryBlobs{}
	configDesc, err := image.AddJSON(generated, types.OCIConfigJSON, config)
	if err != nil {
		return v1.Descriptor{}, err
	}
	if err := into.Copy(ctx, generated, configDesc); err != nil {
		return v1.Descriptor{}, err
	}
	return addManifest(ctx, into, configDesc, layers, config.Platform())
}

func writeLayer(w io.Writer, entries []Entry) error {
	archive := tar.NewWriter(w)
	written := map[string]bool{".": true}
	var makeDir func(dir string) error
	makeDir = func(dir string) error {
		if written[dir] {
			return nil
		}
		written[dir] = true
		if err := makeDir(path.Dir(dir)); err != nil {
			return err
		}
		return archive.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: dir + "/", Mode: 0o755})
	}
	for _, entry := range entries {
		header := &tar.Header{Typeflag: tar.TypeReg, Name: strings.TrimPrefix(entry.Path, "/"), Mode: int64(entry.Mode), Size: entry.Size}
		if entry.Link != "" {
			header = &tar.Header{Typeflag: tar.TypeSymlink, Name: header.Name, Mode: 0o777, Linkname: entry.Link}
		}
		if err := makeDir(path.Dir(header.Name)); err != nil {
			return err
		}
		if err := archive.WriteHeader(header); err != nil {
			return err
		}
		if entry.Link == "" {
			if err := entry.Write(archive); err != nil {
				return err
			}
		}
	}
	return archive.Close()
}
