// Package pki generates the keys that all control planes of a cluster share.
package pki

import (
	"context"
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"io/fs"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	apiserver "k8s.io/apiserver/pkg/apis/apiserver/v1"
	certutil "k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
	"sigs.k8s.io/yaml"

	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// Where kubeadm expects the shared keys.
const (
	Dir = "/etc/kubernetes/pki"
	// EncryptionConfig holds the key with which the API server encrypts Secrets.
	EncryptionConfig = Dir + "/encryption.yaml"
)

const (
	// kubeadm's own key size and allowance for slow clocks.
	keyBits         = 2048
	clockSkewMargin = 5 * time.Minute

	publicMode, privateMode fs.FileMode = 0o644, 0o600
)

// KeyPair is a certificate (or a public key) and its private key, in PEM.
type KeyPair struct{ Public, Key []byte }

// ClusterKeys holds the keys that must be identical on all control planes. kubeadm issues each host's own certificates from it.
type ClusterKeys struct {
	CA, FrontProxyCA, EtcdCA, ServiceAccount KeyPair
	Encryption                               []byte
}

// KeyFile is one part of ClusterKeys and its path on a control plane.
type KeyFile struct {
	Path string
	Mode fs.FileMode
	Data *[]byte
}

// Files lists the parts. The CA's certificate is last: a host that has it has them all.
func (s *ClusterKeys) Files() []KeyFile {
	return []KeyFile{
		{EncryptionConfig, privateMode, &s.Encryption},
		{Dir + "/sa.key", privateMode, &s.ServiceAccount.Key},
		{Dir + "/sa.pub", privateMode, &s.ServiceAccount.Public},
		{Dir + "/etcd/ca.key", privateMode, &s.EtcdCA.Key},
		{Dir + "/etcd/ca.crt", publicMode, &s.EtcdCA.Public},
		{Dir + "/front-proxy-ca.key", privateMode, &s.FrontProxyCA.Key},
		{Dir + "/front-proxy-ca.crt", publicMode, &s.FrontProxyCA.Public},
		{Dir + "/ca.key", privateMode, &s.CA.Key},
		{Dir + "/ca.crt", publicMode, &s.CA.Public},
	}
}

// Read reads the keys from a control plane.
func Read(ctx context.Context, h host.Host) (s *ClusterKeys, err error) {
	s = &ClusterKeys{}
	for _, file := range s.Files() {
		if *file.Data, err = host.ReadFile(ctx, h, file.Path); err != nil {
			return nil, err
		}
	}
	return s, nil
}

// New generates the keys of a new cluster.
func New() (s *ClusterKeys, err error) {
	s = &ClusterKeys{}
	for name, pair := range map[string]*KeyPair{"kubernetes": &s.CA, "front-proxy-ca": &s.FrontProxyCA, "etcd-ca": &s.EtcdCA} {
		if *pair, err = newCA(name); err != nil {
			return nil, err
		}
	}
	s.ServiceAccount, err = newPair("PUBLIC KEY", func(key crypto.Signer) ([]byte, error) {
		return x509.MarshalPKIXPublicKey(key.Public())
	})
	if err != nil {
		return nil, err
	}
	s.Encryption, err = newEncryptionConfig()
	return s, err
}

// KubeletCertificate issues a kubelet's first client certificate, followed by its key, as the
// kubelet stores them. The kubelet renews it from then on.
func (s *ClusterKeys) KubeletCertificate(node string) ([]byte, error) {
	ca, err := tls.X509KeyPair(s.CA.Public, s.CA.Key)
	if err != nil {
		return nil, fmt.Errorf("read the cluster's CA: %w", err)
	}
	now := time.Now()
	pair, err := newPair(certutil.CertificateBlockType, func(key crypto.Signer) ([]byte, error) {
		return x509.CreateCertificate(rand.Reader, &x509.Certificate{
			Subject:     pkix.Name{CommonName: nodeconfig.NodeUserPrefix + node, Organization: []string{nodeconfig.NodesGroup}},
			NotBefore:   now.Add(-clockSkewMargin),
			NotAfter:    now.AddDate(1, 0, 0),
			KeyUsage:    x509.KeyUsageDigitalSignature,
			ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
		}, ca.Leaf, key.Public(), ca.PrivateKey)
	})
	return append(pair.Public, pair.Key...), err
}

func newCA(name string) (KeyPair, error) {
	return newPair(certutil.CertificateBlockType, func(key crypto.Signer) ([]byte, error) {
		cert, err := certutil.NewSelfSignedCACert(certutil.Config{CommonName: name, NotBefore: time.Now().Add(-clockSkewMargin)}, key)
		if err != nil {
			return nil, err
		}
		return cert.Raw, nil
	})
}

// newPair generates a private key, and pairs it with the certificate or public key that encodePublic returns.
func newPair(blockType string, encodePublic func(crypto.Signer) ([]byte, error)) (KeyPair, error) {
	key, err := rsa.GenerateKey(rand.Reader, keyBits)
	if err != nil {
		return KeyPair{}, err
	}
	der, err := encodePublic(key)
	if err != nil {
		return KeyPair{}, err
	}
	encoded, err := keyutil.MarshalPrivateKeyToPEM(key)
	return KeyPair{Public: pem.EncodeToMemory(&pem.Block{Type: blockType, Bytes: der}), Key: encoded}, err
}

func newEncryptionConfig() ([]byte, error) {
	key := make([]byte, 32)
	rand.Read(key)
	return yaml.Marshal(apiserver.EncryptionConfiguration{
		TypeMeta: metav1.TypeMeta{APIVersion: apiserver.SchemeGroupVersion.String(), Kind: "EncryptionConfiguration"},
		Resources: []apiserver.ResourceConfiguration{{
			Resources: []string{"secrets"},
			Providers: []apiserver.ProviderConfiguration{{
				Secretbox: &apiserver.SecretboxConfiguration{
					Keys: []apiserver.Key{{Name: "first", Secret: base64.StdEncoding.EncodeToString(key)}},
				},
			}},
		}},
	})
}
