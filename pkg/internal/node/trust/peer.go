package trust

import (
	"crypto/x509"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// PeerCertificate returns the client certificate that TLS verified, or nil if there is none.
func PeerCertificate(r *http.Request) *x509.Certificate {
	// A connection can stay open after its certificate has expired.
	if r.TLS == nil || len(r.TLS.VerifiedChains) == 0 || time.Now().After(r.TLS.VerifiedChains[0][0].NotAfter) {
		return nil
	}
	return r.TLS.VerifiedChains[0][0]
}

// NodeName returns the node name that the API server derives from a certificate. The certificate may be nil.
func NodeName(certificate *x509.Certificate) (name string, isNode bool) {
	if certificate == nil || !slices.Contains(certificate.Subject.Organization, "system:nodes") {
		return "", false
	}
	name, isNode = strings.CutPrefix(certificate.Subject.CommonName, nodeconfig.NodeUserPrefix)
	return name, isNode && name != ""
}

// VerifyClientAtAnyTime checks that the cluster's CA has issued a client certificate, which may have expired.
func VerifyClientAtAnyTime(certificate *x509.Certificate, caFile string) error {
	roots, _, err := readCA(caFile)
	if err == nil {
		// A certificate can start before its CA does, because both are backdated. It does not end before the CA starts.
		_, err = certificate.Verify(x509.VerifyOptions{Roots: roots, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}, CurrentTime: certificate.NotAfter})
	}
	return err
}
