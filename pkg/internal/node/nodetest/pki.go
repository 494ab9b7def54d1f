// Package nodetest creates certificates, servers and image stores for the tests of yurt-node.
package nodetest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"io"
	"log"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/node/trust"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// Log returns a logger that is safe to use after the test has finished.
func Log() *slog.Logger { return slog.New(slog.DiscardHandler) }

// WriteFile writes a file in a new temporary directory and returns its path.
func WriteFile(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// CA is a cluster's certificate authority.
type CA struct {
	// File holds its certificate and key.
	File string
	t    *testing.T
	pair tls.Certificate
}

// NewCA returns a new CA. All CAs have the same common name, as with kubeadm.
func NewCA(t *testing.T) *CA {
	t.Helper()
	ca := &CA{t: t}
	ca.File = ca.sign(&x509.Certificate{
		Subject:  pkix.Name{CommonName: "kubernetes"},
		NotAfter: time.Now().Add(time.Hour),
		IsCA:     true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	})
	var err error
	ca.pair, err = tls.LoadX509KeyPair(ca.File, ca.File)
	require.NoError(t, err)
	return ca
}

// CertPool returns a certificate pool that contains the CA.
func (ca *CA) CertPool() *x509.CertPool {
	pool := x509.NewCertPool()
	pool.AddCert(ca.pair.Leaf)
	return pool
}

// ClientCertFile returns a file with a client certificate and its key. A negative validity gives an expired one.
func (ca *CA) ClientCertFile(validity time.Duration, name string, groups ...string) string {
	return ca.sign(&x509.Certificate{
		Subject:     pkix.Name{CommonName: name, Organization: groups},
		NotAfter:    time.Now().Add(validity),
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	})
}

// ServingCertFile returns a file with a control plane's serving certificate and key, also valid for 127.0.0.1 to
// 127.0.0.9.
func (ca *CA) ServingCertFile() string {
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: "kube-apiserver"},
		DNSNames:    []string{nodeconfig.ControlPlaneServerName},
		NotAfter:    time.Now().Add(time.Hour),
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	for i := range byte(9) {
		template.IPAddresses = append(template.IPAddresses, net.IPv4(127, 0, 0, i+1))
	}
	return ca.sign(template)
}

// KubeletTransport returns a transport with a kubelet's certificate.
func (ca *CA) KubeletTransport() *trust.Transport {
	return &trust.Transport{CAFile: ca.File, Identity: trust.KubeletIdentity{CertFile: ca.ClientCertFile(time.Hour, "system:node:a", "system:nodes")}}
}

// Serve runs a TLS server on a loopback address, whose port may be 0, until stop is called or the test finishes.
func (ca *CA) Serve(address string, handler http.Handler) (addr nodeconfig.Endpoint, stop func()) {
	ca.t.Helper()
	file := ca.ServingCertFile()
	listener, err := tls.Listen("tcp", address, trust.ServerConfig(ca.File, file, file))
	require.NoError(ca.t, err)
	server := &http.Server{Handler: handler, ErrorLog: log.New(io.Discard, "", 0)}
	go func() { _ = server.Serve(listener) }()
	stop = func() {
		_ = server.Close()
		_ = listener.Close()
	}
	ca.t.Cleanup(stop)
	return Endpoint(listener.Addr()), stop
}

func (ca *CA) sign(template *x509.Certificate) string {
	ca.t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(ca.t, err)
	template.NotBefore = time.Now().Add(-24 * time.Hour)
	parent, signer := ca.pair.Leaf, ca.pair.PrivateKey
	if parent == nil {
		parent, signer = template, key
	}
	certDER, err := x509.CreateCertificate(rand.Reader, template, parent, key.Public(), signer)
	require.NoError(ca.t, err)
	keyDER, err := x509.MarshalECPrivateKey(key)
	require.NoError(ca.t, err)
	return WriteFile(ca.t, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER}))+
		string(pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: keyDER})))
}

// BootstrapKubeconfig returns a kubeconfig file with a bootstrap token, in the form that kubeadm writes.
func BootstrapKubeconfig(t *testing.T, token string) string {
	t.Helper()
	return WriteFile(t, "apiVersion: v1\nkind: Config\nusers:\n- name: tls-bootstrap-token-user\n  user:\n    token: "+token+"\n")
}

// Endpoint returns the endpoint of a listener's address.
func Endpoint(addr net.Addr) nodeconfig.Endpoint {
	parsed := netip.MustParseAddrPort(addr.String())
	return nodeconfig.Endpoint{Host: parsed.Addr().String(), Port: parsed.Port()}
}

// APIEndpointForStoreAndTunnel returns the API server endpoint of a control plane that serves its image store
// and accepts tunnels at the given endpoint. The two ports differ by a fixed offset.
func APIEndpointForStoreAndTunnel(store nodeconfig.Endpoint) nodeconfig.Endpoint {
	store.Port -= nodeconfig.StorePort - nodeconfig.APIServerPort
	return store
}
