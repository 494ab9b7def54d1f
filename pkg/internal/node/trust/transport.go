// Package trust makes TLS connections from the certificates and tokens on a host's disk. The files
// appear after yurt-node starts and are rotated under it, so they are read again for each use.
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

// Transport is an http.RoundTripper for the control planes. It checks that a server's certificate is
// from the cluster's CA and holds nodeconfig.ServerName, since the address may be a forwarded one.
// It adds credentials to every request, so it must not be used to follow redirects.
type Transport struct {
	// CAFile holds the cluster's CA.
	CAFile string
	// Identity is nil for anonymous requests.
	Identity Identity
	// HTTP2 is for gRPC. Without it, giving up on a stalled request also drops its connection.
	HTTP2 bool

	mu    sync.Mutex
	pem   []byte // what inner was made from
	inner *http.Transport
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
	if t.inner != nil {
		t.inner.CloseIdleConnections()
	}
}

// transport starts afresh when a certificate changed, as a connection keeps the one it began with.
func (t *Transport) transport(roots *x509.CertPool, pem []byte, certificate *tls.Certificate) *http.Transport {
	// A post-quantum key share would add 2 kB to each handshake on a thin link.
	config := &tls.Config{RootCAs: roots, ServerName: nodeconfig.ServerName, MinVersion: tls.VersionTLS12, CurvePreferences: []tls.CurveID{tls.X25519, tls.CurveP256}}
	if certificate != nil {
		config.Certificates = []tls.Certificate{*certificate}
		pem = append(pem, certificate.Certificate[0]...)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.inner != nil {
		if bytes.Equal(pem, t.pem) {
			return t.inner
		}
		t.inner.CloseIdleConnections()
	}
	t.pem = pem
	t.inner = &http.Transport{
		DialContext:           (&net.Dialer{Timeout: 5 * time.Second, KeepAlive: -1}).DialContext,
		TLSClientConfig:       config,
		TLSHandshakeTimeout:   15 * time.Second,
		ResponseHeaderTimeout: 15 * time.Second,
		IdleConnTimeout:       80 * time.Second, // the API server hangs up after 90
		MaxIdleConnsPerHost:   4,
		ForceAttemptHTTP2:     t.HTTP2,
		// A slow node must not have megabytes held for it.
		HTTP2: &http.HTTP2Config{MaxReceiveBufferPerStream: 256 << 10},
	}
	return t.inner
}

// ServerConfig returns the settings of a server that checks the client certificates it is shown.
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
		return nil, nil, fmt.Errorf("read the cluster's CA: %s holds no certificate", file)
	}
	return roots, pem, nil
}
