package certsd

import (
	"bufio"
	"crypto/tls"
	"net"
	"sync"

	"github.com/yurtadm/yurtadm/pkg/internal/node/trust"
)

// EnsureMirrorCert writes the image mirror's key and certificate to one file, unless it has them.
func EnsureMirrorCert(path string) error {
	return trust.EnsureSelfSigned(path, "yurt-node image mirror", "127.0.0.1")
}

// WithOptionalTLS returns a listener that also accepts TLS, with the certificate from EnsureMirrorCert.
func WithOptionalTLS(listener net.Listener, certPath string) net.Listener {
	return optionalTLSListener{listener, &tls.Config{GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
		cert, err := tls.LoadX509KeyPair(certPath, certPath)
		return &cert, err
	}}}
}

type optionalTLSListener struct {
	net.Listener
	config *tls.Config
}

// Accept implements net.Listener. It does not wait for the client's first byte.
func (l optionalTLSListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return &optionalTLSConn{conn, sync.OnceValue(func() net.Conn {
		const handshakeRecord = 22
		buffered := bufferedConn{conn, bufio.NewReader(conn)}
		if first, err := buffered.reader.Peek(1); err == nil && first[0] == handshakeRecord {
			return tls.Server(buffered, l.config)
		}
		return buffered
	})}, nil
}

type optionalTLSConn struct {
	net.Conn
	detect func() net.Conn
}

func (c *optionalTLSConn) Read(p []byte) (int, error)  { return c.detect().Read(p) }
func (c *optionalTLSConn) Write(p []byte) (int, error) { return c.detect().Write(p) }

type bufferedConn struct {
	net.Conn
	reader *bufio.Reader
}

func (c bufferedConn) Read(p []byte) (int, error) { return c.reader.Read(p) }
