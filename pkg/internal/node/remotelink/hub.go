package remotelink

import (
	"context"
	"crypto/x509"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"sync"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/node/trust"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/remote"
)

// Hub is a control plane's end of the nodes' links.
type Hub struct {
	// CheckRevoked returns an error for a node that is not allowed to have a link.
	CheckRevoked func(*x509.Certificate) error
	Log          *slog.Logger

	mu    sync.Mutex
	links map[string]*link // by node
}

type link struct {
	certificate *x509.Certificate
	client      *http.ClientConn
	close       context.CancelFunc
}

// Register adds the hub's paths to the mux of a TLS server that verifies client certificates. The links are closed when
// ctx ends.
func (h *Hub) Register(ctx context.Context, mux *http.ServeMux) {
	mux.HandleFunc("GET "+remote.LinkPath, func(w http.ResponseWriter, r *http.Request) { h.accept(ctx, w, r) })
	mux.HandleFunc(remote.NodesPath+"{node}/{path}", h.forward)
}

// CloseRevoked closes the links that CheckRevoked now rejects.
func (h *Hub) CloseRevoked() {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, l := range h.links {
		if h.CheckRevoked(l.certificate) != nil {
			l.close()
		}
	}
}

// accept returns when the link has ended.
func (h *Hub) accept(ctx context.Context, w http.ResponseWriter, r *http.Request) {
	certificate := trust.PeerCertificate(r)
	node, isNode := trust.NodeName(certificate)
	if !isNode {
		http.Error(w, "a link requires a kubelet's client certificate", http.StatusForbidden)
		return
	}
	if err := h.CheckRevoked(certificate); err != nil {
		http.Error(w, err.Error(), http.StatusForbidden)
		return
	}
	if r.ProtoMajor != 1 || r.Header.Get("Upgrade") != upgradeProtocol {
		http.Error(w, "a link requires an HTTP/1.1 upgrade to "+upgradeProtocol, http.StatusUpgradeRequired)
		return
	}
	hijacked, _, err := http.NewResponseController(w).Hijack() // The node sends nothing more until it has the response.
	if err != nil {
		return
	}
	defer hijacked.Close()
	// The node then opens a link with its renewed certificate.
	ctx, cancel := context.WithTimeout(ctx, time.Until(certificate.NotAfter))
	defer cancel()
	client, err := reverse(ctx, &conn{Conn: hijacked, reader: hijacked, onClose: cancel})
	if err != nil {
		return
	}
	l := &link{certificate, client, cancel}
	h.add(node, l)
	defer h.remove(node, l)
	if h.CheckRevoked(certificate) == nil { // CloseRevoked may have run since the first check.
		<-ctx.Done()
	}
}

// reverse completes the upgrade, and starts an HTTP/2 client on the connection.
func reverse(ctx context.Context, upgraded net.Conn) (*http.ClientConn, error) {
	if _, err := io.WriteString(upgraded, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: "+upgradeProtocol+"\r\n\r\n"); err != nil {
		return nil, err
	}
	transport := &http.Transport{
		DialContext: func(context.Context, string, string) (net.Conn, error) { return upgraded, nil },
		Protocols:   onlyHTTP2(), DisableCompression: true, MaxResponseHeaderBytes: 32 << 10,
		HTTP2: &http.HTTP2Config{SendPingTimeout: pingInterval + pingTimeout/2, PingTimeout: pingTimeout, MaxReceiveBufferPerStream: streamWindow},
	}
	return transport.NewClientConn(ctx, "http", "node:80")
}

// add closes the node's older link, which is dead if the node has lost power or its NAT mapping.
func (h *Hub) add(node string, l *link) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if older := h.links[node]; older != nil {
		older.close()
	}
	if h.links == nil {
		h.links = map[string]*link{}
	}
	h.links[node] = l
}

func (h *Hub) remove(node string, l *link) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.links[node] == l {
		delete(h.links, node)
	}
}

// forward requires a certificate whose key never leaves a control plane. With an administrator's certificate, a user
// could bypass the management API, which records commands for yurtadm history and checks that the pool allows
// remote shells.
func (h *Hub) forward(w http.ResponseWriter, r *http.Request) {
	if peer := trust.PeerCertificate(r); peer == nil || peer.Subject.CommonName != nodeconfig.KubeletClientUser {
		http.Error(w, "only a control plane may use a node's link", http.StatusForbidden)
		return
	}
	h.mu.Lock()
	l := h.links[r.PathValue("node")]
	h.mu.Unlock()
	if l == nil || h.CheckRevoked(l.certificate) != nil {
		http.Error(w, "the node has no link to this control plane", http.StatusNotFound)
		return
	}
	proxy := httputil.ReverseProxy{
		Rewrite: func(p *httputil.ProxyRequest) {
			p.Out.URL, p.Out.Host = &url.URL{Scheme: "http", Host: "node", Path: "/" + r.PathValue("path")}, ""
			if p.Out.Body != nil {
				// The proxy hides Close, without which a failed link would go unnoticed until the user sends more input.
				p.Out.Body = r.Body
			}
		},
		ModifyResponse: func(response *http.Response) error {
			response.Body = remote.CloseWhenDone(r.Context(), response.Body)
			return nil
		},
		Transport: l.client, FlushInterval: -1, ErrorLog: slog.NewLogLogger(h.Log.Handler(), slog.LevelDebug),
	}
	proxy.ServeHTTP(w, r)
}
