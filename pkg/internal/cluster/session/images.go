package session

import (
	"bufio"
	"context"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/registry"
	"github.com/yurtadm/yurtadm/pkg/internal/image/source"
	"github.com/yurtadm/yurtadm/pkg/internal/image/store"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/textfile"
)

// StoreBlobs reads the image store through whichever control plane has a blob.
type StoreBlobs []*Host

// Open implements image.Blobs.
func (controlPlanes StoreBlobs) Open(ctx context.Context, digest v1.Hash) (io.ReadCloser, error) {
	errs := []error{fmt.Errorf("no control plane has the blob %s", digest)}
	for _, h := range controlPlanes {
		blob := host.Open(ctx, h.Conn, store.BlobPath(nodeconfig.StoreDir, digest))
		buffered := bufio.NewReader(blob)
		_, err := buffered.Peek(1)
		if err == nil || errors.Is(err, io.EOF) {
			return struct {
				io.Reader
				io.Closer
			}{buffered, blob}, nil
		}
		blob.Close()
		errs = append(errs, fmt.Errorf("%s: %w", h.Address, err))
	}
	return nil, errors.Join(errs...)
}

// fallbackBlobs reads a blob from the first source, and from the second if that fails.
type fallbackBlobs [2]image.Blobs

// BlobsWithFallback returns a blob source that tries primary, and then fallback.
func BlobsWithFallback(primary, fallback image.Blobs) image.Blobs {
	return fallbackBlobs{primary, fallback}
}

// Open implements image.Blobs.
func (b fallbackBlobs) Open(ctx context.Context, digest v1.Hash) (io.ReadCloser, error) {
	if blob, err := b[0].Open(ctx, digest); err == nil {
		return blob, nil
	}
	return b[1].Open(ctx, digest)
}

// LazyStoreBlobs reads the image store, and connects to the control planes only when a blob is requested.
type LazyStoreBlobs struct{ Session *Session }

// Open implements image.Blobs.
func (s LazyStoreBlobs) Open(ctx context.Context, digest v1.Hash) (io.ReadCloser, error) {
	if api := s.Session.ManagementInsteadOfSSH(ctx); api != nil {
		return api.Open(ctx, digest)
	}
	return StoreBlobs(s.Session.FilterInstalledControlPlanes(s.Session.LogIn(ctx, state.ControlPlanes(s.Session.StoredRecord.Spec)))).Open(ctx, digest)
}

type registryKey struct{}

// WithRegistry returns a context in which sessions use these options for registries.
func WithRegistry(ctx context.Context, options registry.Options) context.Context {
	return context.WithValue(ctx, registryKey{}, options)
}

func addRegistryOptions(ctx context.Context, options source.Options) source.Options {
	options.Registry, _ = ctx.Value(registryKey{}).(registry.Options)
	return options
}

// OpenImageMetadata opens a cluster image without reading or pulling its files and layers. The caller closes it.
func OpenImageMetadata(ctx context.Context, ref string, options source.Options) (*source.ClusterImage, error) {
	return source.OpenMetadata(ctx, ref, addRegistryOptions(ctx, options))
}

// OpenImage opens and verifies a cluster image. It stays open until the session is closed.
func (s *Session) OpenImage(ctx context.Context, ref string, options source.Options) (*source.ClusterImage, error) {
	img, err := source.Open(ctx, ref, addRegistryOptions(ctx, options))
	if err != nil {
		return nil, err
	}
	s.closers = append(s.closers, func() { img.Close() })
	return img, nil
}

// ReadImageKey returns a public key in normalized form, so that keys can be compared. key is a path, PEM text,
// or empty for no key.
func ReadImageKey(key string) (text []byte, err error) {
	path := key
	if key == "" {
		return nil, nil
	} else if clusterfile.IsPEM(key) {
		path, text = "spec.imageKey", []byte(strings.TrimSpace(key))
	} else if text, err = textfile.Read(path); err != nil {
		return nil, fmt.Errorf("cannot read the image key: %w", err)
	}
	block, _ := pem.Decode(text)
	if block == nil || block.Type != "PUBLIC KEY" {
		return nil, fmt.Errorf("%s does not contain a public key\nthe image key is the public key of the signing key pair, such as cosign.pub", path)
	}
	return pem.EncodeToMemory(&pem.Block{Type: block.Type, Bytes: block.Bytes}), nil
}

// LoadImage reads a cluster image from the image store.
func LoadImage(ctx context.Context, store image.Blobs, ref state.ImageRef) (*source.ClusterImage, error) {
	img, err := image.Load(ctx, store, ref.Root)
	if err != nil {
		return nil, fmt.Errorf("read image %s from the image store: %w", ref, err)
	}
	return &source.ClusterImage{Image: img, Blobs: store}, nil
}
