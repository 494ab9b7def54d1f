package controlplane

import (
	"context"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/staticpod"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
)

// RenewCertificates renews the certificates of control planes, and restarts the components that use them. With waitReady
// it waits for each pod.
func RenewCertificates(controlPlanes []*session.Host, policy staticpod.CertificatePolicy, waitReady bool) *steps.Step {
	return steps.Always(stepid.RenewCertificates.Named("renew certificates"), controlPlanes, func(ctx context.Context, h *session.Host) error {
		if err := staticPodsOn(h).Reissue(ctx, policy); err != nil {
			return err
		}
		if err := h.Conn.Run(ctx, host.Cmd("systemctl", "start", "kubelet", "konnectivity-agent")); err != nil {
			return err
		}
		return staticPodsOn(h).RestartWithNewCertificates(ctx, waitReady)
	})
}

// RenewCertificatesForUpgrade renews the certificates once for the desired image. It restarts nothing, as the
// upgrade may replace the pods anyway. Run RestartPodsWithOldCertificates afterwards.
func (b Builder) RenewCertificatesForUpgrade(controlPlanes []*session.Host) *steps.Step {
	marker := host.NewFile(state.ConfigDir+"/certificates-renewed-for", 0o644, []byte(b.Desired.Record.Image.Root.Digest.String()+"\n"))
	return &steps.Step{
		Name: stepid.RenewCertificates.Named("renew certificates"), Targets: controlPlanes,
		Done: func(ctx context.Context, h *session.Host) (bool, error) {
			differing, err := host.DiffFiles(ctx, h.Conn, []host.File{marker})
			return len(differing) == 0, err
		},
		Do: func(ctx context.Context, h *session.Host) error {
			if err := staticPodsOn(h).Reissue(ctx, staticpod.CertificatePolicyOf(b.Desired.Record.Spec.Kubeadm)); err != nil {
				return err
			}
			return h.Conn.Write(ctx, marker)
		},
	}
}

// RestartPodsWithOldCertificates restarts the static pods that still run with certificates from before a renewal.
func RestartPodsWithOldCertificates(controlPlanes []*session.Host) *steps.Step {
	return &steps.Step{
		Name: stepid.RestartStaticPods.Named("restart static pods to load new certificates"), Targets: controlPlanes,
		Done: func(ctx context.Context, h *session.Host) (bool, error) {
			pending, err := staticPodsOn(h).IsRestartPending(ctx)
			return !pending, err
		},
		Do: func(ctx context.Context, h *session.Host) error {
			return staticPodsOn(h).RestartWithNewCertificates(ctx, true)
		},
	}
}

// APIServerReady returns nil if a control plane's API server is ready.
func APIServerReady(ctx context.Context, h *session.Host) error {
	return staticPodsOn(h).CheckHealth(ctx, staticpod.APIServer)
}
