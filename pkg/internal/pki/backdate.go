package pki

import (
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"time"

	certutil "k8s.io/client-go/util/cert"
)

// Backdate re-signs a certificate that kubeadm has just issued, so that it is valid from its CA's NotBefore.
// kubeadm uses its host's clock, and if that is ahead, every other host rejects the certificate.
func (s *ClusterKeys) Backdate(certPEM []byte) ([]byte, error) {
	certs, err := certutil.ParseCertsPEM(certPEM)
	if err != nil {
		return nil, err
	}
	cert := certs[0]
	for _, pair := range []KeyPair{s.CA, s.FrontProxyCA, s.EtcdCA} {
		ca, err := tls.X509KeyPair(pair.Public, pair.Key)
		if err != nil {
			return nil, fmt.Errorf("read a CA in %s: %w", Dir, err)
		}
		if cert.CheckSignatureFrom(ca.Leaf) != nil {
			continue
		}
		if issued := cert.NotBefore.Add(clockSkewMargin); issued.Before(ca.Leaf.NotBefore) || issued.After(ca.Leaf.NotAfter) {
			return nil, fmt.Errorf("the host's time %s is outside the validity period of its CA: correct the clock", issued.Format(time.RFC3339))
		}
		cert.NotBefore = ca.Leaf.NotBefore
		der, err := x509.CreateCertificate(rand.Reader, cert, ca.Leaf, cert.PublicKey, ca.PrivateKey)
		if err != nil {
			return nil, err
		}
		return pem.EncodeToMemory(&pem.Block{Type: certutil.CertificateBlockType, Bytes: der}), nil
	}
	return nil, errors.New("none of the CAs in " + Dir + " has signed it")
}
