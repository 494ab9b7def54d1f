package fetch

import (
	"context"
	"io"
	"net/http"

	"github.com/yurtadm/yurtadm/pkg/internal/node/durable"
	"github.com/yurtadm/yurtadm/pkg/internal/node/registry"
)

// PeerFilePath is where the mirror serves a file from another node of the site, under the file's digest. That node
// has the installed file, but may no longer have its compressed blob, or may never have had it.
const PeerFilePath = "/yurtadm/v1/peer-files/"

// installFromPeer reports whether it has installed the file. After any failure the file is downloaded as usual, and the
// mirror has logged a peer's fault.
func (m Mirror) installFromPeer(ctx context.Context, transport http.RoundTripper, target durable.File) bool {
	_, err := target.Ensure(func() (io.ReadCloser, error) {
		req, err := http.NewRequestWithContext(ctx, http.MethodGet, m.URL+PeerFilePath+target.Digest.String(), nil)
		if err != nil {
			return nil, err
		}
		resp, err := transport.RoundTrip(req)
		if err != nil {
			return nil, err
		}
		if resp.StatusCode != http.StatusOK {
			return nil, registry.ResponseError(resp)
		}
		return resp.Body, nil
	})
	return err == nil
}
