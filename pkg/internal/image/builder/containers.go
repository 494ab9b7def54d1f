package builder

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/container"
	"github.com/yurtadm/yurtadm/pkg/internal/image/kubefile"
	"github.com/yurtadm/yurtadm/pkg/internal/image/registry"
	"github.com/yurtadm/yurtadm/pkg/internal/image/source"
)

// localRegistry is the prefix of container images that exist only inside cluster images.
const localRegistry = "yurtadm.local/"

// addContainer implements CONTAINER: it pulls an image, loads it from an archive, or packs files into a new one.
func (b *build) addContainer(ctx context.Context, i kubefile.Instruction) error {
	l, err := b.expandSameForAllArches(kubefile.Instruction{Keyword: i.Keyword, Args: i.Args[:1]})
	if err != nil {
		return err
	}
	name, err := container.ParseName(l.args[0])
	if err != nil {
		return err
	}
	_, pulled := i.Flags["pull"]
	_, archived := i.Flags["archive"]
	packed := len(i.Args) > 1
	var c image.ContainerImage
	switch {
	case pulled && archived, packed && (pulled || archived):
		return errors.New("a container can have only one source: --pull, --archive or files")
	case !packed && (i.Flags["entrypoint"] != "" || i.Flags["user"] != ""):
		return errors.New("--entrypoint and --user apply only to a container that is built from files")
	case (packed || archived) && (name.Tag == "" || name.Digest != ""):
		return fmt.Errorf("%s needs a tag, and no digest", l.args[0])
	case packed:
		c, err = b.packContainer(ctx, i, name)
	case archived:
		c, err = b.loadContainer(ctx, i, name)
	default:
		c, err = b.pullAs(ctx, i, name)
	}
	if err != nil {
		return err
	}
	// The new image replaces one with the same name, and any of its repository that is inherited through FROM.
	b.image.Containers = slices.DeleteFunc(b.image.Containers, func(old image.ContainerImage) bool {
		at := slices.IndexFunc(b.inheritedContainers, func(base image.ContainerImage) bool { return base.PinnedName() == old.PinnedName() })
		if at >= 0 && container.Repository(old) == name.Repository {
			b.replacedContainers, b.inheritedContainers = append(b.replacedContainers, old), slices.Delete(b.inheritedContainers, at, at+1)
			return true
		}
		return old.Name == c.Name
	})
	b.image.Containers = append(b.image.Containers, c)
	return nil
}

// pullAs pulls the image that --pull names, or else name, and stores it under name.
func (b *build) pullAs(ctx context.Context, i kubefile.Instruction, name container.Name) (image.ContainerImage, error) {
	l, err := b.expandSameForAllArches(i)
	if err != nil {
		return image.ContainerImage{}, err
	}
	from, err := container.ParseName(cmp.Or(l.flags["pull"], l.args[0]))
	if err != nil {
		return image.ContainerImage{}, err
	}
	c, err := b.pullContainer(ctx, from)
	c.Name = name.Tagged()
	return c, err
}

// pullContainer pulls an image from a registry, or uses the cache if the image is pinned and cached.
func (b *build) pullContainer(ctx context.Context, name container.Name) (image.ContainerImage, error) {
	c := image.ContainerImage{Name: name.Tagged()}
	if strings.HasPrefix(name.Repository, localRegistry) {
		return c, fmt.Errorf("%s does not exist in any registry: add it with CONTAINER NAME:TAG FILE, or --archive", name)
	}
	// An image that is referenced by digest keeps its uncompressed layers. importContainer compresses those of others.
	byDigest := name.Digest != ""
	name, err := b.pinToDigest(name, func() (string, error) { return b.resolveTag(ctx, name) })
	if err != nil {
		return c, err
	}
	repository, err := b.client.Repository(name.Repository)
	if err != nil {
		return c, err
	}
	// Blobs that are missing or corrupt in the cache are pulled from the registry.
	if c.Root, err = registry.Describe(ctx, b.cache, name.Digest); err == nil {
		if cached, err := b.importContainer(ctx, c, b.cache, byDigest); err == nil {
			return cached, nil
		}
	}
	b.logf("Pulling %s", name)
	if c.Root, err = registry.Describe(ctx, repository, name.Digest); err == nil {
		err = b.cache.Copy(ctx, repository, c.Root)
	}
	if err != nil {
		return c, fmt.Errorf("%s: %w", name, err)
	}
	return b.importContainer(ctx, c, repository, byDigest)
}

// importContainer copies an image into the cache, with only the architectures of the build. If that changes its
// digest, an annotation records the original one.
func (b *build) importContainer(ctx context.Context, c image.ContainerImage, from image.Blobs, keepUncompressed bool) (image.ContainerImage, error) {
	imported, err := container.Import(ctx, b.cache, from, c, container.ImportOptions{Arches: b.arches, KeepUncompressed: keepUncompressed})
	if err != nil {
		return c, fmt.Errorf("%s: %w", c.Name, err)
	}
	if origin := cmp.Or(c.Root.Annotations[image.OriginAnnotation], c.Root.Digest.String()); origin != imported.Root.Digest.String() {
		imported.Root.Annotations = map[string]string{image.OriginAnnotation: origin}
	}
	return imported, nil
}

