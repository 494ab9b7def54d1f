package registry

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"net/http"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/partial"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"golang.org/x/sync/errgroup"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
)

const parallelUploads = 4

// Repository is one repository of a registry. It implements image.Blobs.
type Repository struct {
	client   *Client
	upstream name.Repository
	mirrors  []name.Repository
}

// WithoutMirrors returns the repository without its mirrors.
func (r *Repository) WithoutMirrors() *Repository {
	return &Repository{client: r.client, upstream: r.upstream}
}

// Resolve returns the descriptor for a tag. The error for an unknown tag matches fs.ErrNotExist.
func (r *Repository) Resolve(ctx context.Context, tag string) (v1.Descriptor, error) {
	return tryMirrorsThenUpstream(r, func(repo name.Repository) (v1.Descriptor, error) {
		found, err := r.client.puller.Get(ctx, repo.Tag(tag))
		if err != nil {
			return v1.Descriptor{}, err
		}
		return v1.Descriptor{MediaType: found.MediaType, Size: found.Size, Digest: found.Digest}, nil
	})
}

// Open implements image.Blobs. The error matches fs.ErrNotExist only if the registry itself returned "not
// found". Callers report that error as a missing blob, which would hide any other failure of the registry.
func (r *Repository) Open(ctx context.Context, digest v1.Hash) (io.ReadCloser, error) {
	var last error
	blob, err := tryMirrorsThenUpstream(r, func(repo name.Repository) (_ io.ReadCloser, err error) {
		defer func() { last = err }()
		ref := repo.Digest(digest.String())
		layer, err := r.client.puller.Layer(ctx, ref)
		if err != nil {
			return nil, err
		}
		blob, err := layer.Compressed()
		if statusCode(err) == 0 {
			return blob, err
		}
		// Registries serve manifests and other blobs at different endpoints, and the digest does not show which it is.
		found, manifestErr := r.client.puller.Get(ctx, ref)
		if manifestErr == nil {
			return io.NopCloser(bytes.NewReader(found.Manifest)), nil
		} else if statusCode(err) == http.StatusNotFound {
			err = manifestErr
		}
		return nil, err
	})
	if errors.Is(err, fs.ErrNotExist) && statusCode(last) != http.StatusNotFound {
		return nil, errors.New(err.Error())
	}
	return blob, err
}

// tryMirrorsThenUpstream returns the first successful result from the mirrors or, last, from the registry.
func tryMirrorsThenUpstream[T any](r *Repository, request func(name.Repository) (T, error)) (T, error) {
	var mirrorErrs error
	for _, mirror := range r.mirrors {
		result, err := request(mirror)
		if err == nil {
			return result, nil
		}
		mirrorErrs = errors.Join(mirrorErrs, explainError(mirror, err))
	}
	result, err := request(r.upstream)
	if err != nil {
		return result, errors.Join(mirrorErrs, explainError(r.upstream, err))
	}
	return result, nil
}

// Push uploads root and every blob that it references, skipping those that the registry has. It sets the tag last.
func (r *Repository) Push(ctx context.Context, blobs image.Blobs, root v1.Descriptor, tag string) error {
	all, err := image.Walk(ctx, blobs, root)
	if err != nil {
		return err
	}
	var manifests []v1.Descriptor
	uploads, uploadCtx := errgroup.WithContext(ctx)
	uploads.SetLimit(parallelUploads)
	for _, desc := range all {
		if desc.MediaType.IsIndex() || desc.MediaType.IsImage() {
			manifests = append(manifests, desc)
			continue
		}
		uploads.Go(func() error {
			layer, err := partial.CompressedToLayer(uploadLayer{desc, func() (io.ReadCloser, error) { return image.OpenBlob(uploadCtx, blobs, desc) }})
			if err != nil {
				return err
			}
			return explainError(r.upstream, r.client.pusher.Upload(uploadCtx, r.upstream, layer))
		})
	}
	if err := uploads.Wait(); err != nil {
		return err
	}
	for _, desc := range manifests {
		data, err := image.ReadBlob(ctx, blobs, desc)
		if err != nil {
			return err
		}
		var ref name.Reference = r.upstream.Digest(desc.Digest.String())
		if desc.Digest == root.Digest {
			ref = r.upstream.Tag(tag)
		}
		if err := r.client.pusher.Put(ctx, ref, &remote.Descriptor{Descriptor: desc, Manifest: data}); err != nil {
			return explainError(r.upstream, err)
		}
	}
	return nil
}

// uploadLayer adapts a blob to the registry library's layer interface.
type uploadLayer struct {
	desc v1.Descriptor
	open func() (io.ReadCloser, error)
}

func (u uploadLayer) Digest() (v1.Hash, error)            { return u.desc.Digest, nil }
func (u uploadLayer) Size() (int64, error)                { return u.desc.Size, nil }
func (u uploadLayer) MediaType() (types.MediaType, error) { return u.desc.MediaType, nil }
func (u uploadLayer) Compressed() (io.ReadCloser, error)  { return u.open() }
