package selfjoin

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	certutil "k8s.io/client-go/util/cert"
	"k8s.io/cluster-bootstrap/token/jws"
	"k8s.io/kubernetes/cmd/kubeadm/app/util/pubkeypin"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/failure"
	"github.com/yurtadm/yurtadm/pkg/internal/pki"
)

func TestJoiningNodeTrustsOnlyVerifiedCA(t *testing.T) {
	keys, err := pki.New()
	require.NoError(t, err)
	certs, err := certutil.ParseCertsPEM(keys.CA.Public)
	require.NoError(t, err)
	info := func(ca []byte, secret string) corev1.ConfigMap {
		text, err := clientcmd.Write(clientcmdapi.Config{Clusters: map[string]*clientcmdapi.Cluster{"": {CertificateAuthorityData: ca}}})
		require.NoError(t, err)
		signature, err := jws.ComputeDetachedSignature(string(text), "abcdef", secret)
		require.NoError(t, err)
		return corev1.ConfigMap{Data: map[string]string{"kubeconfig": string(text), "jws-kubeconfig-abcdef": signature}}
	}
	const secret = "0123456789abcdef"
	// With canRetry, only a missing signature is a temporary error.
	const canRetry = true
	byToken := Options{Token: "abcdef." + secret}
	byHash := Options{Token: byToken.Token, CACertHashes: []string{pubkeypin.Hash(certs[0])}}
	for _, join := range []Options{byToken, byHash} {
		ca, err := join.verifyCA(info(keys.CA.Public, secret), canRetry)
		require.NoError(t, err)
		require.Equal(t, keys.CA.Public, ca)
	}
	_, err = byToken.verifyCA(info(keys.CA.Public, "fedcba9876543210"), canRetry)
	require.True(t, failure.IsPermanent(err))
	_, err = byHash.verifyCA(info(append(keys.CA.Public, keys.EtcdCA.Public...), secret), canRetry)
	require.True(t, failure.IsPermanent(err), "a second CA must not be accepted together with the correct one")
}
