package edge

import (
	"context"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"strings"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

type signingRequest = certificatesv1.CertificateSigningRequest

func isPending(csr *signingRequest) bool {
	return !slices.ContainsFunc(csr.Status.Conditions, func(c certificatesv1.CertificateSigningRequestCondition) bool {
		return c.Type == certificatesv1.CertificateApproved || c.Type == certificatesv1.CertificateDenied
	})
}

// parseNodeCSR parses a request, and checks that it is for a node certificate with the given usage.
func parseNodeCSR(csr *signingRequest, usage certificatesv1.KeyUsage) (x509Request *x509.CertificateRequest, node string, err error) {
	block, _ := pem.Decode(csr.Spec.Request)
	if block == nil {
		return nil, "", errors.New("it is not in PEM format")
	}
	if x509Request, err = x509.ParseCertificateRequest(block.Bytes); err != nil {
		return nil, "", err
	}
	if err := x509Request.CheckSignature(); err != nil {
		return nil, "", err
	}
	node, isNode := strings.CutPrefix(x509Request.Subject.CommonName, nodeconfig.NodeUserPrefix)
	switch usages := sets.New(csr.Spec.Usages...).Delete(certificatesv1.UsageKeyEncipherment); {
	case !isNode || !slices.Equal(x509Request.Subject.Organization, []string{nodeconfig.NodesGroup}):
		return nil, "", fmt.Errorf("its subject is %.300q, not CN=%sNAME,O=%s", x509Request.Subject, nodeconfig.NodeUserPrefix, nodeconfig.NodesGroup)
	case !usages.Equal(sets.New(certificatesv1.UsageDigitalSignature, usage)):
		return nil, "", fmt.Errorf("its usages are %q, not %s and %s", csr.Spec.Usages, certificatesv1.UsageDigitalSignature, usage)
	case len(x509Request.EmailAddresses)+len(x509Request.URIs) > 0:
		return nil, "", errors.New("it contains an email address or a URI")
	}
	return x509Request, node, nil
}

func (a api) approve(ctx context.Context, csr *signingRequest, message string) error {
	return a.setApproval(ctx, csr, certificatesv1.CertificateApproved, message)
}

func (a api) deny(ctx context.Context, csr *signingRequest, reason error) error {
	return a.setApproval(ctx, csr, certificatesv1.CertificateDenied, reason.Error())
}

func (a api) setApproval(ctx context.Context, csr *signingRequest, decision certificatesv1.RequestConditionType, message string) error {
	csr.Status.Conditions = append(csr.Status.Conditions, certificatesv1.CertificateSigningRequestCondition{
		Type: decision, Status: corev1.ConditionTrue, Reason: "Yurtadm" + string(decision), Message: message,
	})
	if err := a.SubResource("approval").Update(ctx, csr); err != nil {
		return client.IgnoreNotFound(err)
	}
	log.FromContext(ctx).Info("Processed a certificate signing request", "requester", csr.Spec.Username, "decision", decision, "message", message)
	return nil
}
