package trust_test

import (
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/node/nodetest"
	"github.com/yurtadm/yurtadm/pkg/internal/node/trust"
)

func TestTransportUsesCurrentKubeletCredentials(t *testing.T) {
	ca := nodetest.NewCA(t)
	addr, _ := ca.Serve("127.0.0.1:0", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, r.Header.Get("Authorization"))
		for _, chain := range r.TLS.VerifiedChains {
			fmt.Fprint(w, chain[0].Subject.CommonName)
		}
	}))
	kubelet := trust.KubeletIdentity{CertFile: nodetest.WriteFile(t, ""), Kubeconfig: nodetest.WriteFile(t, ""), BootstrapKubeconfig: nodetest.WriteFile(t, "token: [s3cret")}
	client := &http.Client{Transport: &trust.Transport{CAFile: ca.File, Identity: kubelet}}
	whoAmI := func() string {
		resp, err := client.Get("https://" + addr.String())
		if err != nil {
			return err.Error()
		}
		defer resp.Body.Close()
		body, err := io.ReadAll(resp.Body)
		require.NoError(t, err)
		return string(body)
	}
	require.Contains(t, whoAmI(), "neither a token")
	require.NotContains(t, whoAmI(), "s3cret")

	first, err := os.ReadFile(ca.ClientCertFile(time.Hour, "embedded"))
	require.NoError(t, err)
	embedded := fmt.Sprintf("users:\n- user: {client-certificate-data: %s, client-key-data: %[1]s}", base64.StdEncoding.EncodeToString(first))
	for _, step := range []struct{ from, to, want string }{
		{nodetest.BootstrapKubeconfig(t, "abcdef.0123456789abcdef"), kubelet.BootstrapKubeconfig, "Bearer abcdef.0123456789abcdef"},
		{ca.ClientCertFile(-time.Hour, "expired"), kubelet.CertFile, "Bearer abcdef.0123456789abcdef"},
		{nodetest.NewCA(t).ClientCertFile(time.Hour, "foreign"), kubelet.CertFile, "Bearer abcdef.0123456789abcdef"},
		{nodetest.WriteFile(t, embedded), kubelet.Kubeconfig, "embedded"},
		{ca.ClientCertFile(time.Hour, "issued"), kubelet.CertFile, "issued"},
		{ca.ClientCertFile(time.Hour, "rotated"), kubelet.CertFile, "rotated"},
	} {
		require.NoError(t, os.Rename(step.from, step.to))
		require.Equal(t, step.want, whoAmI())
	}
}

func TestServerOfAnotherClusterIsRejected(t *testing.T) {
	addr, _ := nodetest.NewCA(t).Serve("127.0.0.1:0", http.NotFoundHandler())
	_, err := (&http.Client{Transport: nodetest.NewCA(t).KubeletTransport()}).Get("https://" + addr.String()) //nolint:bodyclose // there is no response
	require.ErrorContains(t, err, "unknown authority")
}
