// Package managementproxy forwards the management API from the image store's port to yurt-maintenance. That program
// serves it, so that edge nodes need not download its code.
package managementproxy

import (
	"context"
	"encoding/base64"
	"log/slog"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"

	"github.com/yurtadm/yurtadm/pkg/internal/node/trust"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// New returns a handler for a TLS server that verifies client certificates.
func New(socket string, log *slog.Logger) http.Handler {
	proxy := &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(&url.URL{Scheme: "http", Host: "yurt-maintenance"})
			r.Out.Header.Del(nodeconfig.ClientCertificateHeader)
			if certificate := trust.PeerCertificate(r.In); certificate != nil {
				r.Out.Header.Set(nodeconfig.ClientCertificateHeader, base64.StdEncoding.EncodeToString(certificate.Raw))
			}
		},
		Transport: &http.Transport{
			DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
				return (&net.Dialer{}).DialContext(ctx, "unix", socket)
			},
			// A request whose body is a stream cannot be repeated if yurt-maintenance has closed an idle connection.
			DisableKeepAlives: true,
		},
		FlushInterval: -1,
		ErrorLog:      slog.NewLogLogger(log.Handler(), slog.LevelDebug),
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, _ error) {
			http.Error(w, `{"message":"yurt-maintenance does not respond on this control plane"}`, http.StatusServiceUnavailable)
		},
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// This lets a client tell the API's errors from those of an older yurt-node, which has no management API.
		w.Header().Set(nodeconfig.ManagementHeader, "true")
		proxy.ServeHTTP(w, r)
	})
}
