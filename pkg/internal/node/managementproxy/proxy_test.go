package managementproxy

import (
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/node/nodetest"
	"github.com/yurtadm/yurtadm/pkg/internal/node/trust"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

func TestOnlyAVerifiedCertificateIsPassedOn(t *testing.T) {
	socket, ca := filepath.Join(t.TempDir(), "socket"), nodetest.NewCA(t)
	front, _ := ca.Serve("127.0.0.1:0", New(socket, nodetest.Log()))
	get := func(transport http.RoundTripper) (code int, body string) {
		request, err := http.NewRequest(http.MethodGet, "https://"+front.String()+nodeconfig.ManagementPath, nil)
		require.NoError(t, err)
		request.Header.Set(nodeconfig.ClientCertificateHeader, "chosen by the client")
		response, err := transport.RoundTrip(request)
		require.NoError(t, err)
		defer response.Body.Close()
		require.NotEmpty(t, response.Header.Get(nodeconfig.ManagementHeader))
		text, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		return response.StatusCode, string(text)
	}
	code, _ := get(ca.KubeletTransport())
	require.Equal(t, http.StatusServiceUnavailable, code)

	listener, err := net.Listen("unix", socket)
	require.NoError(t, err)
	defer listener.Close()
	go func() {
		_ = http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprint(w, r.Header.Get(nodeconfig.ClientCertificateHeader))
		}))
	}()
	_, passed := get(&trust.Transport{CAFile: ca.File})
	require.Empty(t, passed)
	_, passed = get(ca.KubeletTransport())
	der, err := base64.StdEncoding.DecodeString(passed)
	require.NoError(t, err)
	certificate, err := x509.ParseCertificate(der)
	require.NoError(t, err)
	const kubeletTransportUser = "system:node:a"
	require.Equal(t, kubeletTransportUser, certificate.Subject.CommonName)
}
