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

type request = certificatesv1.CertificateSigningRequest

func pending(csr *request) bool {
	return !slices.ContainsFunc(csr.Status.Conditions, func(c certificatesv1.CertificateSigningRequestCondition) bool {
		return c.Type == certificatesv1.CertificateApproved || c.Type == certificatesv1.CertificateDenied
	})
}

// parse returns what a request asks for, if that is a node's certificate for one use.
func parse(csr *request, use certificatesv1.KeyUsage) (asked *x509.CertificateRequest, node string, err error) {
	block, _ := pem.Decode(csr.Spec.Request)
	if block == nil {
		return nil, "", errors.New("it is not in PEM format")
	}
	if asked, err = x509.ParseCertificateRequest(block.Bytes); err != nil {
		return nil, "", err
	}
	if err := asked.CheckSignature(); err != nil {
		return nil, "", err
	}
	node, isNode := strings.CutPrefix(asked.Subject.CommonName, nodeconfig.NodeUserPrefix)
	switch usages := sets.New(csr.Spec.Usages...).Delete(certificatesv1.UsageKeyEncipherment); {
	case !isNode || !slices.Equal(asked.Subject.Organization, []string{nodeconfig.NodesGroup}):
		return nil, "", fmt.Errorf("its subject is %.300q, not CN=%sNAME,O=%s", asked.Subject, nodeconfig.NodeUserPrefix, nodeconfig.NodesGroup)
	case !usages.Equal(sets.New(certificatesv1.UsageDigitalSignature, use)):
		return nil, "", fmt.Errorf("its usages are %q, not %s and %s", csr.Spec.Usages, certificatesv1.UsageDigitalSignature, use)
	case len(asked.EmailAddresses)+len(asked.URIs) > 0:
		return nil, "", errors.New("it names an email address or a URI")
	}
	return asked, node, nil
}

func (a api) approve(ctx context.Context, csr *request, message string) error {
	return a.answer(ctx, csr, certificatesv1.CertificateApproved, message)
}

func (a api) deny(ctx context.Context, csr *request, why error) error {
	return a.answer(ctx, csr, certificatesv1.CertificateDenied, why.Error())
}

func (a api) answer(ctx context.Context, csr *request, answer certificatesv1.RequestConditionType, message string) error {
	csr.Status.Conditions = append(csr.Status.Conditions, certificatesv1.CertificateSigningRequestCondition{
		Type: answer, Status: corev1.ConditionTrue, Reason: "Yurtadm" + string(answer), Message: message,
	})
	if err := a.SubResource("approval").Update(ctx, csr); err != nil {
		return client.IgnoreNotFound(err)
	}
	log.FromContext(ctx).Info("Answered a certificate request", "requester", csr.Spec.Username, "answer", answer, "message", message)
	return nil
}
