package controlplane

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/await"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps/provision"
	"github.com/yurtadm/yurtadm/pkg/internal/etcd"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/image/store"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/staticpod"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// etcdSettleLimit outlasts an election.
const etcdSettleLimit = 30 * time.Second

// addLearner lets a new member copy the data before it has a vote, so that one which never starts
// cannot cost the quorum.
func (b Builder) addLearner(planes []*session.Host) *steps.Step {
	// It has no check, as the member's first boot needs the answer.
	return steps.Always(stepid.AddEtcdLearner.Named("add etcd learner"), planes, func(ctx context.Context, h *session.Host) error {
		via, err := b.Session.Voter(ctx, 0)
		if err != nil {
			return err
		}
		// Data from an earlier membership would keep the new member from starting.
		if _, listed := etcd.At(session.AskEtcd(ctx, []*session.Host{via}).Members, etcd.PeerURL(h.Has.IP)); !listed {
			if err := b.clearControlPlane(ctx, h); err != nil {
				return err
			}
		}
		_, peers, err := etcd.AddLearner(ctx, via.Conn, h.Name(), etcd.PeerURL(h.Has.IP))
		h.Want.EtcdStart = state.EtcdStart{Peers: peers, Joins: true}
		return err
	})
}

func (b Builder) promote(planes []*session.Host) *steps.Step {
	learner := func(ctx context.Context, h *session.Host) (*session.Host, etcd.Member, error) {
		via, err := b.Session.Voter(ctx, 0)
		if err != nil {
			return nil, etcd.Member{}, err
		}
		member, listed := etcd.At(session.AskEtcd(ctx, []*session.Host{via}).Members, etcd.PeerURL(h.Has.IP))
		if !listed {
			return nil, member, fmt.Errorf("etcd has no member at %s", etcd.PeerURL(h.Has.IP))
		}
		return via, member, nil
	}
	return &steps.Step{
		Name: stepid.PromoteEtcdLearner.Named("promote etcd learner"), On: planes,
		Done: func(ctx context.Context, h *session.Host) (bool, error) {
			_, member, err := learner(ctx, h)
			return !member.Learner, err
		},
		Do: func(ctx context.Context, h *session.Host) error {
			via, member, err := learner(ctx, h)
			if err == nil {
				err = etcd.Promote(ctx, via.Conn, member)
			}
			return podsOn(h).WithLog(ctx, staticpod.Etcd, err)
		},
	}
}

// awaitStore waits until a new control plane has copied the image store, whose index comes last.
func (b Builder) awaitStore(planes []*session.Host) *steps.Step {
	copied := func(ctx context.Context, h *session.Host) error {
		return h.Conn.Run(ctx, host.Script(`[ -e "$1" ] || { echo "it is still copying" >&2; exit 1; }`, store.IndexPath(nodeconfig.StoreDir)))
	}
	return steps.Await(stepid.WaitImageStore.Named("wait for image store replication"), planes, "yurt-node", func(*session.Host) string { return "the image store" }, copied)
}

// StopServing moves clients and etcd's leadership off a control plane whose etcd is about to stop.
func StopServing(ctx context.Context, s *session.Session, h *session.Host) error {
	if h.Has.Err != nil || !h.Has.EtcdData {
		return nil
	}
	if err := podsOn(h).Stop(ctx, staticpod.APIServer); err != nil {
		return fmt.Errorf("%s: %w", h.Address, err)
	}
	// If that fails, an election does the same a second later.
	_ = etcd.StepDown(ctx, h.Conn, session.AskEtcd(ctx, s.EtcdHosts()))
	return nil
}

// JoinSteps add a control plane to a running cluster.
func (b Builder) JoinSteps(h *session.Host) []*steps.Step {
	one := []*session.Host{h}
	return slices.Concat(
		[]*steps.Step{provision.Remember(one), b.ShareKeys(one)},
		b.Steps(one, b.addLearner(one), b.WriteStaticPods(one)),
		[]*steps.Step{b.promote(one)},
		b.FinishSteps(one),
		[]*steps.Step{b.provision().AwaitNodes(one)})
}

// RemoveMember takes a member out of etcd, if etcd can still do without it and the lock is still ours.
func RemoveMember(ctx context.Context, s *session.Session, member etcd.Member) error {
	name := stepid.RemoveEtcdMember.Named("remove etcd member " + member.String())
	defer s.Out.Begin(ui.InCluster, name).End()
	via, err := s.Voter(ctx, member.ID)
	if err != nil {
		return err
	}
	if err := CheckRemovable(ctx, s, member); err != nil {
		return err
	}
	if err := etcd.Remove(ctx, via.Conn, member); err != nil {
		return err
	}
	s.Out.Step(name)
	return nil
}

// CheckRemovable repeats the plan's quorum check on what etcd says now, and checks the lock. It waits
// out an election.
func CheckRemovable(ctx context.Context, s *session.Session, member etcd.Member) error {
	err := await.Until(ctx, "etcd to be able to do without "+member.String(), etcdSettleLimit, func(ctx context.Context) error {
		return session.AskEtcd(ctx, s.EtcdHosts()).CheckRemove(member.ID)
	})
	if err != nil {
		return err
	}
	return s.CheckLock(ctx)
}
