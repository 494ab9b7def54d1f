package grpcwire

import (
	"context"
	"net"
	"net/http"
	"strings"
	"time"
)

// UnixTransport speaks HTTP/2 on a Unix socket. It calls socket for each new connection. The path may start with unix://.
func UnixTransport(socket func() string) *http.Transport {
	transport := &http.Transport{
		Protocols:       &http.Protocols{},
		IdleConnTimeout: time.Minute,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return (&net.Dialer{}).DialContext(ctx, "unix", strings.TrimPrefix(socket(), "unix://"))
		},
	}
	transport.Protocols.SetUnencryptedHTTP2(true)
	return transport
}
