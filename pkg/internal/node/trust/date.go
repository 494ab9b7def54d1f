package trust

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// ServerDate sends an anonymous request to a control plane, and returns the Date header of the response. It does not
// depend on this host's clock: the server's certificate must be valid at that date.
func ServerDate(request *http.Request, caFile string) (time.Time, error) {
	roots, _, err := readCA(caFile)
	if err != nil {
		return time.Time{}, err
	}
	config := clientConfig(roots)
	config.InsecureSkipVerify = true // The certificate is verified below, once the date is known.
	transport := &http.Transport{DialContext: dialer().DialContext, TLSClientConfig: config, DisableKeepAlives: true}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return time.Time{}, err
	}
	defer response.Body.Close()
	date, err := http.ParseTime(response.Header.Get("Date"))
	if err != nil {
		return time.Time{}, fmt.Errorf("read the response's date: %w", err)
	}
	return date, verifyServer(response.TLS, roots, date)
}

func verifyServer(connection *tls.ConnectionState, roots *x509.CertPool, at time.Time) error {
	options := x509.VerifyOptions{Roots: roots, Intermediates: x509.NewCertPool(), DNSName: nodeconfig.ControlPlaneServerName, CurrentTime: at}
	for _, intermediate := range connection.PeerCertificates[1:] {
		options.Intermediates.AddCert(intermediate)
	}
	_, err := connection.PeerCertificates[0].Verify(options)
	return err
}
