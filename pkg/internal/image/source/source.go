// Package source opens and puts away images wherever users keep them: archives, the local store and registries.
package source

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"regexp"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/registry"
)

// sinceAnnotation names the image whose blobs a partial archive leaves out.
const sinceAnnotation = "io.yurtadm.image.since"

// Options say how to open an image. The zero value is good.
type Options struct {
	// Key is a PEM public key. If it is set, an image that it has not signed is refused.
	Key []byte
	// Base is asked, after the local store, for the blobs that a partial archive leaves out.
	Base image.Blobs
	// Store is the local store. It defaults to the folder "images" in yurtadm's home.
	Store    Store
	Registry registry.Options
}

var (
	pathLike = regexp.MustCompile(`^(\.\.?[/\\]|[/\\~]|[A-Za-z]:[/\\])|\.(tar|tgz|tar\.gz|tar\.zst)$`)
	hostLike = regexp.MustCompile(`^(localhost|[^/]*[.:][^/]*)/`)
)

// LooksLikePath reports whether ref can only be a file's path.
func LooksLikePath(ref string) bool { return pathLike.MatchString(ref) }

// IsPath reports whether ref is taken as a file's path.
func IsPath(ref string) bool {
	info, err := os.Stat(ref)
	return LooksLikePath(ref) || err == nil && !info.IsDir()
}

// IsRemote reports whether ref starts with a registry. A cluster image is never looked for on Docker
// Hub unasked, so that a mistyped name cannot install a stranger's software.
func IsRemote(ref string) bool { return hostLike.MatchString(ref) && !pathLike.MatchString(ref) }

// Open opens a cluster image and checks its signature, if there is a key, and every blob. ref is an
// archive's path, a name in the local store, or else a registry reference, which is pulled to that store.
func Open(ctx context.Context, ref string, opts Options) (*Cluster, error) {
	c, err := opts.open(ctx, ref, Pull)
	if err != nil {
		return nil, err
	}
	if err := c.Image.Verify(ctx, c.Blobs); err != nil {
		c.Close()
		if c.since != "" && errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("%s holds only what %s lacks: load that image first with `yurtadm image load`: %w", ref, c.since, err)
		}
		return nil, fmt.Errorf("%s: %w", ref, err)
	}
	return c, nil
}

// Peek is Open without reading or pulling files and layers.
func Peek(ctx context.Context, ref string, opts Options) (*Cluster, error) {
	return opts.open(ctx, ref, openRemote)
}

func (o Options) open(ctx context.Context, ref string, remote func(context.Context, string, Options) (*Cluster, error)) (*Cluster, error) {
	if IsPath(ref) {
		return o.openArchive(ctx, ref)
	}
	c, err := o.Store.Open(ctx, ref)
	if errors.Is(err, errUnknown) && IsRemote(ref) {
		return remote(ctx, ref, o)
	} else if err != nil {
		return nil, err
	}
	return c, o.trust(ref, c)
}

func (o Options) trust(ref string, c *Cluster) error {
	if o.Key == nil {
		return nil
	}
	if err := c.Signatures.Verify(o.Key, c.Image.Root.Digest); err != nil {
		return fmt.Errorf("%s: %w", ref, err)
	}
	return nil
}

func (o Options) openArchive(ctx context.Context, name string) (_ *Cluster, err error) {
	archive, compression, err := OpenArchive(ctx, name)
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			archive.Close()
		}
	}()
	index, err := archive.Index()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	c, err := read(ctx, archive, index.Manifests[0], index.Manifests)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	c.Archive, c.Holder, c.since = name, archive, index.Manifests[0].Annotations[sinceAnnotation]
	c.compression = compression
	if c.since != "" {
		blobs := image.Union{archive}
		if folder, err := o.Store.folder(); err == nil {
			blobs = append(blobs, folder)
		}
		if o.Base != nil {
			blobs = append(blobs, o.Base)
		}
		c.Blobs = blobs
	}
	return c, o.trust(name, c)
}
