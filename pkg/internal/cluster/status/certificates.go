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
	// certWarningPeriod is how long before a certificate expires status starts to warn.
	certWarningPeriod = 30 * 24 * time.Hour
	// minCertRemaining is the least validity that an online node's certificate has left: it is valid for a year,
	// and is renewed after 90% of that at the latest.
	minCertRemaining = 365 * 24 * time.Hour / 10
)

// Certificate is one certificate of a host.
type Certificate struct {
	Host string `json:"host"`
	// File is its path on the host.
	File    string      `json:"file"`
	CA      bool        `json:"ca"`
	Expires metav1.Time `json:"expires"`
}

// Certificates lists the certificates of each reachable control plane. It does not need the Kubernetes API.
func Certificates(ctx context.Context, s *session.Session) ([]Certificate, error) {
	controlPlanes, err := s.InstalledControlPlanes(ctx)
	if err != nil {
		return nil, err
	}
	return readCertificates(ctx, controlPlanes)
}

func readCertificates(ctx context.Context, controlPlanes []*session.Host) ([]Certificate, error) {
	all := []Certificate{}
	for _, h := range controlPlanes {
		certs, err := staticpod.ReadCertificates(ctx, h.Conn)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", h.Address, err)
		}
		for _, cert := range certs {
			all = append(all, Certificate{h.Address, cert.File, cert.IsCA, metav1.NewTime(cert.NotAfter)})
		}
		if h.Observed.KubeletCert != nil {
			all = append(all, Certificate{h.Address, nodeconfig.KubeletCert, false, metav1.NewTime(h.Observed.KubeletCert.NotAfter)})
		}
	}
	return all, nil
}

// checkCertificates reports the earliest-expiring certificate of each host, if it expires soon.
func (o *observed) checkCertificates() (findings []Finding) {
	certs := slices.Clone(o.certificates)
	slices.SortStableFunc(certs, func(a, b Certificate) int { return a.Expires.Compare(b.Expires.Time) })
	reported := map[string]bool{}
	for _, cert := range certs {
		period := certWarningPeriod
		if !cert.CA && cert.File != nodeconfig.KubeletCert { // A control plane renews such a certificate after half of its validity period.
			period = min(period, staticpod.CertificatePolicyOf(o.record.Spec.Kubeadm).Validity.Duration/4)
		}
		if cert.Expires.Sub(o.now) > period || reported[cert.Host] {
			continue
		}
		reported[cert.Host] = true
		f := Finding{Code: CertificateExpiring, Severity: Warning, Object: cert.File, NextStep: "run yurtadm certs renew"}
		verb := "expires"
		if cert.Expires.Time.Before(o.now) {
			verb, f.Severity, f.Since = "expired", Problem, timestamp(cert.Expires.Time)
		}
		if entry := o.record.HostEntry(cert.Host); entry != nil {
			f.Node, f.Pool = entry.Node, o.record.HostOf(entry.Node).Pool
		}
		switch {
		case cert.CA:
			f.NextStep = "yurtadm cannot replace a CA, so plan to migrate to a new cluster"
		case cert.File == nodeconfig.KubeletCert:
			f.NextStep = "the kubelet should have renewed it: check the host's clock and journalctl -u kubelet"
		}
		f.Cause = fmt.Sprintf("%s on %s %s on %s", cert.File, cert.Host, verb, cert.Expires.UTC().Format(time.DateOnly))
		findings = append(findings, f)
	}
	return findings
}

// checkOfflineNodeCertificates assumes the worst case, as an offline node cannot renew its certificate or be queried.
func (o *observed) checkOfflineNodeCertificates() (findings []Finding) {
	for _, node := range o.nodes {
		ready := kube.NodeReadyCondition(&node)
		expires := ready.LastTransitionTime.Add(minCertRemaining)
		if ready.Status != corev1.ConditionUnknown || ready.LastTransitionTime.IsZero() || expires.Sub(o.now) > certWarningPeriod {
			continue
		}
		f := newNodeFinding(CertificateExpiring, &node, ready.LastTransitionTime.Time,
			"an offline node cannot renew its certificate, which may expire as early as "+expires.UTC().Format(time.DateOnly),
			"bring it online: it then renews the certificate, unless that has expired and its programs lack the fix renews-expired-certificate")
		f.Severity, f.groupKey = Warning, "offline"
		findings = append(findings, f)
	}
	return findings
}
