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

// Path is the gRPC method that konnectivity's agent calls.
const Path = "/AgentService/Connect"

// Konnectivity's gRPC metadata.
const (
	agentIDHeader     = "agentID"
	identifiersHeader = "agentIdentifiers"
	serverCountHeader = "serverCount"
)

// Far is the end on a control plane. Its http.Server must be set up by Configure.
type Far struct {
	// Server is the URL of konnectivity-server's port for agents, and Transport speaks HTTP/2 to it.
	Server    string
	Transport http.RoundTripper
	// Check returns an error for a node that may have no tunnel.
	Check func(*x509.Certificate) error
	// Grace is how long a tunnel must last before it ends its node's older ones. An agent that finds
	// it already has one to this server closes the new one well within that time.
	Grace time.Duration
	Log   *slog.Logger

	mu      sync.Mutex
	self    string
	servers int
	open    map[string][]*stream // by node, oldest first
}

type stream struct {
	certificate *x509.Certificate
	// conn is closed to end the stream, since that also works when the agent no longer reads.
	conn net.Conn
}

type connKey struct{}

// Configure lets Far close a server's connections, and has the server find those that died.
func Configure(server *http.Server) {
	server.ConnContext = func(ctx context.Context, conn net.Conn) context.Context {
		if secured, ok := conn.(*tls.Conn); ok {
			conn = secured.NetConn()
		}
		return context.WithValue(ctx, connKey{}, conn)
	}
	// A live agent pings each minute, which makes this ping needless.
	server.HTTP2 = &http.HTTP2Config{SendPingTimeout: 70 * time.Second, PingTimeout: 20 * time.Second}
}

// SetCluster names this control plane, and says how many there are. A change ends all tunnels, so
// that agents learn of it.
func (f *Far) SetCluster(self string, servers int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if self != f.self || servers != f.servers {
		f.self, f.servers = self, servers
		f.end(func(*stream) bool { return true })
	}
}

// Recheck ends the tunnels that Check now refuses.
func (f *Far) Recheck() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.end(func(s *stream) bool { return f.Check(s.certificate) != nil })
}

func (f *Far) end(doomed func(*stream) bool) {
	for _, streams := range f.open {
		for _, s := range streams {
			if doomed(s) {
				_ = s.conn.Close()
			}
		}
	}
}

func (f *Far) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s := &stream{certificate: trust.Peer(r)}
	node, isNode := trust.NodeName(s.certificate)
	if !isNode {
		http.Error(w, "a tunnel needs a kubelet's client certificate", http.StatusForbidden)
		return
	}
	if s.conn, _ = r.Context().Value(connKey{}).(net.Conn); s.conn == nil || r.ProtoMajor != 2 {
		http.Error(w, "a tunnel needs HTTP/2", http.StatusHTTPVersionNotSupported)
		return
	}
	self, servers, err := f.admit(node, s)
	if err != nil {
		http.Error(w, err.Error(), http.StatusForbidden)
		return
	}
	defer f.forget(node, s)

	resp, err := f.connect(r, node, node == self)
	if err != nil {
		f.Log.Warn("cannot pass a tunnel to konnectivity-server", "node", node, "cause", err)
		http.Error(w, "this control plane's konnectivity-server does not answer", http.StatusServiceUnavailable)
		return
	}
	defer resp.Body.Close()
	defer time.AfterFunc(f.Grace, func() { f.supersede(node, s) }).Stop()

	maps.Copy(w.Header(), resp.Header)
	w.Header().Set(serverCountHeader, strconv.Itoa(servers))
	w.WriteHeader(resp.StatusCode)
	// The agent sends nothing until it has the headers.
	out := flusher{w}
	if _, err := out.Write(nil); err == nil {
		_, _ = io.CopyBuffer(out, resp.Body, make([]byte, 16<<10))
	}
	for name, values := range resp.Trailer {
		w.Header()[http.TrailerPrefix+name] = values
	}
}

// connect passes on the agent's stream, and none of its headers.
func (f *Far) connect(r *http.Request, node string, defaultRoute bool) (*http.Response, error) {
	req, err := http.NewRequestWithContext(r.Context(), http.MethodPost, f.Server+Path, r.Body)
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
	return f.Transport.RoundTrip(req)
}

// admit checks under the lock, so that no tunnel slips past a Recheck.
func (f *Far) admit(node string, s *stream) (self string, servers int, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if err := f.Check(s.certificate); err != nil {
		return "", 0, err
	}
	if f.open == nil {
		f.open = map[string][]*stream{}
	}
	f.open[node] = append(f.open[node], s)
	return f.self, f.servers, nil
}

// supersede ends the node's older tunnels. Konnectivity picks the oldest, which after a power cut
// leads nowhere.
func (f *Far) supersede(node string, s *stream) {
	f.mu.Lock()
	defer f.mu.Unlock()
	streams := f.open[node]
	for _, older := range streams[:max(slices.Index(streams, s), 0)] {
		_ = older.conn.Close()
	}
}

func (f *Far) forget(node string, s *stream) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.open[node] = slices.DeleteFunc(f.open[node], func(other *stream) bool { return other == s }); len(f.open[node]) == 0 {
		delete(f.open, node)
	}
}

type flusher struct{ w http.ResponseWriter }

func (f flusher) Write(p []byte) (int, error) {
	n, err := f.w.Write(p)
	if err != nil {
		return n, err
	}
	return n, http.NewResponseController(f.w).Flush()
}
