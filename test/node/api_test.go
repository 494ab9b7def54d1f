//go:build e2e && linux

package node

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"github.com/yurtadm/yurtadm/test/kwok"
)

// api is a proxy to the cluster that serves with a control plane's certificate. It impersonates the user in
// each client's certificate.
type api struct {
	*kwok.Cluster
	t *testing.T
	// yurtNode is the path of the yurt-node binary, and address is where the proxy listens.
	yurtNode, address string
	ca                *x509.Certificate
	key               *ecdsa.PrivateKey
	// servingPEM is the proxy's certificate and key, as PEM.
	servingPEM []byte
}

func newAPI(t *testing.T, cluster *kwok.Cluster) *api {
	t.Helper()
	a := &api{Cluster: cluster, t: t, yurtNode: t.TempDir() + "/yurt-node"}
	runInRepository(t, "go", "build", "-o", a.yurtNode, "./cmd/yurt-node")
	var err error
	a.key, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	a.ca, err = cert.NewSelfSignedCACert(cert.Config{CommonName: "kubernetes"}, a.key)
	require.NoError(t, err)
	a.servingPEM = a.issue(&x509.Certificate{DNSNames: []string{"control-plane.yurtadm.internal"}, IPAddresses: []net.IP{{127, 0, 0, 1}}})

	target, err := url.Parse(cluster.Config.Host)
	require.NoError(t, err)
	transport, err := rest.TransportFor(cluster.Config)
	require.NoError(t, err)
	proxy := httptest.NewUnstartedServer(&httputil.ReverseProxy{Transport: transport, ErrorLog: log.New(io.Discard, "", 0), Rewrite: func(p *httputil.ProxyRequest) {
		p.SetURL(target)
		p.Out.Header.Set("Impersonate-User", "system:anonymous")
		for _, peer := range p.In.TLS.PeerCertificates {
			p.Out.Header.Set("Impersonate-User", peer.Subject.CommonName)
			p.Out.Header["Impersonate-Group"] = peer.Subject.Organization
		}
	}})
	pair, err := tls.X509KeyPair(a.servingPEM, a.servingPEM)
	require.NoError(t, err)
	proxy.TLS = &tls.Config{Certificates: []tls.Certificate{pair}, ClientAuth: tls.RequestClientCert}
	proxy.StartTLS()
	t.Cleanup(func() {
		proxy.CloseClientConnections()
		proxy.Close()
	})
	a.address = proxy.Listener.Addr().String()
	return a
}

func (a *api) roots() *x509.CertPool {
	pool := x509.NewCertPool()
	pool.AddCert(a.ca)
	return pool
}

// issue returns a certificate and its key.
func (a *api) issue(template *x509.Certificate) []byte {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(a.t, err)
	template.NotBefore, template.NotAfter = a.ca.NotBefore, time.Now().Add(time.Hour)
	der, err := x509.CreateCertificate(rand.Reader, template, a.ca, key.Public(), a.key)
	require.NoError(a.t, err)
	keyPEM, err := keyutil.MarshalPrivateKeyToPEM(key)
	require.NoError(a.t, err)
	return append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), keyPEM...)
}

const (
	caFile      = "/etc/kubernetes/pki/ca.crt"
	kubeletCert = "/var/lib/kubelet/pki/kubelet-client-current.pem"
)

// startYurtNode runs "yurt-node serve" as the node of that name, with these additional settings.
func (a *api) startYurtNode(ns namespace, name, settings string) (stop func()) {
	ns.t.Helper()
	ns.write(caFile, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: a.ca.Raw})))
	ns.write(kubeletCert, string(a.issue(&x509.Certificate{Subject: pkix.Name{CommonName: "system:node:" + name, Organization: []string{"system:nodes"}}})))
	ns.write("/etc/yurtadm/node.yaml", fmt.Sprintf("apiVersion: yurtadm.io/v1alpha1\nkind: NodeConfig\nname: %s\n%s\n", name, settings))
	const capabilities = "+net_admin,+bpf"
	stop = ns.start(capabilities, a.yurtNode, "serve")
	// 7444 is the port of the API view.
	ns.awaitPort("127.0.0.1:7444")
	return stop
}

// startYurtNodeWithAPI runs yurt-node in a namespace, and forwards the namespace's 127.0.0.1:6443 to the API.
func (a *api) startYurtNodeWithAPI(ns namespace, name string) (stop func()) {
	ns.t.Helper()
	ns.forward("127.0.0.1:6443", a.address)
	return a.startYurtNode(ns, name, "controlPlanes: [127.0.0.1]")
}

func (ns namespace) awaitPort(address string) {
	ns.t.Helper()
	require.Eventually(ns.t, func() bool {
		conn, err := ns.dial("tcp", address)
		return err == nil && conn.Close() == nil
	}, waitTimeout, pollInterval, "nothing listens at %s", address)
}

func (ns namespace) client() *http.Client {
	return &http.Client{Timeout: 3 * time.Second, Transport: &http.Transport{DialContext: ns.dialContext, DisableKeepAlives: true}}
}
