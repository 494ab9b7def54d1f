package provision

import (
	"context"
	"sync"
	"time"

	certutil "k8s.io/client-go/util/cert"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/render"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
)

// IssueKubeletCertificate signs the certificate directly with the CA key. So a control plane does not wait for
// its own API server, and no bootstrap token can be left behind.
func (b Builder) IssueKubeletCertificate(hosts []*session.Host) *steps.Step {
	revoked := b.revokedNodes()
	return &steps.Step{
		Name: stepid.IssueKubeletCertificate.Named("issue kubelet certificate"), Targets: hosts,
		Done: func(ctx context.Context, h *session.Host) (bool, error) {
			list, err := revoked(ctx)
			cert := h.Observed.KubeletCert
			return cert != nil && time.Now().Before(cert.NotAfter) && !list.IsRevoked(h.Name(), nodeconfig.CredentialID(cert.Raw)), err
		},
		Do: func(ctx context.Context, h *session.Host) error {
			list, err := revoked(ctx)
			if err != nil {
				return err
			}
			issued, err := b.Desired.PKI.KubeletCertificate(h.Name())
			if err != nil {
				return err
			}
			certs, err := certutil.ParseCertsPEM(issued)
			if err != nil {
				return err
			}
			h.Observed.KubeletCert = certs[0]
			// The name belonged to a revoked node. Allow only the new certificate for it.
			if _, listed := list[h.Name()]; listed {
				if err := b.Session.EditRevoked(ctx, func(nodes nodeconfig.RevokedNodes) {
					nodes[h.Name()] = "" // The value lists the credentials that are still accepted.
					nodes.Allow(h.Name(), nodeconfig.CredentialID(h.Observed.KubeletCert.Raw))
				}); err != nil {
					return err
				}
			}
			return InstallKubeletCertificate(ctx, h, issued)
		},
	}
}

// revokedNodes returns a function that reads the list of revoked nodes once for all hosts. A new cluster, which has
// no record and no API yet, has none.
func (b Builder) revokedNodes() func(context.Context) (nodeconfig.RevokedNodes, error) {
	var (
		mu   sync.Mutex
		list nodeconfig.RevokedNodes
		read = b.Session.StoredRecord == nil
	)
	return func(ctx context.Context) (_ nodeconfig.RevokedNodes, err error) {
		mu.Lock()
		defer mu.Unlock()
		if !read {
			list, err = b.Session.ReadRevoked(ctx)
			read = err == nil
		}
		return list, err
	}
}

// InstallKubeletCertificate writes the certificate. It also stops the services that would continue with the
// old certificate, or with data cached from an earlier join. Later steps start them.
func InstallKubeletCertificate(ctx context.Context, h *session.Host, certAndKey []byte) error {
	const (
		initialCert = "/var/lib/kubelet/pki/kubelet-client-first.pem"
		stop        = `for unit in kubelet yurthub konnectivity-agent; do ! systemctl -q is-enabled $unit 2>/dev/null || systemctl stop $unit; done
rm -rf /var/lib/yurthub/cache`
	)
	kubeconfig, err := render.NodeKubeconfig(nodeconfig.CACert, render.KubeletUser())
	if err != nil {
		return err
	}
	if h.Observed.Managed {
		if err := h.Conn.Run(ctx, host.Script(stop)); err != nil {
			return err
		}
	}
	if err := host.Sync(ctx, h.Conn, host.NewFile(nodeconfig.KubeletKubeconfig, 0o600, kubeconfig), host.NewFile(initialCert, 0o600, certAndKey)); err != nil {
		return err
	}
	// The kubelet rotates its certificate only if the path is a symbolic link.
	return h.Conn.Run(ctx, host.Script(`ln -sf "$1" "$2"; sync "${2%/*}"`, initialCert, nodeconfig.KubeletCert))
}