// loadContainer loads an image from an archive, or from one archive for each architecture.
func (b *build) loadContainer(ctx context.Context, i kubefile.Instruction, name container.Name) (c image.ContainerImage, err error) {
	if l, err := b.expandSameForAllArches(i); err == nil {
		return b.loadArchive(ctx, l, name, b.arches)
	}
	var variants []v1.Descriptor
	err = b.forEachArch(i, func(l expandedInstruction) error {
		variant, err := b.loadArchive(ctx, l, name, []string{l.arch})
		variants = append(variants, variant.Root)
		return err
	})
	if c.Name = name.Tagged(); err == nil {
		c.Root, err = container.JoinPlatforms(ctx, b.cache, variants)
	}
	return c, err
}

func (b *build) loadArchive(ctx context.Context, l expandedInstruction, name container.Name, arches []string) (c image.ContainerImage, err error) {
	from, err := b.openContext(l)
	if err != nil {
		return c, err
	}
	defer from.Close()
	matches, err := from.match(l.flags["archive"])
	if err != nil {
		return c, err
	}
	in := matches[0][0]
	if len(matches) > 1 || in.fromDirectory {
		return c, fmt.Errorf("--archive=%s must name one file", l.flags["archive"])
	}
	archive, _, err := source.OpenArchive(ctx, filepath.FromSlash(in.displayName))
	if err != nil {
		return c, err
	}
	defer archive.Close()
	found, blobs, err := container.ListArchive(ctx, archive)
	if err != nil {
		return c, fmt.Errorf("%s: %w", in.displayName, err)
	}
	at := slices.IndexFunc(found, func(c image.ContainerImage) bool { return c.Name == name.Tagged() })
	if at < 0 && len(found) != 1 {
		return c, fmt.Errorf("%s contains %d images, and none is named %s", in.displayName, len(found), name)
	}
	if c, err = container.Import(ctx, b.cache, blobs, found[max(at, 0)], container.ImportOptions{Arches: arches}); err != nil {
		return c, fmt.Errorf("%s: %w", in.displayName, err)
	}
	c.Name = name.Tagged()
	return c, nil
}

// packContainer builds a container image from the files that a CONTAINER instruction lists.
func (b *build) packContainer(ctx context.Context, i kubefile.Instruction, name container.Name) (image.ContainerImage, error) {
	c := image.ContainerImage{Name: name.Tagged()}
	var variants []v1.Descriptor
	err := b.forEachArch(i, func(l expandedInstruction) error {
		from, err := b.openContext(l)
		if err != nil {
			return err
		}
		defer from.Close()
		from.keepLinks = true
		spec, err := newPackSpec(l, from)
		if err != nil {
			return err
		}
		variant, err := container.Pack(ctx, b.cache, spec)
		variants = append(variants, variant)
		return err
	})
	if err == nil {
		c.Root, err = container.JoinPlatforms(ctx, b.cache, variants)
	}
	return c, err
}

// newPackSpec describes the container image to build. It puts each program and each directory in its own layer, so
// that images can share the layers.
func newPackSpec(l expandedInstruction, from *buildContext) (container.PackSpec, error) {
	spec := container.PackSpec{Arch: l.arch, Entrypoint: l.flags["entrypoint"], User: l.flags["user"]}
	needsLibraries, hasDirectory := "", false
	for _, arg := range l.args[1:] {
		pattern, dir, _ := strings.Cut(arg, ":")
		if dir != "" && (!path.IsAbs(dir) || slices.Contains(strings.Split(dir, "/"), "..")) {
			return spec, fmt.Errorf("the directory in %q must be an absolute path with no \"..\" in it", arg)
		}
		matches, err := from.match(pattern)
		if err != nil {
			return spec, err
		}
		for _, inputs := range matches {
			var layer []container.Entry
			for _, in := range inputs {
				entry := container.Entry{Path: path.Join("/", dir, in.name), Link: in.symlinkTarget, Mode: in.mode, Size: in.size, Write: in.write}
				program, err := inspectProgram(in)
				if program != nil {
					entry.Mode, err = 0o755, program.checkArch(l.arch)
				}
				if err != nil {
					return spec, err
				}
				if hasDirectory = hasDirectory || in.fromDirectory; !in.fromDirectory {
					entry.Path = path.Join(cmp.Or(dir, container.ProgramDir), in.name)
					if entry.Mode == 0o755 {
						spec.Entrypoint = cmp.Or(spec.Entrypoint, entry.Path)
					}
					if program != nil && program.dynamic {
						needsLibraries = in.displayName
					}
				}
				layer = append(layer, entry)
			}
			spec.Layers = append(spec.Layers, layer)
		}
	}
	if needsLibraries != "" && !hasDirectory {
		return spec, fmt.Errorf("%s needs shared libraries: link it statically, or add a directory that contains them", needsLibraries)
	}
	return spec, nil
}
