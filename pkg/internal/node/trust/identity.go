package trust

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"

	"sigs.k8s.io/yaml"
)

// Credentials are a certificate or a token.
type Credentials struct {
	Certificate *tls.Certificate
	Token       string
}

// Identity is who a client authenticates as. It provides the current credentials for the cluster whose CA is
// roots.
type Identity interface {
	Credentials(roots *x509.CertPool) (Credentials, error)
}

// KubeletIdentity is the Identity of the host's kubelet. The first file with usable credentials is used.
type KubeletIdentity struct {
	CertFile            string
	Kubeconfig          string
	BootstrapKubeconfig string
}

// Credentials implements Identity. It skips a certificate that has expired or is from another cluster,
// so that a host can join again with a token.
func (k KubeletIdentity) Credentials(roots *x509.CertPool) (Credentials, error) {
	certificate, err := tls.LoadX509KeyPair(k.CertFile, k.CertFile)
	if err == nil {
		if err = verify(certificate, roots); err == nil {
			return Credentials{Certificate: &certificate}, nil
		}
	}
	for _, file := range []string{k.Kubeconfig, k.BootstrapKubeconfig} {
		user := readUser(file)
		if embedded, err := tls.X509KeyPair(user.Cert, user.Key); err == nil && verify(embedded, roots) == nil {
			return Credentials{Certificate: &embedded}, nil
		}
		if user.Token != "" {
			return Credentials{Token: user.Token}, nil
		}
	}
	return Credentials{}, fmt.Errorf("this host has neither a token in %s nor a valid certificate in %s: %w", k.BootstrapKubeconfig, k.CertFile, err)
}

// KubeconfigIdentity is the Identity of the client certificate in the kubeconfig at that path.
type KubeconfigIdentity string

// Credentials implements Identity.
func (path KubeconfigIdentity) Credentials(roots *x509.CertPool) (Credentials, error) {
	user := readUser(string(path))
	certificate, err := tls.X509KeyPair(user.Cert, user.Key)
	if err == nil {
		err = verify(certificate, roots)
	}
	if err != nil {
		return Credentials{}, fmt.Errorf("this host has no valid certificate in %s: %w", path, err)
	}
	return Credentials{Certificate: &certificate}, nil
}

func verify(certificate tls.Certificate, roots *x509.CertPool) error {
	intermediates := x509.NewCertPool()
	for _, der := range certificate.Certificate[1:] {
		if parsed, err := x509.ParseCertificate(der); err == nil {
			intermediates.AddCert(parsed)
		}
	}
	_, err := certificate.Leaf.Verify(x509.VerifyOptions{
		Roots:         roots,
		Intermediates: intermediates,
		KeyUsages:     []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	})
	return err
}

type kubeconfigUser struct {
	Token string `json:"token"`
	Cert  []byte `json:"client-certificate-data"`
	Key   []byte `json:"client-key-data"`
}

// readUser returns the first user of a kubeconfig. It does not return parse errors, as they may quote a secret.
func readUser(file string) kubeconfigUser {
	var kubeconfig struct {
		Users []struct {
			User kubeconfigUser `json:"user"`
		} `json:"users"`
	}
	data, err := os.ReadFile(file)
	if err != nil || yaml.Unmarshal(data, &kubeconfig) != nil || len(kubeconfig.Users) == 0 {
		return kubeconfigUser{}
	}
	return kubeconfig.Users[0].User
}
