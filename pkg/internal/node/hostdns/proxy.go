package hostdns

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/time/rate"

	"github.com/yurtadm/yurtadm/pkg/internal/node/relay"
)

// FallbackPort is where the Corefile sends a query if the pod has no resolver that responds.
const FallbackPort = 5301

// Proxy is a DNS server in CoreDNS's pod that sends every query to the host's Forwarder.
type Proxy struct {
	client   *http.Client
	log      *slog.Logger
	warnings rate.Sometimes
}

// NewProxy returns a proxy for the Forwarder at a Unix socket.
func NewProxy(socket string, log *slog.Logger) *Proxy {
	transport := &http.Transport{IdleConnTimeout: time.Minute, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return (&net.Dialer{}).DialContext(ctx, "unix", socket)
	}}
	return &Proxy{client: &http.Client{Transport: transport, Timeout: 2 * exchangeTimeout}, log: log, warnings: rate.Sometimes{Interval: time.Hour}}
}

// Start serves until ctx is done, on FallbackPort and on each loopback address in the pod's resolv.conf. CoreDNS
// would otherwise send those queries to itself. If one address fails, the others are still served.
func (p *Proxy) Start(ctx context.Context, resolvConf string) error {
	resolvers, err := ReadResolvers(resolvConf)
	var direct []string
	for i, addr := range resolvers {
		if !addr.IsLoopback() {
			direct = append(direct, addr.String())
		} else if !slices.Contains(resolvers[:i], addr) {
			err = errors.Join(err, p.listen(ctx, netip.AddrPortFrom(addr, Port), nil))
		}
	}
	return errors.Join(err, p.listen(ctx, netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), FallbackPort), direct))
}

// listen serves at addr. skip has the resolvers that CoreDNS has already tried, which the Forwarder leaves out.
func (p *Proxy) listen(ctx context.Context, addr netip.AddrPort, skip []string) error {
	config := net.ListenConfig{Control: reusePort}
	packets, err := config.ListenPacket(ctx, "udp", addr.String())
	if err != nil {
		return err
	}
	streams, err := config.Listen(ctx, "tcp", addr.String())
	if err != nil {
		return errors.Join(err, packets.Close())
	}
	go p.serveUDP(ctx, packets, skip)
	go relay.Accept(ctx, streams, p.log, func(conn net.Conn) { p.serveTCP(ctx, conn, skip) })
	return nil
}

// reusePort shares port 53 with CoreDNS, which also sets this option and runs as the same user. CoreDNS listens on
// the wildcard address, and the kernel prefers the socket with the exact address.
func reusePort(_, _ string, conn syscall.RawConn) error {
	var err error
	controlErr := conn.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_REUSEPORT, 1) })
	return errors.Join(controlErr, err)
}

func (p *Proxy) serveUDP(ctx context.Context, conn net.PacketConn, skip []string) {
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	for buffer := make([]byte, maxMessageSize); ctx.Err() == nil; {
		if size, client, err := conn.ReadFrom(buffer); err == nil && size >= headerSize {
			query := slices.Clone(buffer[:size])
			go func() { _, _ = conn.WriteTo(p.resolve(ctx, "udp", query, skip), client) }()
		}
	}
}

func (p *Proxy) serveTCP(ctx context.Context, conn net.Conn, skip []string) {
	for {
		query, err := readFrame(conn)
		if err != nil || len(query) < headerSize {
			return
		}
		if _, err := conn.Write(frame(p.resolve(ctx, "tcp", query, skip))); err != nil {
			return
		}
	}
}

// resolve always returns a response, so that CoreDNS does not wait for a host that has no resolver.
func (p *Proxy) resolve(ctx context.Context, network string, query []byte, skip []string) []byte {
	response, err := p.post(ctx, url.Values{networkParam: {network}, skipParam: skip}, query)
	if err != nil {
		p.warnings.Do(func() { p.log.Warn("cannot resolve external names through the host's yurt-node", "cause", err) })
		return serverFailure(query)
	}
	return response
}

func (p *Proxy) post(ctx context.Context, params url.Values, query []byte) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://localhost/?"+params.Encode(), bytes.NewReader(query))
	if err != nil {
		return nil, err
	}
	response, err := p.client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		return nil, errors.New(string(bytes.TrimSpace(body)))
	}
	return body, err
}
