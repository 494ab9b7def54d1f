package status

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/kube"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/staticpod"
)

const (
	// certNotice is how long before a certificate's end status warns of it.
	certNotice = 30 * 24 * time.Hour
	// leastCertLife is what an online node's certificate has left at worst: it lasts a year, and is
	// renewed after nine tenths of that at the latest.
	leastCertLife = 365 * 24 * time.Hour / 10
)

// Certificate is one certificate of a host.
type Certificate struct {
	Host string `json:"host"`
	// File is its path on the host.
	File    string      `json:"file"`
	CA      bool        `json:"ca"`
	Expires metav1.Time `json:"expires"`
}

// Certificates lists those of each control plane that answers. It needs no API.
func Certificates(ctx context.Context, s *session.Session) ([]Certificate, error) {
	planes, err := s.InstalledControlPlanes(ctx)
	if err != nil {
		return nil, err
	}
	return readCertificates(ctx, planes)
}

func readCertificates(ctx context.Context, planes []*session.Host) ([]Certificate, error) {
	all := []Certificate{}
	for _, h := range planes {
		certs, err := staticpod.Certificates(ctx, h.Conn)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", h.Address, err)
		}
		for _, cert := range certs {
			all = append(all, Certificate{h.Address, cert.File, cert.IsCA, metav1.NewTime(cert.NotAfter)})
		}
		if h.Has.KubeletCert != nil {
			all = append(all, Certificate{h.Address, nodeconfig.KubeletCert, false, metav1.NewTime(h.Has.KubeletCert.NotAfter)})
		}
	}
	return all, nil
}

// checkCertificates names the first certificate of each host that expires soon.
func (o *observed) checkCertificates() (found []Finding) {
	certs := slices.Clone(o.certificates)
	slices.SortStableFunc(certs, func(a, b Certificate) int { return a.Expires.Compare(b.Expires.Time) })
	named := map[string]bool{}
	for _, cert := range certs {
		notice := certNotice
		if !cert.CA && cert.File != nodeconfig.KubeletCert { // Control planes renew these at half of their validity.
			notice = min(notice, staticpod.CertificatePolicyOf(o.record.Spec.Kubeadm).Validity.Duration/4)
		}
		if cert.Expires.Sub(o.now) > notice || named[cert.Host] {
			continue
		}
		named[cert.Host] = true
		f := Finding{Code: CertificateExpiring, Severity: Warning, Object: cert.File, NextStep: "run yurtadm certs renew"}
		verb := "expires"
		if cert.Expires.Time.Before(o.now) {
			verb, f.Severity, f.Since = "expired", Problem, timestamp(cert.Expires.Time)
		}
		if member := o.record.Member(cert.Host); member != nil {
			f.Node, f.Pool = member.Node, o.record.HostOf(member.Node).Pool
		}
		switch {
		case cert.CA:
			f.NextStep = "yurtadm cannot replace a CA, so plan a new cluster"
		case cert.File == nodeconfig.KubeletCert:
			f.NextStep = "the kubelet should have renewed it: check the host's clock and journalctl -u kubelet"
		}
		f.Cause = fmt.Sprintf("%s on %s %s on %s", cert.File, cert.Host, verb, cert.Expires.UTC().Format(time.DateOnly))
		found = append(found, f)
	}
	return found
}

// checkOfflineCertificates goes by the worst case, as an offline node can neither renew nor be asked.
func (o *observed) checkOfflineCertificates() (found []Finding) {
	for _, node := range o.nodes {
		ready := kube.NodeReady(&node)
		expires := ready.LastTransitionTime.Add(leastCertLife)
		if ready.Status != corev1.ConditionUnknown || ready.LastTransitionTime.IsZero() || expires.Sub(o.now) > certNotice {
			continue
		}
		f := nodeFinding(CertificateExpiring, &node, ready.LastTransitionTime.Time,
			"an offline node cannot renew its certificate, which may expire as early as "+expires.UTC().Format(time.DateOnly),
			"bring it online, and join it again if the certificate has expired")
		f.Severity, f.group = Warning, "offline"
		found = append(found, f)
	}
	return found
}
