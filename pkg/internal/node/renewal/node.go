// Package renewal replaces a kubelet's client certificate that expired while its node was offline. A kubelet cannot do
// that itself, because it authenticates its request with that certificate.
package renewal

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/atomicfile"
	"github.com/yurtadm/yurtadm/pkg/internal/node/systemd"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// Path is where a control plane's Server accepts requests.
const Path = "/renew-certificate"

const (
	checkPeriod = 15 * time.Second
	// deniedDelay limits the traffic of a removed node.
	deniedDelay = 10 * time.Minute
	maxBodySize = 32 << 10
)

// request needs no other authentication: only the owner of the certificate can sign the CSR.
type request struct {
	// Certificate is the invalid certificate, and CSR is a certificate request for the same key. Both are in DER.
	Certificate []byte `json:"certificate"`
	CSR         []byte `json:"csr"`
}

var errDenied = errors.New("denied")

// Node keeps the host's kubelet certificate usable.
type Node struct {
	// CertFile is the symbolic link to the kubelet's certificate and key.
	CertFile string
	// RestartPendingFile is a file that exists from a renewal until the programs that use the certificate have restarted.
	RestartPendingFile string
	// Stores returns the addresses of the control planes' image stores, whose port also serves Path. Transport reaches
	// them anonymously.
	Stores    func() []nodeconfig.Endpoint
	Transport http.RoundTripper
	Restart   func(ctx context.Context, units []string) error
	Log       *slog.Logger

	// certificateInUse is the certificate with which the host's programs were started.
	certificateInUse *x509.Certificate
}

// Run checks the certificate until ctx ends.
func (n *Node) Run(ctx context.Context) {
	for failing := false; ; {
		delay, err := checkPeriod, n.check(ctx)
		if errors.Is(err, errDenied) {
			delay, failing = deniedDelay, false
		}
		if err != nil && !failing {
			n.Log.Warn("cannot renew the kubelet's certificate", "cause", err)
		}
		failing = err != nil
		select {
		case <-ctx.Done():
			return
		case <-time.After(delay):
		}
	}
}

func (n *Node) check(ctx context.Context) error {
	pair, err := tls.LoadX509KeyPair(n.CertFile, n.CertFile)
	if err != nil {
		return nil //nolint:nilerr // The host is joining, or the kubelet is replacing the link.
	}
	if n.certificateInUse == nil {
		n.certificateInUse = pair.Leaf
	}
	if !isValidNow(pair.Leaf) {
		if pair.Leaf, err = n.renew(ctx, pair); err != nil {
			return err
		}
		n.Log.Info("renewed the kubelet's certificate", "expires", pair.Leaf.NotAfter)
	}
	if _, err := os.Stat(n.RestartPendingFile); err == nil {
		if err := n.Restart(ctx, []string{systemd.Yurthub, systemd.Kubelet, systemd.KonnectivityAgent}); err != nil {
			return err
		}
		n.certificateInUse = pair.Leaf
		return os.Remove(n.RestartPendingFile)
	}
	// konnectivity-agent reads the certificate only when it starts. A restart ends every kubectl exec, so it
	// waits until it is needed.
	if !isValidNow(n.certificateInUse) {
		if err := n.Restart(ctx, []string{systemd.KonnectivityAgent}); err != nil {
			return err
		}
		n.certificateInUse = pair.Leaf
	}
	return nil
}

func isValidNow(certificate *x509.Certificate) bool {
	now := time.Now()
	return !now.Before(certificate.NotBefore) && !now.After(certificate.NotAfter)
}

// renew keeps the key, so that a power failure at any point leaves a certificate and a key that match.
func (n *Node) renew(ctx context.Context, old tls.Certificate) (*x509.Certificate, error) {
	csr, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{RawSubject: old.Leaf.RawSubject}, old.PrivateKey)
	if err != nil {
		return nil, err
	}
	body, err := json.Marshal(request{Certificate: old.Leaf.Raw, CSR: csr})
	if err != nil {
		return nil, err
	}
	errs := []error{fmt.Errorf("it is valid from %s to %s", old.Leaf.NotBefore.Format(time.RFC3339), old.Leaf.NotAfter.Format(time.RFC3339))}
	for _, store := range n.Stores() {
		issued, err := n.post(ctx, store, body)
		if err == nil {
			return n.install(issued, old)
		}
		errs = append(errs, fmt.Errorf("%s: %w", store, err))
	}
	return nil, errors.Join(errs...)
}

func (n *Node) post(ctx context.Context, store nodeconfig.Endpoint, body []byte) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	post, err := http.NewRequestWithContext(ctx, http.MethodPost, "https://"+store.String()+Path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	response, err := n.Transport.RoundTrip(post)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(io.LimitReader(response.Body, maxBodySize))
	switch {
	case err != nil:
		return nil, err
	case response.StatusCode == http.StatusOK:
		return text, nil
	case response.StatusCode == http.StatusForbidden:
		return nil, fmt.Errorf("%w: %s", errDenied, bytes.TrimSpace(text))
	}
	return nil, fmt.Errorf("%s: %s", response.Status, bytes.TrimSpace(text))
}

func (n *Node) install(issued []byte, old tls.Certificate) (*x509.Certificate, error) {
	key, err := x509.MarshalPKCS8PrivateKey(old.PrivateKey)
	if err != nil {
		return nil, err
	}
	both := slices.Concat(issued, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}))
	pair, err := tls.X509KeyPair(both, both)
	if err != nil {
		return nil, fmt.Errorf("read the new certificate: %w", err)
	}
	file := filepath.Join(filepath.Dir(n.CertFile), "kubelet-client-renewed.pem")
	if err := errors.Join(os.WriteFile(n.RestartPendingFile, nil, 0o600), atomicfile.WriteBytes(file, 0o600, both)); err != nil {
		return nil, err
	}
	return pair.Leaf, atomicfile.Symlink(file, n.CertFile)
}
