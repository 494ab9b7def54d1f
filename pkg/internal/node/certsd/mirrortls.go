package certsd

import (
	"bufio"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"sync"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/node/durable"
)

// EnsureMirrorCert writes a key and a self-signed certificate for 127.0.0.1 to one file, unless it has them. The
// certificate cannot sign others, and is valid whatever the clock says.
func EnsureMirrorCert(path string) error {
	if _, err := tls.LoadX509KeyPair(path, path); err == nil {
		return nil
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "yurt-node image mirror"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotBefore: time.Unix(0, 0), NotAfter: time.Date(9999, time.December, 31, 23, 59, 59, 0, time.UTC), BasicConstraintsValid: true,
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return err
	}
	private, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return err
	}
	_, err = durable.Write(path, 0o600, append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private})...))
	return err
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
