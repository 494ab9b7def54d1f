package trust

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
)

// KeyPairIdentity is the Identity of a client certificate and its key.
type KeyPairIdentity struct{ CertFile, KeyFile string }

// Credentials implements Identity.
func (k KeyPairIdentity) Credentials(roots *x509.CertPool) (Credentials, error) {
	certificate, err := tls.LoadX509KeyPair(k.CertFile, k.KeyFile)
	if err == nil {
		err = verify(certificate, roots)
	}
	if err != nil {
		return Credentials{}, fmt.Errorf("this host has no valid certificate in %s: %w", k.CertFile, err)
	}
	return Credentials{Certificate: &certificate}, nil
}

// IdentityWithoutToken is an Identity that fails instead of using a token.
type IdentityWithoutToken struct{ Identity }

// Credentials implements Identity.
func (c IdentityWithoutToken) Credentials(roots *x509.CertPool) (Credentials, error) {
	credentials, err := c.Identity.Credentials(roots)
	if err == nil && credentials.Certificate == nil {
		return Credentials{}, errors.New("this host has no certificate yet")
	}
	return credentials, err
}
