package layerdelta

import (
	"context"
	"io"
	"io/fs"
	"net/http"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/node/registry"
)

// Mirror is this host's image mirror. It resumes an interrupted download itself.
type Mirror struct {
	URL       string
	Transport http.RoundTripper
}

// Open implements image.Blobs.
func (m Mirror) Open(ctx context.Context, digest v1.Hash) (io.ReadCloser, error) {
	resp, err := m.request(ctx, http.MethodGet, registry.Ref{Kind: registry.Blob, Digest: digest})
	if err != nil {
		return nil, err
	}
	return resp.Body, nil
}

func (m Mirror) resolve(ctx context.Context, name imageName) (v1.Hash, error) {
	if name.digest != "" {
		return v1.NewHash(name.digest)
	}
	resp, err := m.request(ctx, http.MethodHead, registry.Ref{Kind: registry.Manifest, Name: name.repository, Tag: name.tag})
	if err != nil {
		return v1.Hash{}, err
	}
	defer resp.Body.Close()
	return v1.NewHash(resp.Header.Get("Docker-Content-Digest"))
}

func (m Mirror) request(ctx context.Context, method string, ref registry.Ref) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, method, m.URL+ref.Path(), nil)
	if err != nil {
		return nil, err
	}
	resp, err := m.Transport.RoundTrip(req)
	if err != nil || resp.StatusCode == http.StatusOK {
		return resp, err
	}
	if err = registry.ResponseError(resp); resp.StatusCode == http.StatusNotFound {
		return nil, fs.ErrNotExist
	}
	return nil, err
}
