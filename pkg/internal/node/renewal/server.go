package renewal

import (
	"bytes"
	"context"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/node/nodelease"
	"github.com/yurtadm/yurtadm/pkg/internal/node/trust"
	"github.com/yurtadm/yurtadm/pkg/internal/node/watch"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

const (
	csrPath = "/apis/certificates.k8s.io/v1/certificatesigningrequests"
	// issueTimeout is below the time for which a node waits for a response.
	issueTimeout = 12 * time.Second
)

var errStillValid = errors.New("the certificate is valid: check the node's clock")

// Server runs on a control plane. It submits a node's request as that node, so the cluster approves, signs and audits
// it like a kubelet's own.
type Server struct {
	// Admin must be allowed to impersonate nodes.
	Admin  watch.Client
	CAFile string
	// CheckRevoked returns an error for a revoked certificate.
	CheckRevoked func(*x509.Certificate) error
	Log          *slog.Logger
}

func (s Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var body request
	if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxBodySize)).Decode(&body); err != nil {
		http.Error(w, "the request is malformed: "+err.Error(), http.StatusBadRequest)
		return
	}
	old, node, err := s.authenticate(body)
	if err != nil {
		http.Error(w, err.Error(), http.StatusForbidden)
		return
	}
	ctx, cancel := context.WithTimeout(r.Context(), issueTimeout)
	defer cancel()
	var issued []byte
	if err = s.authorize(ctx, old, node); err == nil {
		issued, err = s.issue(ctx, old, node, body.CSR)
	}
	switch {
	case errors.Is(err, errDenied):
		http.Error(w, err.Error(), http.StatusForbidden)
	case errors.Is(err, errStillValid):
		http.Error(w, err.Error(), http.StatusConflict)
	case err != nil:
		s.Log.Warn("cannot renew a node's certificate", "node", node, "cause", err)
		http.Error(w, "this control plane cannot renew certificates now: see the log of yurt-node there", http.StatusServiceUnavailable)
	default:
		s.Log.Info("renewed a node's certificate", "node", node, "expired", old.NotAfter)
		_, _ = w.Write(issued)
	}
}

// authenticate checks that the sender has the key of a node's certificate, whenever that was valid.
func (s Server) authenticate(body request) (old *x509.Certificate, node string, err error) {
	if old, err = x509.ParseCertificate(body.Certificate); err != nil {
		return nil, "", err
	}
	if err := trust.VerifyClientAtAnyTime(old, s.CAFile); err != nil {
		return nil, "", err
	}
	csr, err := x509.ParseCertificateRequest(body.CSR)
	if err != nil {
		return nil, "", err
	}
	if csr.CheckSignature() != nil || !bytes.Equal(csr.RawSubjectPublicKeyInfo, old.RawSubjectPublicKeyInfo) || !bytes.Equal(csr.RawSubject, old.RawSubject) {
		return nil, "", errors.New("the certificate request must have the subject and the key of the certificate")
	}
	node, isNode := trust.NodeName(old)
	if !isNode {
		return nil, "", errors.New("only a node's certificate is renewed")
	}
	return old, node, s.CheckRevoked(old)
}

type nodeObject struct{ watch.Meta }

// lease has the times of a Lease's writes by the API server's clock. Its renewTime is by the node's clock.
type lease struct {
	watch.Meta `json:"-"`
	Written    struct {
		ManagedFields []struct {
			Time time.Time `json:"time"`
		} `json:"managedFields"`
	} `json:"metadata"`
}

// authorize accepts only the certificate with which a node went offline. A node that was in contact after a certificate
// had expired has a newer one, so the old one is a copy, or is from an earlier host with that name.
func (s Server) authorize(ctx context.Context, old *x509.Certificate, node string) error {
	if isValidNow(old) {
		return errStillValid
	}
	if _, err := watch.Get[nodeObject](ctx, s.Admin, "/api/v1/nodes/"+url.PathEscape(node)); errors.Is(err, watch.ErrNotFound) {
		return fmt.Errorf("%w: the cluster has no node %s: run yurtadm reset on it, then yurtadm join", errDenied, node)
	} else if err != nil {
		return err
	}
	heartbeat, err := watch.Get[lease](ctx, s.Admin, nodelease.PathPrefix+url.PathEscape(node))
	if err != nil && !errors.Is(err, watch.ErrNotFound) {
		return err
	}
	for _, write := range heartbeat.Written.ManagedFields {
		if write.Time.After(old.NotAfter.Add(nodeconfig.MaxClockSkew)) {
			return fmt.Errorf("%w: the node %s has used a newer certificate since: join this host with a token from yurtadm token create --replace", errDenied, node)
		}
	}
	return nil
}

type signingRequest struct {
	watch.Meta
	Status struct {
		Certificate []byte `json:"certificate"`
	} `json:"status"`
}

type newSigningRequest struct {
	Metadata struct {
		GenerateName string `json:"generateName"`
	} `json:"metadata"`
	Spec struct {
		Request    []byte   `json:"request"`
		SignerName string   `json:"signerName"`
		Usages     []string `json:"usages"`
	} `json:"spec"`
}

func (s Server) issue(ctx context.Context, old *x509.Certificate, node string, csr []byte) ([]byte, error) {
	var object newSigningRequest
	object.Metadata.GenerateName = "expired-"
	object.Spec.Request = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: csr})
	object.Spec.SignerName, object.Spec.Usages = "kubernetes.io/kube-apiserver-client-kubelet", []string{"digital signature", "client auth"}
	// A node that reuses a revoked node's name is accepted only with its own certificates. The credential id tells the
	// cluster that the request comes from one of them.
	impersonation := http.Header{
		"Impersonate-User":  {nodeconfig.NodeUserPrefix + node},
		"Impersonate-Group": {nodeconfig.NodesGroup},
		"Impersonate-Extra-" + url.PathEscape(nodeconfig.CredentialIDKey): {nodeconfig.CredentialID(old.Raw)},
	}
	created, err := watch.Create[signingRequest](ctx, s.Admin, csrPath, impersonation, object)
	for err == nil && len(created.Status.Certificate) == 0 {
		time.Sleep(200 * time.Millisecond)
		created, err = watch.Get[signingRequest](ctx, s.Admin, csrPath+"/"+created.Metadata.Name)
	}
	return created.Status.Certificate, err
}
