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

// ProgramDir is where programs go unless told otherwise. It is on the PATH of a packed image.
const ProgramDir = "/usr/local/bin"

// Recipe describes one architecture of an image to pack.
type Recipe struct {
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

// Join makes one index of images in a folder that are each for other architectures.
func Join(ctx context.Context, into layout.Folder, roots []v1.Descriptor) (v1.Descriptor, error) {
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

// Pack makes an image for one architecture in a folder. Nothing but the recipe decides the digest:
// every file belongs to root and dates from 1970.
func Pack(ctx context.Context, into layout.Folder, recipe Recipe) (v1.Descriptor, error) {
	config := v1.ConfigFile{
		OS: "linux", Architecture: recipe.Arch, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{User: recipe.User, Env: []string{"PATH=" + ProgramDir + ":/usr/sbin:/usr/bin:/sbin:/bin"}},
	}
	if recipe.Entrypoint != "" {
		config.Config.Entrypoint = []string{recipe.Entrypoint}
	}
	var layers []v1.Descriptor
	for _, entries := range recipe.Layers {
		layer, err := into.Compress(func(w io.Writer) error { return writeLayer(w, entries) })
		if err != nil {
			return v1.Descriptor{}, err
		}
		config.RootFS.DiffIDs = append(config.RootFS.DiffIDs, layer.Plain.Digest)
		layers = append(layers, typed(layer.Blob, types.OCILayerZStd))
	}
	made := image.Memory{}
	configDesc, err := image.AddJSON(made, types.OCIConfigJSON, config)
	if err != nil {
		return v1.Descriptor{}, err
	}
	if err := into.Copy(ctx, made, configDesc); err != nil {
		return v1.Descriptor{}, err
	}
	return addManifest(ctx, into, configDesc, layers, config.Platform())
}

func writeLayer(w io.Writer, entries []Entry) error {
	archive := tar.NewWriter(w)
	made := map[string]bool{".": true}
	var makeDir func(dir string) error
	makeDir = func(dir string) error {
		if made[dir] {
			return nil
		}
		made[dir] = true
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
