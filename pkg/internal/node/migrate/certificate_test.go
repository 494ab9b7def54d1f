package migrate

import (
	"context"
	"crypto/tls"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/hubcert"
)

func TestNewYurthubGetsOneUntrustedCertificateAndNoRestart(t *testing.T) {
	h := Host{Root: t.TempDir(), Restart: func(_ context.Context, units []string) error {
		t.Error("restarted", units)
		return nil
	}}
	ensure := func() tls.Certificate {
		require.NoError(t, h.EnsureYurthubCertificate())
		require.NoError(t, h.Run(t.Context()))
		pair, err := tls.LoadX509KeyPair(h.path(yurthubCertLink), h.path(yurthubCertLink))
		require.NoError(t, err)
		return pair
	}
	first := ensure()
	require.Equal(t, hubcert.Issuer, first.Leaf.Issuer.CommonName)
	require.Equal(t, first.Certificate, ensure().Certificate)
}
