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

// Server is a control plane's end of the nodes' links.
type Server struct {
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

// Register adds the server's paths to the mux of a TLS server that verifies client certificates. The links are closed when
// ctx ends.
func (s *Server) Register(ctx context.Context, mux *http.ServeMux) {
	mux.HandleFunc("GET "+remote.LinkPath, func(w http.ResponseWriter, r *http.Request) { s.accept(ctx, w, r) })
	mux.HandleFunc(remote.NodesPath+"{node}/{path}", s.forward)
}

// CloseRevoked closes the links that CheckRevoked now rejects.
func (s *Server) CloseRevoked() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, l := range s.links {
		if s.CheckRevoked(l.certificate) != nil {
			l.close()
		}
	}
}

// accept returns when the link has ended.
func (s *Server) accept(ctx context.Context, w http.ResponseWriter, r *http.Request) {
	certificate := trust.PeerCertificate(r)
	node, isNode := trust.NodeName(certificate)
	if !isNode {
		http.Error(w, "a link requires a kubelet's client certificate", http.StatusForbidden)
		return
	}
	if err := s.CheckRevoked(certificate); err != nil {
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
	client, err := completeUpgrade(ctx, &conn{Conn: hijacked, reader: hijacked, onClose: cancel})
	if err != nil {
		return
	}
	l := &link{certificate, client, cancel}
	s.add(node, l)
	defer s.remove(node, l)
	if s.CheckRevoked(certificate) == nil { // CloseRevoked may have run since the first check.
		<-ctx.Done()
	}
}

// completeUpgrade switches protocols, and starts an HTTP/2 client on the connection.
func completeUpgrade(ctx context.Context, upgraded net.Conn) (*http.ClientConn, error) {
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
func (s *Server) add(node string, l *link) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if older := s.links[node]; older != nil {
		older.close()
	}
	if s.links == nil {
		s.links = map[string]*link{}
	}
	s.links[node] = l
}

func (s *Server) remove(node string, l *link) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.links[node] == l {
		delete(s.links, node)
	}
}

// forward requires a certificate whose key never leaves a control plane. With an administrator's certificate, a user
// could bypass the management API, which records commands for yurtadm history and checks that the pool allows
// remote shells.
func (s *Server) forward(w http.ResponseWriter, r *http.Request) {
	if peer := trust.PeerCertificate(r); peer == nil || peer.Subject.CommonName != nodeconfig.KubeletClientUser {
		http.Error(w, "only a control plane may use a node's link", http.StatusForbidden)
		return
	}
	s.mu.Lock()
	l := s.links[r.PathValue("node")]
	s.mu.Unlock()
	if l == nil || s.CheckRevoked(l.certificate) != nil {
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
		Transport: l.client, FlushInterval: -1, ErrorLog: slog.NewLogLogger(s.Log.Handler(), slog.LevelDebug),
	}
	proxy.ServeHTTP(w, r)
}
