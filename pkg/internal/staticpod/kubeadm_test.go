package staticpod

import (
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	certutil "k8s.io/client-go/util/cert"
	"k8s.io/kubernetes/cmd/kubeadm/app/constants"

	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/pki"
)

// issueAt returns what kubeadm issues on a host whose clock is set to now. Its key is that of the CA.
func issueAt(t *testing.T, authority pki.KeyPair, now time.Time) []byte {
	ca, err := tls.X509KeyPair(authority.Public, authority.Key)
	require.NoError(t, err)
	der, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{
		Subject: pkix.Name{CommonName: "cp1", Organization: []string{"admins"}}, DNSNames: []string{"cp1"}, IPAddresses: []net.IP{{192, 0, 2, 1}},
		NotBefore: now.Add(-constants.CertificateBackdate), NotAfter: now.Add(constants.CertificateValidityPeriod),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth}, BasicConstraintsValid: true,
	}, ca.Leaf, ca.Leaf.PublicKey, ca.PrivateKey)
	require.NoError(t, err)
	return pem.EncodeToMemory(&pem.Block{Type: certutil.CertificateBlockType, Bytes: der})
}

func TestHostWithFastClockIssuesCertificatesThatOthersAccept(t *testing.T) {
	keys, err := pki.New()
	require.NoError(t, err)
	h, newDir, inUseDir := host.Local(), t.TempDir(), t.TempDir()
	write := func(dir, name string, data []byte) {
		require.NoError(t, h.Write(t.Context(), host.NewFile(filepath.Join(dir, name), 0o600, data)))
	}
	read := func(name string) []byte {
		data, err := os.ReadFile(filepath.Join(newDir, name))
		require.NoError(t, err)
		return data
	}
	ahead := time.Now().Add(14 * time.Hour)
	peer, admin, kept := issueAt(t, keys.EtcdCA, ahead), issueAt(t, keys.CA, ahead), issueAt(t, keys.FrontProxyCA, ahead)
	kubeconfig, err := clientcmd.Write(clientcmdapi.Config{
		CurrentContext: "shops", Contexts: map[string]*clientcmdapi.Context{"shops": {AuthInfo: "admin"}},
		AuthInfos: map[string]*clientcmdapi.AuthInfo{"admin": {ClientCertificateData: admin, ClientKeyData: keys.CA.Key}, "other": {Token: "t"}},
	})
	require.NoError(t, err)
	write(newDir, "admin.conf", kubeconfig)
	write(newDir, "pki/etcd/peer.crt", peer)
	write(newDir, "pki/etcd/peer.key", keys.EtcdCA.Key)
	write(newDir, "pki/front-proxy-client.crt", kept)
	write(inUseDir, "pki/front-proxy-client.crt", kept)

	require.NoError(t, backdateIssued(t.Context(), h, keys, newDir, inUseDir))
	requireBackdated := func(issued, cert, key []byte, authority pki.KeyPair) {
		before, err := certutil.ParseCertsPEM(issued)
		require.NoError(t, err)
		after, err := tls.X509KeyPair(cert, key)
		require.NoError(t, err)
		roots, err := certutil.NewPoolFromBytes(authority.Public)
		require.NoError(t, err)
		_, err = before[0].Verify(x509.VerifyOptions{Roots: roots})
		require.ErrorContains(t, err, "not yet valid")
		_, err = after.Leaf.Verify(x509.VerifyOptions{Roots: roots})
		require.NoError(t, err)
		require.Equal(t, before[0].RawSubject, after.Leaf.RawSubject)
		require.Equal(t, before[0].Extensions, after.Leaf.Extensions)
		require.Equal(t, before[0].NotAfter, after.Leaf.NotAfter)
	}
	requireBackdated(peer, read("pki/etcd/peer.crt"), read("pki/etcd/peer.key"), keys.EtcdCA)
	loaded, err := clientcmd.Load(read("admin.conf"))
	require.NoError(t, err)
	requireBackdated(admin, loaded.AuthInfos["admin"].ClientCertificateData, loaded.AuthInfos["admin"].ClientKeyData, keys.CA)
	require.Equal(t, kept, read("pki/front-proxy-client.crt"))
	info, err := os.Stat(filepath.Join(newDir, "admin.conf"))
	require.NoError(t, err)
	require.EqualValues(t, 0o600, info.Mode())

	write(inUseDir, "admin.conf", read("admin.conf"))
	for _, wrong := range []time.Time{time.Unix(0, 0), time.Now().AddDate(20, 0, 0)} {
		write(newDir, "pki/etcd/peer.crt", issueAt(t, keys.EtcdCA, wrong))
		require.ErrorContains(t, backdateIssued(t.Context(), h, keys, newDir, inUseDir), "peer.crt: the host's time")
	}
}
