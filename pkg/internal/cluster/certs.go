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

// RenewCertificates renews one control plane after the other. It needs no API, so it also revives a
// cluster whose certificates have expired.
func RenewCertificates(ctx context.Context, s *session.Session) (err error) {
	planes, err := s.InstalledControlPlanes(ctx)
	if err != nil {
		return err
	}
	if ctx, err = s.Lock(ctx, planes); err != nil {
		return err
	}
	hosts := provision.Builder{Session: s, Desired: &state.Desired{}}
	if err := readKeys(ctx, s, hosts.Desired, planes); err != nil {
		return err
	}
	spec, err := s.Spec()
	if err != nil {
		return err
	}
	// Where the API is down there is nothing to protect, and one host alone may not make it well.
	alive := s.Stored != nil
	for _, h := range planes {
		one := []*session.Host{h}
		if err := steps.Do(ctx, s, hosts.IssueKubeletCertificate(one), controlplane.Renew(one, staticpod.CertificatePolicyOf(spec.Kubeadm), alive)); err != nil {
			return err
		}
	}
	err = await.Until(ctx, "the API", steps.StartLimit, func(ctx context.Context) error {
		if err := s.FetchKubeconfig(ctx, spec, planes); err != nil {
			return err
		}
		for _, h := range planes {
			if err := controlplane.APIServerReady(ctx, h); err != nil {
				return fmt.Errorf("%s: %w", h.Address, err)
			}
		}
		return s.ReadRecord(ctx)
	})
	if err == nil {
		err = errors.Join(s.AllowCertificates(ctx, planes), s.Save())
	}
	if err == nil {
		s.Out.Say("The certificates are renewed. For a new kubeconfig, run yurtadm kubeconfig.")
	}
	return err
}
