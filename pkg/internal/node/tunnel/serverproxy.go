package tunnel

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"io"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/node/trust"
)

// ConnectPath is the gRPC method that konnectivity's agent calls.
const ConnectPath = "/AgentService/Connect"

// Konnectivity's gRPC metadata.
const (
	agentIDHeader     = "agentID"
	identifiersHeader = "agentIdentifiers"
	serverCountHeader = "serverCount"
)

// ServerProxy runs on a control plane, and forwards the nodes' tunnels to its konnectivity-server.
// Its http.Server must be set up by ConfigureServer.
type ServerProxy struct {
	// Server is the URL of konnectivity-server's port for agents. Transport must use HTTP/2.
	Server    string
	Transport http.RoundTripper
	// CheckRevoked returns an error for a node that is not allowed to have a tunnel.
	CheckRevoked func(*x509.Certificate) error
	// CloseOlderTunnelsAfter is how long a tunnel must last before its node's older tunnels are closed. An agent that
	// already has a tunnel to this server closes the new one well within that time.
	CloseOlderTunnelsAfter time.Duration
	// Pods finds the pods in other sites, which the API server reaches through their nodes' tunnels.
	Pods PodRouter
	Log  *slog.Logger

	// splicer connects the API server's connections to those pods with their nodes' tunnels.
	splicer splicer

	mu          sync.Mutex
	self        string
	serverCount int
	open        map[string][]*stream // by node, oldest first
}

type stream struct {
	certificate *x509.Certificate
	// conn is closed to stop the stream, since that also works when the agent no longer reads.
	conn   net.Conn
	tunnel *tunnel
}

type connKey struct{}

// ConfigureServer lets ServerProxy close a server's connections, and makes the server detect dead ones.
func ConfigureServer(server *http.Server) {
	server.ConnContext = func(ctx context.Context, conn net.Conn) context.Context {
		if tlsConn, ok := conn.(*tls.Conn); ok {
			conn = tlsConn.NetConn()
		}
		return context.WithValue(ctx, connKey{}, conn)
	}
	// A running agent pings every minute, so the server pings only an agent that has stopped doing so.
	server.HTTP2 = &http.HTTP2Config{SendPingTimeout: 70 * time.Second, PingTimeout: 20 * time.Second}
}

// SetCluster sets the name of this control plane and the number of control planes. A change closes all
// tunnels, so that agents reconnect and receive the new values.
func (p *ServerProxy) SetCluster(self string, servers int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if self != p.self || servers != p.serverCount {
		p.self, p.serverCount = self, servers
		p.closeStreams(func(*stream) bool { return true })
	}
}

// CloseRevokedTunnels closes the tunnels that CheckRevoked now rejects.
func (p *ServerProxy) CloseRevokedTunnels() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closeStreams(func(s *stream) bool { return p.CheckRevoked(s.certificate) != nil })
}

// Nodes returns the nodes that have a tunnel.
func (p *ServerProxy) Nodes() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Collect(maps.Keys(p.open))
}

func (p *ServerProxy) closeStreams(shouldClose func(*stream) bool) {
	for _, streams := range p.open {
		for _, s := range streams {
			if shouldClose(s) {
				_ = s.conn.Close()
			}
		}
	}
}

func (p *ServerProxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s := &stream{certificate: trust.PeerCertificate(r)}
	node, isNode := trust.NodeName(s.certificate)
	if !isNode {
		http.Error(w, "a tunnel requires a kubelet's client certificate", http.StatusForbidden)
		return
	}
	if s.conn, _ = r.Context().Value(connKey{}).(net.Conn); s.conn == nil || r.ProtoMajor != 2 {
		http.Error(w, "a tunnel requires HTTP/2", http.StatusHTTPVersionNotSupported)
		return
	}
	if err := p.Pods.CheckNodeName(r.Context(), node); err != nil {
		http.Error(w, err.Error(), http.StatusForbidden)
		return
	}
	t, forAgent, forServer := newTunnel()
	s.tunnel = t
	defer forAgent.Close()
	defer forServer.Close()
	self, servers, err := p.addStream(node, s)
	if err != nil {
		http.Error(w, err.Error(), http.StatusForbidden)
		return
	}
	defer p.removeStream(node, s)

	defer r.Body.Close()
	go p.copyFromAgent(t, r.Body)
	resp, err := p.connect(r.Context(), forServer, node, node == self)
	if err != nil {
		p.Log.Warn("cannot forward a tunnel to konnectivity-server", "node", node, "cause", err)
		http.Error(w, "this control plane's konnectivity-server is unreachable", http.StatusServiceUnavailable)
		return
	}
	defer resp.Body.Close()
	go p.copyFromServer(r.Context(), t, resp.Body, node == self)
	defer time.AfterFunc(p.CloseOlderTunnelsAfter, func() { p.closeOlderStreams(node, s) }).Stop()

	maps.Copy(w.Header(), resp.Header)
	w.Header().Set(serverCountHeader, strconv.Itoa(servers))
	w.WriteHeader(resp.StatusCode)
	// The agent sends nothing until it has the headers.
	out := flushWriter{w}
	if _, err := out.Write(nil); err != nil {
		return
	}
	if _, err := io.CopyBuffer(out, forAgent, make([]byte, 16<<10)); err != nil {
		return
	}
	for name, values := range resp.Trailer {
		w.Header()[http.TrailerPrefix+name] = values
	}
}

// connect forwards the agent's stream, but none of its headers. With defaultRoute, that agent also gets the traffic
// that is not addressed to a node's name. That is set only for this control plane's own agent.
func (p *ServerProxy) connect(ctx context.Context, packets io.Reader, node string, defaultRoute bool) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, p.Server+ConnectPath, packets)
	if err != nil {
		return nil, err
	}
	identifiers := url.Values{"host": {node}}
	if defaultRoute {
		identifiers.Set("default-route", "true")
	}
	req.Header.Set("Content-Type", "application/grpc")
	req.Header.Set("TE", "trailers")
	req.Header.Set(agentIDHeader, node)
	req.Header.Set(identifiersHeader, identifiers.Encode())
	return p.Transport.RoundTrip(req)
}

// addStream calls CheckRevoked under the lock, so that a concurrent CloseRevokedTunnels cannot miss the tunnel.
func (p *ServerProxy) addStream(node string, s *stream) (self string, servers int, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.CheckRevoked(s.certificate); err != nil {
		return "", 0, err
	}
	if p.open == nil {
		p.open = map[string][]*stream{}
	}
	p.open[node] = append(p.open[node], s)
	return p.self, p.serverCount, nil
}

// closeOlderStreams closes the node's older tunnels. Konnectivity uses the oldest one, which is dead if
// the node lost power.
func (p *ServerProxy) closeOlderStreams(node string, s *stream) {
	p.mu.Lock()
	defer p.mu.Unlock()
	streams := p.open[node]
	for _, older := range streams[:max(slices.Index(streams, s), 0)] {
		_ = older.conn.Close()
	}
}

func (p *ServerProxy) removeStream(node string, s *stream) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.open[node] = slices.DeleteFunc(p.open[node], func(other *stream) bool { return other == s }); len(p.open[node]) == 0 {
		delete(p.open, node)
	}
}

type flushWriter struct{ w http.ResponseWriter }

func (f flushWriter) Write(p []byte) (int, error) {
	n, err := f.w.Write(p)
	if err != nil {
		return n, err
	}
	return n, http.NewResponseController(f.w).Flush()
}
