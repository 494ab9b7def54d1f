package controlplane

import (
	"context"
	"slices"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/etcd"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/staticpod"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
)

// ChangeAddressSteps move a control plane to its host's new IP address. Its etcd member keeps its data.
func (b Builder) ChangeAddressSteps(h *session.Host, member etcd.Member) []*steps.Step {
	target := []*session.Host{h}
	update := steps.Always(stepid.UpdateEtcdPeerURL.Named("update etcd peer URL"), target, func(ctx context.Context, h *session.Host) error {
		voter, err := b.Session.FindEtcdVoter(ctx, session.ExcludeNoMember)
		if err == nil {
			err = b.Session.CheckLock(ctx)
		}
		if err != nil {
			return err
		}
		return etcd.UpdatePeerURL(ctx, voter.Conn, member, etcd.PeerURL(h.Observed.IP))
	})
	return slices.Concat([]*steps.Step{update}, b.ReissueSteps(h), b.FinishSteps(target), []*steps.Step{b.provision().AwaitNodes(target)})
}

// ReissueSteps regenerate a control plane's certificates, static pods and settings for its current IP address.
func (b Builder) ReissueSteps(h *session.Host) []*steps.Step {
	target := []*session.Host{h}
	h.Desired.EtcdBootstrap = state.EtcdBootstrap{InitialCluster: etcd.InitialCluster(b.Desired.Record.EtcdMembers()), JoinExisting: true}
	invalidate := &steps.Step{
		Name: stepid.InvalidateCertificates.Named("mark certificates of old address for reissue"), Targets: target,
		Done: usesCurrentAddress,
		Do: func(ctx context.Context, h *session.Host) error {
			if err := h.CheckIdentity(ctx, h.Observed.Fingerprint()); err != nil {
				return err
			}
			// Without this marker file, kubeadm's certificates, kubeconfigs and manifests are generated again.
			return h.Conn.Run(ctx, host.Script(`rm -f "$1"; sync "${1%/*}"`, generatedMarker))
		},
	}
	return b.Steps(target, invalidate, b.WriteStaticPods(target))
}

// usesCurrentAddress reports whether a control plane's static pods were generated for its current IP address.
func usesCurrentAddress(ctx context.Context, h *session.Host) (bool, error) {
	return host.CheckCondition(ctx, h.Conn, `[ -e "$1" ] && grep -qF -- "--initial-advertise-peer-urls=$2" "$1"`, staticpod.Etcd.ManifestPath(state.LastGoodManifestsDir), etcd.PeerURL(h.Observed.IP))
}
