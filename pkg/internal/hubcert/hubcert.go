// Package hubcert issues yurthub's serving certificate. yurthub does not start without one that has the API server's
// names. None of its clients uses TLS, so the certificate is signed with a temporary key that no client trusts, and not
// by the cluster's CA.
package hubcert

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"time"
)

// Issuer is the common name of the issuer, whose key is discarded.
const Issuer = "untrusted.yurtadm.internal"

// Names are the fields that yurthub compares with its certificate request. If one is missing, it requests a new certificate.
type Names struct {
	Subject     pkix.Name
	DNSNames    []string
	IPAddresses []net.IP
}

// Issue returns a certificate for a key, in PEM. It is valid even if a node's clock is wrong.
func Issue(names Names, key crypto.PublicKey) ([]byte, error) {
	signer, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	der, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{
		Subject: names.Subject, DNSNames: names.DNSNames, IPAddresses: names.IPAddresses,
		NotBefore: time.Unix(0, 0), NotAfter: time.Unix(0, 0).AddDate(200, 0, 0),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}, &x509.Certificate{Subject: pkix.Name{CommonName: Issuer}}, key, signer)
	if err != nil {
		return nil, err
	}
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), nil
}
