package cluster

import (
	"context"
	"errors"
	"fmt"

	"github.com/yurtadm/yurtadm/pkg/internal/await"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps/controlplane"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps/provision"
	"github.com/yurtadm/yurtadm/pkg/internal/staticpod"
)

// RenewCertificates renews the certificates on one control plane at a time. It does not need the API server, so it
// also recovers a cluster whose certificates have expired.
func RenewCertificates(ctx context.Context, s *session.Session) (err error) {
	controlPlanes, err := s.InstalledControlPlanes(ctx)
	if err != nil {
		return err
	}
	if ctx, err = s.Lock(ctx, controlPlanes); err != nil {
		return err
	}
	provisioner := provision.Builder{Session: s, Desired: &state.Desired{}}
	if err := readPKI(ctx, s, provisioner.Desired, controlPlanes); err != nil {
		return err
	}
	spec, err := s.Spec()
	if err != nil {
		return err
	}
	// If the API server is down, there is no availability to protect, and renewing one host may not be enough to start it.
	apiUp := s.StoredRecord != nil
	for _, h := range controlPlanes {
		targets := []*session.Host{h}
		if err := steps.Do(ctx, s, provisioner.IssueKubeletCertificate(targets), controlplane.RenewCertificates(targets, staticpod.CertificatePolicyOf(spec.Kubeadm), apiUp)); err != nil {
			return err
		}
	}
	defer steps.WarnOfCrashLoopsOn(ctx, s.Out, controlPlanes...)()
	err = await.Until(ctx, "the API server", steps.StartTimeout, func(ctx context.Context) error {
		if err := s.FetchKubeconfig(ctx, spec, controlPlanes); err != nil {
			return err
		}
		for _, h := range controlPlanes {
			if err := controlplane.APIServerReady(ctx, h); err != nil {
				return fmt.Errorf("%s: %w", h.Address, err)
			}
		}
		return s.ReadRecord(ctx)
	})
	if err == nil {
		// A control plane that has the name of a revoked node is denied until its new certificate is allowed.
		err = errors.Join(s.AllowCertificates(ctx, controlPlanes), s.SaveToHome())
	}
	if err == nil {
		s.Out.Print("The certificates are renewed. For a new kubeconfig, run yurtadm kubeconfig.")
	}
	return err
}
