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

// Renew renews the certificates of control planes and restarts what uses them. With alive it waits for each pod.
func Renew(planes []*session.Host, policy staticpod.CertificatePolicy, alive bool) *steps.Step {
	return steps.Always(stepid.RenewCertificates.Named("renew certificates"), planes, func(ctx context.Context, h *session.Host) error {
		if err := podsOn(h).Reissue(ctx, policy); err != nil {
			return err
		}
		if err := h.Conn.Run(ctx, host.Cmd("systemctl", "start", "kubelet", "konnectivity-agent")); err != nil {
			return err
		}
		return podsOn(h).RestartStale(ctx, alive)
	})
}

// RenewForUpgrade renews the certificates once for the desired image. It restarts nothing, as the
// upgrade may replace the pods anyway. RestartStalePods follows that.
func (b Builder) RenewForUpgrade(planes []*session.Host) *steps.Step {
	mark := host.NewFile(state.ConfigDir+"/certificates-renewed-for", 0o644, []byte(b.Desired.Record.Image.Root.Digest.String()+"\n"))
	return &steps.Step{
		Name: stepid.RenewCertificates.Named("renew certificates"), On: planes,
		Done: func(ctx context.Context, h *session.Host) (bool, error) {
			differing, err := host.Differing(ctx, h.Conn, []host.File{mark})
			return len(differing) == 0, err
		},
		Do: func(ctx context.Context, h *session.Host) error {
			if err := podsOn(h).Reissue(ctx, staticpod.CertificatePolicyOf(b.Desired.Record.Spec.Kubeadm)); err != nil {
				return err
			}
			return h.Conn.Write(ctx, mark)
		},
	}
}

// RestartStalePods restarts the static pods that still run with certificates from before a renewal.
func RestartStalePods(planes []*session.Host) *steps.Step {
	return &steps.Step{
		Name: stepid.RestartStaticPods.Named("restart static pods to load new certificates"), On: planes,
		Done: func(ctx context.Context, h *session.Host) (bool, error) {
			pending, err := podsOn(h).RestartPending(ctx)
			return !pending, err
		},
		Do: func(ctx context.Context, h *session.Host) error { return podsOn(h).RestartStale(ctx, true) },
	}
}

// APIServerReady returns nil if a control plane's API server says that it is ready.
func APIServerReady(ctx context.Context, h *session.Host) error {
	return podsOn(h).Check(ctx, staticpod.APIServer)
}
