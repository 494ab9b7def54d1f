package source

import (
	"context"
	"errors"
	"fmt"
	"io/fs"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/container"
	"github.com/yurtadm/yurtadm/pkg/internal/image/registry"
	"github.com/yurtadm/yurtadm/pkg/internal/image/sign"
)

// Pull copies a cluster image from a registry to the local store. With an image key, it checks the signature
// before it downloads any file or layer.
func Pull(ctx context.Context, ref string, opts Options) (*ClusterImage, error) {
	c, err := openRemote(ctx, ref, opts)
	if err != nil {
		return nil, err
	}
	if err := opts.LocalStore.Add(ctx, ref, c); err != nil {
		return nil, fmt.Errorf("%s: %w", ref, err)
	}
	return opts.LocalStore.Open(ctx, ref)
}

func openRemote(ctx context.Context, ref string, opts Options) (*ClusterImage, error) {
	name, repository, err := opts.remote(ref)
	if err != nil {
		return nil, err
	}
	root, err := resolve(ctx, repository, name)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", ref, err)
	}
	c, err := readClusterImage(ctx, repository, image.WithName(root, ref), nil)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", ref, err)
	}
	if c.Signatures, err = pullSignatures(ctx, repository, root.Digest); err != nil {
		return nil, fmt.Errorf("%s: signature: %w", ref, err)
	}
	return c, opts.verifySignature(ref, c)
}

// Push uploads the image to a registry, and adds its signatures to those already in the registry.
func (c *ClusterImage) Push(ctx context.Context, ref string, opts Options) error {
	name, repository, err := opts.remote(ref)
	if err != nil {
		return err
	}
	if name.Tag == "" || name.Digest != "" {
		return fmt.Errorf("%s: push to a tag, without a digest", ref)
	}
	repository = repository.WithoutMirrors()
	// Push the signatures first, so that the image can be verified as soon as the tag exists.
	if len(c.Signatures) > 0 {
		existing, err := pullSignatures(ctx, repository, c.Image.Root.Digest)
		if err != nil {
			return err
		}
		if !existing.ContainsAll(c.Signatures) {
			generated := image.MemoryBlobs{}
			manifest, err := existing.Merge(c.Signatures).Write(generated)
			if err != nil {
				return err
			}
			if err := repository.Push(ctx, generated, manifest, sign.Tag(c.Image.Root.Digest)); err != nil {
				return err
			}
		}
	}
	return repository.Push(ctx, c.Blobs, c.Image.Root, name.Tag)
}

func pullSignatures(ctx context.Context, repository *registry.Repository, root v1.Hash) (sign.Signatures, error) {
	manifest, err := repository.Resolve(ctx, sign.Tag(root))
	// Accept "not found" from a mirror, even if the upstream registry is unreachable.
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return sign.Read(ctx, repository, manifest)
}

func (o Options) remote(ref string) (container.Name, *registry.Repository, error) {
	if !IsRemote(ref) {
		return container.Name{}, nil, fmt.Errorf("%s has no registry host: use a reference such as registry.example.com/site:v1", ref)
	}
	name, err := container.ParseName(ref)
	if err != nil {
		return name, nil, err
	}
	if name.Tag == "" && name.Digest == "" {
		return name, nil, fmt.Errorf("%s has neither tag nor digest: add one", ref)
	}
	repository, err := o.repository(name)
	return name, repository, err
}

func (o Options) repository(name container.Name) (*registry.Repository, error) {
	client, err := registry.New(o.Registry)
	if err != nil {
		return nil, err
	}
	return client.Repository(name.Repository)
}

func resolve(ctx context.Context, repository *registry.Repository, name container.Name) (v1.Descriptor, error) {
	if name.Digest != "" {
		return registry.Describe(ctx, repository, name.Digest)
	}
	return repository.Resolve(ctx, name.Tag)
}
