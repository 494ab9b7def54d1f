// Package source opens and saves images in archives, the local store and registries.
package source

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"regexp"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/partial"
	"github.com/yurtadm/yurtadm/pkg/internal/image/registry"
)

// baseImageAnnotation names the base image of a partial archive, which omits that image's blobs.
const baseImageAnnotation = "io.yurtadm.image.since"

// Options configure how an image is opened. The zero value is valid.
type Options struct {
	// Key is a PEM public key. If it is set, an image without a signature by that key is rejected.
	Key []byte
	// BaseImageBlobs is searched, after the local store, for the blobs that a partial archive omits.
	BaseImageBlobs image.Blobs
	// LocalStore is the local store. It defaults to the directory "images" in yurtadm's home.
	LocalStore LocalStore
	Registry   registry.Options
}

var (
	pathPattern     = regexp.MustCompile(`^(\.\.?[/\\]|[/\\~]|[A-Za-z]:[/\\])|\.(tar|tgz|tar\.gz|tar\.zst)$`)
	registryPattern = regexp.MustCompile(`^(localhost|[^/]*[.:][^/]*)/`)
)

// LooksLikePath reports whether ref can only be a file's path.
func LooksLikePath(ref string) bool { return pathPattern.MatchString(ref) }

// IsPath reports whether ref is treated as a file's path.
func IsPath(ref string) bool {
	info, err := os.Stat(ref)
	return LooksLikePath(ref) || err == nil && !info.IsDir()
}

// IsRemote reports whether ref starts with a registry host. Cluster images never default to Docker Hub, so
// that a mistyped name cannot install untrusted software.
func IsRemote(ref string) bool {
	return registryPattern.MatchString(ref) && !pathPattern.MatchString(ref)
}

// Open opens a cluster image, and verifies every blob and, if a key is set, the signature. ref is tried as an
// archive path, then as a name in the local store, then as a registry reference, which is pulled into the
// store.
func Open(ctx context.Context, ref string, opts Options) (*ClusterImage, error) {
	c, err := opts.open(ctx, ref, Pull)
	if err != nil {
		return nil, err
	}
	if err := c.Image.Verify(ctx, c.Blobs); err != nil {
		c.Close()
		if c.baseImage != "" && errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("%s is a partial archive based on %s: load that image first with `yurtadm image load`: %w", ref, c.baseImage, err)
		}
		return nil, fmt.Errorf("%s: %w", ref, err)
	}
	return c, nil
}

// OpenMetadata is like Open, but does not read or pull files and layers.
func OpenMetadata(ctx context.Context, ref string, opts Options) (*ClusterImage, error) {
	return opts.open(ctx, ref, openRemote)
}

func (o Options) open(ctx context.Context, ref string, remote func(context.Context, string, Options) (*ClusterImage, error)) (*ClusterImage, error) {
	if IsPath(ref) {
		return o.openArchive(ctx, ref)
	}
	c, err := o.LocalStore.Open(ctx, ref)
	if errors.Is(err, errNotInStore) && IsRemote(ref) {
		return remote(ctx, ref, o)
	} else if err != nil {
		return nil, err
	}
	return c, o.verifySignature(ref, c)
}

func (o Options) verifySignature(ref string, c *ClusterImage) error {
	if o.Key == nil {
		return nil
	}
	if err := c.Signatures.Verify(o.Key, c.Image.Root.Digest); err != nil {
		return fmt.Errorf("%s: %w", ref, err)
	}
	return nil
}

func (o Options) openArchive(ctx context.Context, name string) (_ *ClusterImage, err error) {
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
	roots := index.Manifests
	deltas, err := partial.ReadList(ctx, archive, roots[0])
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	if deltas != nil && len(roots) > 1 {
		roots = roots[1:] // The first root holds the deltas, and the image follows it.
	}
	c, err := readClusterImage(ctx, archive, roots[0], roots)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	c.Archive, c.Closer, c.baseImage = name, archive, roots[0].Annotations[baseImageAnnotation]
	c.compression = compression
	if c.baseImage != "" {
		blobs := image.UnionBlobs{archive}
		if directory, err := o.LocalStore.directory(); err == nil {
			blobs = append(blobs, directory)
		}
		if o.BaseImageBlobs != nil {
			blobs = append(blobs, o.BaseImageBlobs)
		}
		c.Blobs = blobs
	}
	if deltas != nil {
		rebuilt := &partial.Blobs{List: *deltas, From: c.Blobs}
		c.Blobs, c.Closer = rebuilt, closers{rebuilt, archive}
	}
	return c, o.verifySignature(name, c)
}
