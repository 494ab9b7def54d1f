package renewal

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/node/nodelease"
	"github.com/yurtadm/yurtadm/pkg/internal/node/nodetest"
	"github.com/yurtadm/yurtadm/pkg/internal/node/systemd"
	"github.com/yurtadm/yurtadm/pkg/internal/node/trust"
	"github.com/yurtadm/yurtadm/pkg/internal/node/watch"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// fakeCluster has one Node, "till". Its API signs every request.
type fakeCluster struct {
	ca          *nodetest.CA
	lastContact time.Time
	revoked     error
	// submittedAs has the headers of the last CertificateSigningRequest.
	submittedAs http.Header
	restarted   []string
}

func newFakeCluster(t *testing.T) *fakeCluster {
	return &fakeCluster{ca: nodetest.NewCA(t), lastContact: time.Now().Add(-2 * time.Hour)}
}

func (c *fakeCluster) server(t *testing.T) Server {
	var issued []byte
	mux := http.NewServeMux()
	mux.HandleFunc("GET /api/v1/nodes/till", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "{}") })
	mux.HandleFunc("GET "+nodelease.PathPrefix+"till", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"metadata": {"managedFields": [{"time": %q}]}, "spec": {"renewTime": "2999-01-01T00:00:00.000000Z"}}`, c.lastContact.Format(time.RFC3339))
	})
	mux.HandleFunc("POST "+csrPath, func(w http.ResponseWriter, r *http.Request) {
		var object newSigningRequest
		assert.NoError(t, json.NewDecoder(r.Body).Decode(&object))
		block, _ := pem.Decode(object.Spec.Request)
		csr, err := x509.ParseCertificateRequest(block.Bytes)
		assert.NoError(t, err)
		ca := loadPair(t, c.ca.File)
		der, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{RawSubject: csr.RawSubject, NotAfter: time.Now().Add(time.Hour)}, ca.Leaf, csr.PublicKey, ca.PrivateKey)
		assert.NoError(t, err)
		issued, c.submittedAs = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), r.Header
		w.WriteHeader(http.StatusCreated)
		fmt.Fprint(w, `{"metadata": {"name": "first"}}`)
	})
	mux.HandleFunc("GET "+csrPath+"/first", func(w http.ResponseWriter, _ *http.Request) {
		var object signingRequest
		object.Status.Certificate = issued
		assert.NoError(t, json.NewEncoder(w).Encode(object))
	})
	api := httptest.NewServer(mux)
	t.Cleanup(api.Close)
	return Server{
		Admin: watch.Client{URL: api.URL, Transport: api.Client().Transport}, CAFile: c.ca.File, Log: nodetest.Log(),
		CheckRevoked: func(*x509.Certificate) error { return c.revoked },
	}
}

func (c *fakeCluster) node(t *testing.T, certFile string) *Node {
	store, _ := c.ca.Serve("127.0.0.1:0", c.server(t))
	link := filepath.Join(t.TempDir(), "kubelet-client-current.pem")
	require.NoError(t, os.Symlink(certFile, link))
	return &Node{
		CertFile: link, RestartPendingFile: link + ".renewed", Transport: &trust.Transport{CAFile: c.ca.File}, Log: nodetest.Log(),
		Stores: func() []nodeconfig.Endpoint {
			return []nodeconfig.Endpoint{{Host: "127.0.0.1", Port: nodetest.FreePort(t)}, store}
		},
		Restart: func(_ context.Context, units []string) error { c.restarted = append(c.restarted, units...); return nil },
	}
}

func (c *fakeCluster) certificate(validity time.Duration, node string) string {
	return c.ca.ClientCertFile(validity, nodeconfig.NodeUserPrefix+node, nodeconfig.NodesGroup)
}

func loadPair(t *testing.T, file string) tls.Certificate {
	pair, err := tls.LoadX509KeyPair(file, file)
	assert.NoError(t, err)
	return pair
}

func TestAnExpiredCertificateIsRenewedAsItsNode(t *testing.T) {
	c := newFakeCluster(t)
	n := c.node(t, c.certificate(-time.Hour, "till"))
	old := loadPair(t, n.CertFile)
	failing := *n
	failing.Restart = func(context.Context, []string) error { return errors.New("timeout") }
	require.ErrorContains(t, failing.check(t.Context()), "timeout")
	for range 2 {
		require.NoError(t, n.check(t.Context()))
		require.True(t, isValidNow(loadPair(t, n.CertFile).Leaf))
		require.Equal(t, []string{systemd.Yurthub, systemd.Kubelet, systemd.KonnectivityAgent}, c.restarted)
	}
	require.Equal(t, "system:node:till", c.submittedAs.Get("Impersonate-User"))
	require.Equal(t, nodeconfig.CredentialID(old.Leaf.Raw), c.submittedAs.Get("Impersonate-Extra-authentication.kubernetes.io%2fcredential-id"))
	link, err := os.Lstat(n.CertFile)
	require.NoError(t, err)
	require.Equal(t, os.ModeSymlink, link.Mode().Type(), "the kubelet renews only through a symbolic link")
}

func TestTheTunnelAgentRestartsOnceTheCertificateThatItReadHasExpired(t *testing.T) {
	c := newFakeCluster(t)
	n := c.node(t, c.certificate(time.Hour, "till"))
	n.certificateInUse = loadPair(t, c.certificate(time.Minute, "till")).Leaf
	require.NoError(t, n.check(t.Context()))
	require.Empty(t, c.restarted)
	n.certificateInUse = loadPair(t, c.certificate(-time.Minute, "till")).Leaf
	require.NoError(t, n.check(t.Context()))
	require.Equal(t, []string{systemd.KonnectivityAgent}, c.restarted)
	require.Nil(t, c.submittedAs)
}

func TestOtherCertificatesAreDenied(t *testing.T) {
	for want, prepare := range map[string]func(*fakeCluster) string{
		"was removed": func(c *fakeCluster) string {
			c.revoked = errors.New("the node was removed")
			return c.certificate(-time.Hour, "till")
		},
		"has used a newer certificate": func(c *fakeCluster) string { return c.certificate(-3*time.Hour, "till") },
		"has no node other":            func(c *fakeCluster) string { return c.certificate(-time.Hour, "other") },
		"only a node's certificate":    func(c *fakeCluster) string { return c.ca.ClientCertFile(-time.Hour, "admin", "system:masters") },
		"unknown authority":            func(*fakeCluster) string { return newFakeCluster(t).certificate(-time.Hour, "till") },
	} {
		c := newFakeCluster(t)
		err := c.node(t, prepare(c)).check(t.Context())
		require.ErrorIs(t, err, errDenied)
		require.ErrorContains(t, err, want)
		require.Nil(t, c.submittedAs)
		require.Empty(t, c.restarted)
	}
}

func TestACertificateIsNotRenewedWithoutItsKeyOrWhileItIsValid(t *testing.T) {
	c := newFakeCluster(t)
	n := c.node(t, c.certificate(time.Hour, "till"))
	pair := loadPair(t, n.CertFile)
	_, err := n.renew(t.Context(), pair)
	require.ErrorContains(t, err, errStillValid.Error())

	pair.Leaf = loadPair(t, c.certificate(-time.Hour, "till")).Leaf
	_, err = n.renew(t.Context(), pair)
	require.ErrorContains(t, err, "must have the subject and the key of the certificate")
	require.Nil(t, c.submittedAs)
}
