package selfjoin

import (
	"context"
	"io"
	"net/http"
	"time"

	noderegistry "github.com/yurtadm/yurtadm/pkg/internal/node/registry"
	"github.com/yurtadm/yurtadm/pkg/internal/node/trust"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// peerTimeout is how long a peer may take to send yurt-node over the LAN.
const peerTimeout = 30 * time.Second

// openPeer is session.Host.OpenPeerURL. It uses the node's new certificate, and never the token.
func openPeer(ctx context.Context, url string, maxSize int64) (io.ReadCloser, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	client := http.Client{
		Transport: trust.BetweenNodes{CAFile: nodeconfig.CACert, Identity: trust.KubeletIdentity{CertFile: nodeconfig.KubeletCert}}.Transport(),
		Timeout:   peerTimeout, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	resp, err := client.Do(req) //nolint:bodyclose // ResponseError or the caller closes it.
	if err != nil {
		return nil, err
	}
	if resp.StatusCode != http.StatusOK {
		return nil, noderegistry.ResponseError(resp)
	}
	return http.MaxBytesReader(nil, resp.Body, maxSize), nil
}
