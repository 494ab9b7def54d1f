package pki

import (
	"crypto/tls"
	"crypto/x509"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

func TestKubeletCertificateIsNotValidForServers(t *testing.T) {
	shared, err := New()
	require.NoError(t, err)
	pem, err := shared.KubeletCertificate(nodeconfig.ControlPlaneServerName)
	require.NoError(t, err)
	pair, err := tls.X509KeyPair(pem, pem)
	require.NoError(t, err)
	require.Error(t, pair.Leaf.VerifyHostname(nodeconfig.ControlPlaneServerName))
	require.Equal(t, []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}, pair.Leaf.ExtKeyUsage)
}
