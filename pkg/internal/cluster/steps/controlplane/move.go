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

// MoveSteps take a control plane to the IP address that its host has now. Its etcd keeps its data.
func (b Builder) MoveSteps(h *session.Host, member etcd.Member) []*steps.Step {
	one := []*session.Host{h}
	update := steps.Always(stepid.UpdateEtcdPeerURL.Named("update etcd peer URL"), one, func(ctx context.Context, h *session.Host) error {
		via, err := b.Session.Voter(ctx, 0)
		if err == nil {
			err = b.Session.CheckLock(ctx)
		}
		if err != nil {
			return err
		}
		return etcd.UpdatePeerURL(ctx, via.Conn, member, etcd.PeerURL(h.Has.IP))
	})
	return slices.Concat([]*steps.Step{update}, b.ReissueSteps(h), b.FinishSteps(one), []*steps.Step{b.provision().AwaitNodes(one)})
}

// ReissueSteps give a control plane certificates, static pods and settings for its present IP address.
func (b Builder) ReissueSteps(h *session.Host) []*steps.Step {
	one := []*session.Host{h}
	h.Want.EtcdStart = state.EtcdStart{Peers: etcd.InitialCluster(b.Desired.Record.EtcdMembers()), Joins: true}
	discard := &steps.Step{
		Name: stepid.InvalidateCertificates.Named("mark certificates of old address for reissue"), On: one,
		Done: hasOwnAddress,
		Do: func(ctx context.Context, h *session.Host) error {
			if err := h.CheckIdentity(ctx, h.Has.Fingerprint()); err != nil {
				return err
			}
			return h.Conn.Run(ctx, host.Script(`rm -f "$1"; sync "${1%/*}"`, generatedMark))
		},
	}
	return b.Steps(one, discard, b.WriteStaticPods(one))
}

// hasOwnAddress reports whether a control plane's static pods were made for the IP address that it has.
func hasOwnAddress(ctx context.Context, h *session.Host) (bool, error) {
	return host.Holds(ctx, h.Conn, `[ -e "$1" ] && grep -qF -- "--initial-advertise-peer-urls=$2" "$1"`, staticpod.Etcd.In(state.GoodManifests), etcd.PeerURL(h.Has.IP))
}
