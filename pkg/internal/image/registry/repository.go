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
	client  *Client
	origin  name.Repository
	mirrors []name.Repository
}

// Origin returns the repository without its mirrors.
func (r *Repository) Origin() *Repository { return &Repository{client: r.client, origin: r.origin} }

// Resolve returns what a tag points at. The error for an unknown tag matches fs.ErrNotExist.
func (r *Repository) Resolve(ctx context.Context, tag string) (v1.Descriptor, error) {
	return ask(r, func(place name.Repository) (v1.Descriptor, error) {
		found, err := r.client.puller.Get(ctx, place.Tag(tag))
		if err != nil {
			return v1.Descriptor{}, err
		}
		return v1.Descriptor{MediaType: found.MediaType, Size: found.Size, Digest: found.Digest}, nil
	})
}

// Open implements image.Blobs. Only the registry itself can say that a blob does not exist: callers
// report that as "missing", which would hide why the registry did not answer.
func (r *Repository) Open(ctx context.Context, digest v1.Hash) (io.ReadCloser, error) {
	var last error
	blob, err := ask(r, func(place name.Repository) (_ io.ReadCloser, err error) {
		defer func() { last = err }()
		ref := place.Digest(digest.String())
		layer, err := r.client.puller.Layer(ctx, ref)
		if err != nil {
			return nil, err
		}
		blob, err := layer.Compressed()
		if status(err) == 0 {
			return blob, err
		}
		// Registries keep manifests apart from other blobs, and a digest does not say which it is.
		found, manifestErr := r.client.puller.Get(ctx, ref)
		if manifestErr == nil {
			return io.NopCloser(bytes.NewReader(found.Manifest)), nil
		} else if status(err) == http.StatusNotFound {
			err = manifestErr
		}
		return nil, err
	})
	if errors.Is(err, fs.ErrNotExist) && status(last) != http.StatusNotFound {
		return nil, errors.New(err.Error())
	}
	return blob, err
}

// ask returns the first good answer of the mirrors and the registry.
func ask[T any](r *Repository, question func(name.Repository) (T, error)) (T, error) {
	var refusals error
	for _, mirror := range r.mirrors {
		answer, err := question(mirror)
		if err == nil {
			return answer, nil
		}
		refusals = errors.Join(refusals, explain(mirror, err))
	}
	answer, err := question(r.origin)
	if err != nil {
		return answer, errors.Join(refusals, explain(r.origin, err))
	}
	return answer, nil
}

// Push uploads what the registry lacks of everything that root reaches, and only then sets the tag.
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
			layer, err := partial.CompressedToLayer(upload{desc, func() (io.ReadCloser, error) { return image.OpenBlob(uploadCtx, blobs, desc) }})
			if err != nil {
				return err
			}
			return explain(r.origin, r.client.pusher.Upload(uploadCtx, r.origin, layer))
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
		var ref name.Reference = r.origin.Digest(desc.Digest.String())
		if desc.Digest == root.Digest {
			ref = r.origin.Tag(tag)
		}
		if err := r.client.pusher.Put(ctx, ref, &remote.Descriptor{Descriptor: desc, Manifest: data}); err != nil {
			return explain(r.origin, err)
		}
	}
	return nil
}

// upload is a blob as the registry library takes it.
type upload struct {
	desc v1.Descriptor
	open func() (io.ReadCloser, error)
}

func (u upload) Digest() (v1.Hash, error)            { return u.desc.Digest, nil }
func (u upload) Size() (int64, error)                { return u.desc.Size, nil }
func (u upload) MediaType() (types.MediaType, error) { return u.desc.MediaType, nil }
func (u upload) Compressed() (io.ReadCloser, error)  { return u.open() }
