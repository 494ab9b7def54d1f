package pki

import (
	"crypto/tls"
	"crypto/x509"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestKubeletCertificateIsAcceptedByHostWithSlowClock(t *testing.T) {
	keys, err := New()
	require.NoError(t, err)
	pem, err := keys.KubeletCertificate("cp1")
	require.NoError(t, err)
	pair, err := tls.X509KeyPair(pem, pem)
	require.NoError(t, err)
	require.Equal(t, "CN=system:node:cp1,O=system:nodes", pair.Leaf.Subject.String())

	roots := x509.NewCertPool()
	require.True(t, roots.AppendCertsFromPEM(keys.CA.Public))
	_, err = pair.Leaf.Verify(x509.VerifyOptions{Roots: roots, CurrentTime: time.Now().Add(-4 * time.Minute), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}})
	require.NoError(t, err)

	for _, file := range keys.Files() {
		require.NotEmpty(t, *file.Data, file.Path)
		require.Equal(t, strings.HasSuffix(file.Path, ".crt"), file.Mode != 0o600, file.Path)
	}
}
