// Package remotelink keeps one connection from each node to one control plane, over which that control plane sends
// requests to the node. The node opens it with its kubelet's certificate and an HTTP upgrade. The roles are then
// reversed: the node is an HTTP/2 server, and the control plane its client.
package remotelink

import (
	"context"
	"io"
	"net"
	"net/http"
	"time"
)

const (
	upgradeProtocol = "yurtadm-link"
	// pingInterval keeps a NAT's mapping alive. The control plane pings only a node that has stopped doing so.
	pingInterval = time.Minute
	pingTimeout  = 20 * time.Second
	// streamWindow limits what is buffered for one session, and so how long output continues after an interrupt.
	streamWindow = 256 << 10
)

// conn is an upgraded connection that reports when it is closed. It also hides the TLS from net/http, which would
// otherwise expect HTTP/2 to have been negotiated in the handshake.
type conn struct {
	net.Conn
	reader  io.Reader
	onClose context.CancelFunc
}

func (c *conn) Read(p []byte) (int, error) { return c.reader.Read(p) }

func (c *conn) Close() error {
	c.onClose()
	return c.Conn.Close()
}

func onlyHTTP2() *http.Protocols {
	protocols := &http.Protocols{}
	protocols.SetUnencryptedHTTP2(true)
	return protocols
}
