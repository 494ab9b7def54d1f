package cluster

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	certutil "k8s.io/client-go/util/cert"
	kubeadm "k8s.io/kubernetes/cmd/kubeadm/app/apis/kubeadm/v1beta4"
	"k8s.io/kubernetes/cmd/kubeadm/app/constants"

	"github.com/yurtadm/yurtadm/pkg/internal/await"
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
func (c *Cluster) Certificates(ctx context.Context) ([]Certificate, error) {
	planes, err := c.planesForCerts(ctx)
	if err != nil {
		return nil, err
	}
	return readCertificates(ctx, planes)
}

func (c *Cluster) planesForCerts(ctx context.Context) ([]*machine, error) {
	spec, err := c.anySpec()
	if err != nil {
		return nil, err
	}
	all := c.logIn(ctx, controlPlanes(spec))
	planes := filter(reached(all), func(m *machine) bool { return m.claimed && m.installed != nil })
	if len(planes) == 0 {
		return nil, noControlPlane(all)
	}
	c.warnSkipped(all...)
	return planes, nil
}

func readCertificates(ctx context.Context, planes []*machine) ([]Certificate, error) {
	const script = `cd /etc/kubernetes
for file in pki/*.crt pki/etcd/*.crt; do echo "$PWD/$file $(base64 -w0 "$file")"; done
for file in *.conf; do sed -n "s|^ *client-certificate-data: |$PWD/$file |p" "$file"; done`
	all := []Certificate{}
	for _, m := range planes {
		out, err := host.Output(ctx, m.conn, host.Script(script))
		if err != nil {
			return nil, fmt.Errorf("%s: %w", m.Address, err)
		}
		for line := range strings.Lines(string(out)) {
			file, encoded, _ := strings.Cut(strings.TrimSpace(line), " ")
			text, _ := base64.StdEncoding.DecodeString(encoded)
			certs, err := certutil.ParseCertsPEM(text)
			if err != nil {
				return nil, fmt.Errorf("%s: %s is damaged: %w", m.Address, file, err)
			}
			all = append(all, Certificate{m.Address, file, certs[0].IsCA, metav1.NewTime(certs[0].NotAfter)})
		}
		if m.cert != nil {
			all = append(all, Certificate{m.Address, nodeconfig.KubeletCert, false, metav1.NewTime(m.cert.NotAfter)})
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

// RenewCertificates renews one control plane after the other. It needs no API, so it also revives a
// cluster whose certificates have expired.
func (c *Cluster) RenewCertificates(ctx context.Context) (err error) {
	planes, err := c.planesForCerts(ctx)
	if err != nil {
		return err
	}
	if err := c.lock(ctx, planes); err != nil {
		return err
	}
	r := &run{Cluster: c}
	if r.pki, err = sharedKeys(ctx, planes); err != nil {
		return err
	}
	// Where the API is down there is nothing to protect, and one host alone may not make it well.
	alive := c.record != nil
	for _, m := range planes {
		one := []*machine{m}
		if err := c.must(ctx, r.issueKubeletCertificate(one), r.renew(one, alive)); err != nil {
			return err
		}
	}
	spec, err := c.anySpec()
	if err != nil {
		return err
	}
	err = await.Until(ctx, "the API", startLimit, func(ctx context.Context) error {
		if err := c.fetchKubeconfig(ctx, spec, planes); err != nil {
			return err
		}
		for _, m := range planes {
			if err := apiServerPod.answers(ctx, m); err != nil {
				return fmt.Errorf("%s: %w", m.Address, err)
			}
		}
		return c.readRecord(ctx)
	})
	if err == nil {
		err = errors.Join(c.vouchFor(ctx, planes), c.save())
	}
	if err == nil {
		c.out.Say("The certificates are renewed. For a new kubeconfig, run yurtadm kubeconfig.")
	}
	return err
}

func (r *run) renew(planes []*machine, alive bool) *step {
	return &step{
		Name: "renew certificates", On: planes,
		Done: neverDone,
		Do: func(ctx context.Context, m *machine) error {
			// The new certificates take their names from the old. The version only keeps kubeadm off the network.
			config := &kubeadm.ClusterConfiguration{TypeMeta: kubeadmType(constants.ClusterConfigurationKind)}
			version, err := host.Output(ctx, m.conn, host.Cmd(programDir+"kubeadm", "version", "-o", "short"))
			if err != nil {
				return err
			}
			config.KubernetesVersion = strings.TrimSpace(string(version))
			if spec, _ := r.anySpec(); spec.Kubeadm != nil {
				config.CertificateValidityPeriod, config.EncryptionAlgorithm = spec.Kubeadm.CertificateValidityPeriod, spec.Kubeadm.EncryptionAlgorithm
			}
			file, err := kubeadmDocuments(m, config)
			if err == nil {
				err = draft(ctx, m, "", file, programDir+"kubeadm", "certs", "renew", "all")
			}
			if err == nil {
				err = m.conn.Run(ctx, host.Script(`rm -rf "$1"; systemctl start kubelet konnectivity-agent`, draftDir))
			}
			// etcd reads its certificates anew for each connection.
			for _, p := range staticPods()[1:] {
				var old []string
				if err == nil {
					old, _, err = p.containers(ctx, m)
				}
				if err == nil {
					err = p.signal(ctx, m, "SIGTERM")
				}
				if err == nil && alive {
					err = p.await(ctx, m, old)
				}
			}
			return err
		},
	}
}
