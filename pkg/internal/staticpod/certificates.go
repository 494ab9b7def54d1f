package staticpod

import (
	"context"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	certutil "k8s.io/client-go/util/cert"
	kubeadm "k8s.io/kubernetes/cmd/kubeadm/app/apis/kubeadm/v1beta4"
	"k8s.io/kubernetes/cmd/kubeadm/app/constants"

	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// A renewal that is interrupted leaves one of these files.
const (
	// reissueMarkerFile exists while a certificate may not match its key.
	reissueMarkerFile = nodeconfig.ConfigDir + "/reissuing-certificates"
	// restartMarkerFile lists the containers that were started with the old certificates.
	restartMarkerFile = nodeconfig.ConfigDir + "/containers-to-restart"
)

// Certificate is a certificate and the file that holds it.
type Certificate struct {
	*x509.Certificate
	File string
}

// ReadCertificates returns the CAs, and the certificates that kubeadm has issued for a control plane.
func ReadCertificates(ctx context.Context, h host.Host) ([]Certificate, error) {
	const script = `cd /etc/kubernetes
for file in pki/*.crt pki/etcd/*.crt; do echo "$PWD/$file $(base64 -w0 "$file")"; done
for file in *.conf; do sed -n "s|^ *client-certificate-data: |$PWD/$file |p" "$file"; done`
	out, err := host.Output(ctx, h, host.Script(script))
	if err != nil {
		return nil, err
	}
	var all []Certificate
	for line := range strings.Lines(string(out)) {
		file, encoded, _ := strings.Cut(strings.TrimSpace(line), " ")
		text, _ := base64.StdEncoding.DecodeString(encoded)
		certs, err := certutil.ParseCertsPEM(text)
		if err != nil {
			return nil, fmt.Errorf("%s is corrupt: %w", file, err)
		}
		all = append(all, Certificate{certs[0], file})
	}
	return all, nil
}

// IsLeaf reports whether this is one of the certificates that Reissue replaces.
func (c Certificate) IsLeaf() bool {
	return slices.ContainsFunc(strings.Fields(LeafFiles), func(pattern string) bool {
		return strings.HasPrefix(c.File, "/etc/kubernetes/"+strings.TrimSuffix(pattern, "*"))
	})
}

// CertificatePolicy configures how leaf certificates are issued.
type CertificatePolicy struct {
	Validity  metav1.Duration                 `json:"validity"`
	Algorithm kubeadm.EncryptionAlgorithmType `json:"algorithm,omitempty"`
}

// CertificatePolicyOf returns the policy of a kubeadm configuration, which may be nil.
func CertificatePolicyOf(config *kubeadm.ClusterConfiguration) CertificatePolicy {
	policy := CertificatePolicy{Validity: metav1.Duration{Duration: constants.CertificateValidityPeriod}}
	if config != nil {
		policy.Algorithm = config.EncryptionAlgorithm
		if config.CertificateValidityPeriod != nil {
			policy.Validity = *config.CertificateValidityPeriod
		}
	}
	return policy
}

// RenewalUrgency is how soon a control plane needs new certificates.
type RenewalUrgency int

// The levels of urgency.
const (
	NotDue RenewalUrgency = iota
	Due
	// Urgent means that the renewal cannot wait until other control planes have finished their maintenance.
	Urgent
)

// CheckRenewal returns Due after half of the validity period, so that a cluster can be powered off for months. A
// certificate that is valid for too long is also due: the policy has changed, or the clock was ahead.
func (p CertificatePolicy) CheckRenewal(certs []Certificate, now time.Time) (RenewalUrgency, error) {
	renewal, validity := NotDue, p.Validity.Duration
	for _, cert := range certs {
		switch left := cert.NotAfter.Sub(now); {
		case cert.File == nodeconfig.CACert && (left < 0 || now.Before(cert.NotBefore)):
			return NotDue, fmt.Errorf("the host's time %s is outside the validity period of the cluster's CA: correct the clock", now.UTC().Format(time.RFC3339))
		case !cert.IsLeaf(): // Reissue would not replace it.
		case left < validity/10, now.Before(cert.NotBefore):
			renewal = Urgent
		case left < validity/2, left > validity+constants.CertificateBackdate:
			renewal = max(renewal, Due)
		}
	}
	return renewal, nil
}

// Reissue replaces the leaf certificates and kubeconfigs. RestartWithNewCertificates must follow.
func (c ControlPlane) Reissue(ctx context.Context, policy CertificatePolicy) error {
	const program = nodeconfig.ProgramDir + "kubeadm"
	// The new certificates copy their names from the old ones. The version is set only so that kubeadm does not look it up online.
	version, err := host.Output(ctx, c.Conn, host.Cmd(program, "version", "-o", "short"))
	if err != nil {
		return err
	}
	file, err := c.KubeadmFile(kubeadm.ClusterConfiguration{
		TypeMeta: KubeadmType(constants.ClusterConfigurationKind), KubernetesVersion: strings.TrimSpace(string(version)),
		CertificateValidityPeriod: &policy.Validity, EncryptionAlgorithm: policy.Algorithm,
	})
	if err != nil {
		return err
	}
	if err := c.Conn.Write(ctx, host.NewFile(reissueMarkerFile, 0o600, nil)); err != nil {
		return err
	}
	const removeNoFiles = ""
	if err := c.RunKubeadmOnCopy(ctx, removeNoFiles, file, program, "certs", "renew", "all"); err != nil {
		return err
	}
	// etcd reloads its certificates for each connection.
	_, runningIDs, err := c.listContainers(ctx, APIServer, ControllerManager, Scheduler)
	if err == nil {
		err = c.Conn.Write(ctx, host.NewFile(restartMarkerFile, 0o600, []byte(strings.Join(runningIDs, "\n")+"\n")))
	}
	if err != nil {
		return err
	}
	return c.Conn.Run(ctx, host.Cmd("rm", "-rf", reissueMarkerFile, StagingDir))
}

// IsReissueInterrupted reports whether Reissue began and did not finish.
func (c ControlPlane) IsReissueInterrupted(ctx context.Context) (bool, error) {
	return host.CheckCondition(ctx, c.Conn, `[ -e "$1" ]`, reissueMarkerFile)
}

// IsRestartPending reports whether RestartWithNewCertificates still has to run after a Reissue.
func (c ControlPlane) IsRestartPending(ctx context.Context) (bool, error) {
	return host.CheckCondition(ctx, c.Conn, `[ -e "$1" ]`, restartMarkerFile)
}

// RestartWithNewCertificates restarts the pods that still use the certificates from before Reissue. With wait, each must be
// healthy before the next restarts.
func (c ControlPlane) RestartWithNewCertificates(ctx context.Context, wait bool) error {
	stale, err := host.ReadFile(ctx, c.Conn, restartMarkerFile)
	if err != nil {
		return err
	}
	for _, p := range All() {
		oldIDs, running, err := c.listContainers(ctx, p)
		if err == nil && len(running) > 0 && strings.Contains(string(stale), running[0]) {
			if err = c.terminate(ctx, p); err == nil && wait {
				err = c.waitHealthy(ctx, p, oldIDs)
			}
		}
		if err != nil {
			return err
		}
	}
	return c.Conn.Run(ctx, host.Cmd("rm", "-f", restartMarkerFile))
}
