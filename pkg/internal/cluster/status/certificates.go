package status

import (
	"context"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	certutil "k8s.io/client-go/util/cert"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// certNotice is how long before a certificate's end status warns of it.
const certNotice = 30 * 24 * time.Hour

// Certificate is one certificate of a control plane.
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
	const script = `cd /etc/kubernetes
for file in pki/*.crt pki/etcd/*.crt; do echo "$PWD/$file $(base64 -w0 "$file")"; done
for file in *.conf; do sed -n "s|^ *client-certificate-data: |$PWD/$file |p" "$file"; done`
	all := []Certificate{}
	for _, h := range planes {
		out, err := host.Output(ctx, h.Conn, host.Script(script))
		if err != nil {
			return nil, fmt.Errorf("%s: %w", h.Address, err)
		}
		for line := range strings.Lines(string(out)) {
			file, encoded, _ := strings.Cut(strings.TrimSpace(line), " ")
			text, _ := base64.StdEncoding.DecodeString(encoded)
			certs, err := certutil.ParseCertsPEM(text)
			if err != nil {
				return nil, fmt.Errorf("%s: %s is damaged: %w", h.Address, file, err)
			}
			all = append(all, Certificate{h.Address, file, certs[0].IsCA, metav1.NewTime(certs[0].NotAfter)})
		}
		if h.Has.KubeletCert != nil {
			all = append(all, Certificate{h.Address, nodeconfig.KubeletCert, false, metav1.NewTime(h.Has.KubeletCert.NotAfter)})
		}
	}
	return all, nil
}

// certWarnings names the first certificate of each host that ends soon.
func certWarnings(certs []Certificate, now time.Time) []string {
	slices.SortStableFunc(certs, func(a, b Certificate) int { return a.Expires.Compare(b.Expires.Time) })
	warnings, warned := []string{}, map[string]bool{}
	for _, cert := range certs {
		if cert.Expires.Sub(now) > certNotice || warned[cert.Host] {
			continue
		}
		warned[cert.Host] = true
		verb, next := "expires", "run yurtadm certs renew"
		if cert.Expires.Time.Before(now) {
			verb = "expired"
		}
		if cert.CA {
			next = "yurtadm cannot replace a CA"
		}
		warnings = append(warnings, fmt.Sprintf("%s on %s %s on %s; %s", cert.File, cert.Host, verb, cert.Expires.Format(time.DateOnly), next))
	}
	return warnings
}
