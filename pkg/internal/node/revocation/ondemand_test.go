package revocation

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/node/watch"
)

func TestANodeRejectsRevokedPeersAndAllPeersWithoutTheList(t *testing.T) {
	const revokedNodesConfigMap = `{"data": {"removed": ""}}` // Each key is a node's name.
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, revokedNodesConfigMap) }))
	defer api.Close()
	certificateOf := func(node string) *x509.Certificate {
		return &x509.Certificate{Subject: pkix.Name{CommonName: "system:node:" + node, Organization: []string{"system:nodes"}}}
	}
	client := watch.Client{URL: api.URL, Transport: http.DefaultTransport}
	online := &OnDemand{API: client}
	require.NoError(t, online.Check(t.Context(), certificateOf("member")))
	require.ErrorContains(t, online.Check(t.Context(), certificateOf("removed")), "is revoked")
	api.Close()
	require.ErrorContains(t, (&OnDemand{API: client}).Check(t.Context(), certificateOf("member")), "read the list")
}
