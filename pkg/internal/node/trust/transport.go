// Package trust makes TLS connections with the certificates and tokens on a host's disk. The files are
// created after yurt-node starts and are rotated while it runs, so they are read again for each use.
package trust

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"net/http"
	"os"
	"sync"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// Transport is an http.RoundTripper for the control planes. It verifies a server's certificate against
// the cluster's CA and nodeconfig.ControlPlaneServerName, since the address may be port-forwarded. It adds
// credentials to every request, so it must not be used to follow redirects.
type Transport struct {
	// CAFile holds the cluster's CA.
	CAFile string
	// Identity provides the client certificate or token to send. It is nil for anonymous requests.
	Identity Identity
	// HTTP2 is needed for gRPC. Without it, cancelling a stalled request also closes its connection.
	HTTP2 bool
	// PingAfter is the silence after which an HTTP/2 connection is checked, or 0 for never.
	PingAfter time.Duration

	mu   sync.Mutex
	pem  []byte // the certificates that base was created with
	base *http.Transport
}

// RoundTrip implements http.RoundTripper.
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	roots, caPEM, err := readCA(t.CAFile)
	if err != nil {
		return nil, err
	}
	var credentials Credentials
	if t.Identity != nil {
		if credentials, err = t.Identity.Credentials(roots); err != nil {
			return nil, err
		}
	}
	req = req.Clone(req.Context())
	if req.UserAgent() == "" {
		req.Header.Set("User-Agent", "yurt-node")
	}
	if credentials.Token != "" {
		req.Header.Set("Authorization", "Bearer "+credentials.Token)
	}
	return t.transport(roots, caPEM, credentials.Certificate).RoundTrip(req)
}

// CloseIdleConnections closes the connections that are kept for reuse.
func (t *Transport) CloseIdleConnections() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.base != nil {
		t.base.CloseIdleConnections()
	}
}

// transport creates a new transport when a certificate has changed, as open connections keep the old one.
func (t *Transport) transport(roots *x509.CertPool, pem []byte, certificate *tls.Certificate) *http.Transport {
	config := clientConfig(roots)
	if certificate != nil {
		config.Certificates = []tls.Certificate{*certificate}
		pem = append(pem, certificate.Certificate[0]...)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.base != nil {
		if bytes.Equal(pem, t.pem) {
			return t.base
		}
		t.base.CloseIdleConnections()
	}
	t.pem = pem
	t.base = &http.Transport{
		DialContext:           dialer().DialContext,
		TLSClientConfig:       config,
		TLSHandshakeTimeout:   15 * time.Second,
		ResponseHeaderTimeout: 15 * time.Second,
		IdleConnTimeout:       80 * time.Second, // the API server closes idle connections after 90 s
		MaxIdleConnsPerHost:   4,
		ForceAttemptHTTP2:     t.HTTP2,
		// Limits the memory that is buffered for a slow node.
		HTTP2: &http.HTTP2Config{MaxReceiveBufferPerStream: 256 << 10, SendPingTimeout: t.PingAfter},
	}
	return t.base
}

func clientConfig(roots *x509.CertPool) *tls.Config {
	// A post-quantum key share would add 2 kB to each handshake, which matters on a slow link.
	return &tls.Config{RootCAs: roots, ServerName: nodeconfig.ControlPlaneServerName, MinVersion: tls.VersionTLS12, CurvePreferences: []tls.CurveID{tls.X25519, tls.CurveP256}}
}

func dialer() *net.Dialer { return &net.Dialer{Timeout: 5 * time.Second, KeepAlive: -1} }

// ServerConfig returns the TLS configuration of a server that verifies client certificates if they are sent.
func ServerConfig(caFile, certFile, keyFile string) *tls.Config {
	return &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
		roots, _, err := readCA(caFile)
		if err != nil {
			return nil, err
		}
		certificate, err := tls.LoadX509KeyPair(certFile, keyFile)
		if err != nil {
			return nil, fmt.Errorf("read the serving certificate %s: %w", certFile, err)
		}
		return &tls.Config{
			Certificates: []tls.Certificate{certificate},
			ClientCAs:    roots,
			ClientAuth:   tls.VerifyClientCertIfGiven,
			MinVersion:   tls.VersionTLS13,
			NextProtos:   []string{"h2", "http/1.1"},
		}, nil
	}}
}

func readCA(file string) (*x509.CertPool, []byte, error) {
	pem, err := os.ReadFile(file)
	if err != nil {
		return nil, nil, fmt.Errorf("read the cluster's CA: %w", err)
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(pem) {
		return nil, nil, fmt.Errorf("read the cluster's CA: %s contains no certificate", file)
	}
	return roots, pem, nil
}
