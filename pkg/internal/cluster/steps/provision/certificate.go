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

// IssueKubeletCertificate signs with the CA itself. That spares a control plane the wait for an API
// that it starts itself, and needs no token that could be left behind.
func (b Builder) IssueKubeletCertificate(on []*session.Host) *steps.Step {
	revoked := b.revokedNodes()
	return &steps.Step{
		Name: stepid.IssueKubeletCertificate.Named("issue kubelet certificate"), On: on,
		Done: func(ctx context.Context, h *session.Host) (bool, error) {
			list, err := revoked(ctx)
			cert := h.Has.KubeletCert
			return cert != nil && time.Now().Before(cert.NotAfter) && !list.Refuses(h.Name(), nodeconfig.CredentialID(cert.Raw)), err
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
			h.Has.KubeletCert = certs[0]
			if _, listed := list[h.Name()]; listed {
				if err := b.Session.EditRevoked(ctx, func(removed nodeconfig.Removed) {
					removed[h.Name()] = ""
					removed.Allow(h.Name(), nodeconfig.CredentialID(h.Has.KubeletCert.Raw))
				}); err != nil {
					return err
				}
			}
			return InstallKubeletCertificate(ctx, h, issued)
		},
	}
}

// revokedNodes returns a function that reads the revoked certificates once for all hosts. A cluster
// whose API is not up has none.
func (b Builder) revokedNodes() func(context.Context) (nodeconfig.Removed, error) {
	var (
		mu   sync.Mutex
		list nodeconfig.Removed
		read = b.Session.Stored == nil
	)
	return func(ctx context.Context) (_ nodeconfig.Removed, err error) {
		mu.Lock()
		defer mu.Unlock()
		if !read {
			list, err = b.Session.ReadRevoked(ctx)
			read = err == nil
		}
		return list, err
	}
}

// InstallKubeletCertificate also stops the programs that would go on with an old certificate, or
// with what they cached in an earlier life of the node. Later steps start them.
func InstallKubeletCertificate(ctx context.Context, h *session.Host, certAndKey []byte) error {
	const (
		first = "/var/lib/kubelet/pki/kubelet-client-first.pem"
		stop  = `for unit in kubelet yurthub konnectivity-agent; do ! systemctl -q is-enabled $unit 2>/dev/null || systemctl stop $unit; done
rm -rf /var/lib/yurthub/cache`
	)
	kubeconfig, err := render.NodeKubeconfig(nodeconfig.CACert, render.KubeletUser())
	if err != nil {
		return err
	}
	if h.Has.Managed {
		if err := h.Conn.Run(ctx, host.Script(stop)); err != nil {
			return err
		}
	}
	if err := host.Sync(ctx, h.Conn, host.NewFile(nodeconfig.KubeletKubeconfig, 0o600, kubeconfig), host.NewFile(first, 0o600, certAndKey)); err != nil {
		return err
	}
	// The kubelet renews only a certificate that it finds behind a link.
	return h.Conn.Run(ctx, host.Script(`ln -sf "$1" "$2"; sync "${2%/*}"`, first, nodeconfig.KubeletCert))
}
