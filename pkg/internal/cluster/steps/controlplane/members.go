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

// etcdElectionTimeout is long enough for a leader election to finish.
const etcdElectionTimeout = 30 * time.Second

// addLearner adds a new member as a non-voting learner, so that a member which never starts cannot break the quorum.
func (b Builder) addLearner(controlPlanes []*session.Host) *steps.Step {
	// The step always runs, because the member's first start needs the peer list that etcd returns.
	return steps.Always(stepid.AddEtcdLearner.Named("add etcd learner"), controlPlanes, func(ctx context.Context, h *session.Host) error {
		voter, err := b.Session.FindEtcdVoter(ctx, session.ExcludeNoMember)
		if err != nil {
			return err
		}
		// Data from an earlier etcd member on this host would prevent the new member from starting.
		if _, listed := etcd.FindMember(session.EtcdHealth(ctx, []*session.Host{voter}).Members, etcd.PeerURL(h.Observed.IP)); !listed {
			if err := b.stopAndMoveEtcdData(ctx, h); err != nil {
				return err
			}
		}
		_, peers, err := etcd.AddLearner(ctx, voter.Conn, h.Name(), etcd.PeerURL(h.Observed.IP))
		h.Desired.EtcdBootstrap = state.EtcdBootstrap{InitialCluster: peers, JoinExisting: true}
		return err
	})
}

func (b Builder) promoteLearner(controlPlanes []*session.Host) *steps.Step {
	findMember := func(ctx context.Context, h *session.Host) (*session.Host, etcd.Member, error) {
		voter, err := b.Session.FindEtcdVoter(ctx, session.ExcludeNoMember)
		if err != nil {
			return nil, etcd.Member{}, err
		}
		member, listed := etcd.FindMember(session.EtcdHealth(ctx, []*session.Host{voter}).Members, etcd.PeerURL(h.Observed.IP))
		if !listed {
			return nil, member, fmt.Errorf("etcd has no member at %s", etcd.PeerURL(h.Observed.IP))
		}
		return voter, member, nil
	}
	return &steps.Step{
		Name: stepid.PromoteEtcdLearner.Named("promote etcd learner"), Targets: controlPlanes,
		Done: func(ctx context.Context, h *session.Host) (bool, error) {
			_, member, err := findMember(ctx, h)
			return !member.Learner, err
		},
		Do: func(ctx context.Context, h *session.Host) error {
			defer steps.WarnOfCrashLoops(ctx, h)()
			voter, member, err := findMember(ctx, h)
			if err == nil {
				err = etcd.Promote(ctx, voter.Conn, member)
			}
			return staticPodsOn(h).WithLog(ctx, staticpod.Etcd, err)
		},
	}
}

// awaitImageStore waits until a new control plane has copied the image store, whose index is copied last.
func (b Builder) awaitImageStore(controlPlanes []*session.Host) *steps.Step {
	checkReplicated := func(ctx context.Context, h *session.Host) error {
		return h.Conn.Run(ctx, host.Script(`[ -e "$1" ] || { echo "replication is still in progress" >&2; exit 1; }`, store.IndexPath(nodeconfig.StoreDir)))
	}
	return steps.Await(stepid.WaitImageStore.Named("wait for image store replication"), controlPlanes, "yurt-node", func(*session.Host) string { return "the image store" }, checkReplicated)
}

// PrepareEtcdStop moves clients and etcd's leadership off a control plane whose etcd is about to stop.
func PrepareEtcdStop(ctx context.Context, s *session.Session, h *session.Host) error {
	if h.Observed.Err != nil || !h.Observed.HasEtcdData {
		return nil
	}
	if err := staticPodsOn(h).Stop(ctx, staticpod.APIServer); err != nil {
		return fmt.Errorf("%s: %w", h.Address, err)
	}
	// If the transfer fails, etcd elects a new leader a second after this member stops.
	_ = etcd.TransferLeadership(ctx, h.Conn, session.EtcdHealth(ctx, s.EtcdHosts()))
	return nil
}

// JoinSteps add a control plane to a running cluster.
func (b Builder) JoinSteps(h *session.Host) []*steps.Step {
	target := []*session.Host{h}
	return slices.Concat(
		[]*steps.Step{provision.SaveHostStateForReset(target), b.CopySharedKeys(target)},
		b.Steps(target, b.addLearner(target), b.WriteStaticPods(target)),
		[]*steps.Step{b.promoteLearner(target)},
		b.FinishSteps(target),
		[]*steps.Step{b.provision().AwaitNodes(target)})
}

// RemoveEtcdMember removes an etcd member, if etcd keeps its quorum without it and this run still holds the lock.
func RemoveEtcdMember(ctx context.Context, s *session.Session, member etcd.Member) error {
	name := stepid.RemoveEtcdMember.Named("remove etcd member " + member.String())
	defer s.Out.StartTask(ui.ClusterTarget, name).End()
	voter, err := s.FindEtcdVoter(ctx, member.ID)
	if err != nil {
		return err
	}
	if err := CheckEtcdMemberRemovable(ctx, s, member); err != nil {
		return err
	}
	if err := etcd.Remove(ctx, voter.Conn, member); err != nil {
		return err
	}
	s.Out.Step(name)
	return nil
}

// CheckEtcdMemberRemovable repeats the plan's quorum check against etcd's current state, and checks the lock. It retries
// during a leader election.
func CheckEtcdMemberRemovable(ctx context.Context, s *session.Session, member etcd.Member) error {
	err := await.Until(ctx, "etcd to have quorum without "+member.String(), etcdElectionTimeout, func(ctx context.Context) error {
		return session.EtcdHealth(ctx, s.EtcdHosts()).CheckRemove(member.ID)
	})
	if err != nil {
		return err
	}
	return s.CheckLock(ctx)
}
