package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/await"
	"github.com/yurtadm/yurtadm/pkg/internal/etcd"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/image/store"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// etcdViews returns what the member on each control plane says, or nil for one that does not answer.
func etcdViews(ctx context.Context, planes []*machine) []*etcd.View {
	views := make([]*etcd.View, len(planes))
	var wg sync.WaitGroup
	for i, m := range planes {
		if m.err == nil && m.etcdData {
			wg.Go(func() { views[i], _ = etcd.Ask(ctx, m.conn) })
		}
	}
	wg.Wait()
	return views
}

func askEtcd(ctx context.Context, planes []*machine) etcd.Health {
	return etcd.HealthOf(etcdViews(ctx, planes)...)
}

// known returns the control planes that this command has logged in to and that have run etcd.
func (c *Cluster) known() []*machine {
	c.loggingIn.Lock()
	defer c.loggingIn.Unlock()
	return filter(reached(planesOf(c.machines)), func(m *machine) bool { return m.etcdData })
}

// voter returns a control plane whose etcd works and has a vote, and is not the member with that ID.
// It waits out an election, or a link that drops for a moment.
func (c *Cluster) voter(ctx context.Context, other uint64) (found *machine, err error) {
	err = await.Until(ctx, "an etcd member that can take the change", 30*time.Second, func(ctx context.Context) error {
		planes := c.known()
		views := etcdViews(ctx, planes)
		for i, view := range views {
			if view != nil && view.Problem == "" && view.Self != other &&
				slices.ContainsFunc(view.Members, func(m etcd.Member) bool { return m.ID == view.Self && !m.Learner }) {
				found = planes[i]
				return nil
			}
		}
		return cmp.Or(etcd.HealthOf(views...).CheckQuorum(), errors.New("no other member is healthy and has a vote"))
	})
	return found, err
}

// addLearner lets a new member copy the data before it has a vote, so that one which never starts
// cannot cost the quorum.
func (r *run) addLearner(planes []*machine) *step {
	return &step{
		Name: "join etcd as a learner", On: planes,
		Done: neverDone, // Its first boot needs the answer.
		Do: func(ctx context.Context, m *machine) error {
			via, err := r.voter(ctx, 0)
			if err != nil {
				return err
			}
			// Data from an earlier membership would keep the new member from starting.
			if _, listed := etcd.At(askEtcd(ctx, []*machine{via}).Members, etcd.PeerURL(m.ip)); !listed {
				if err := r.clearControlPlane(ctx, m); err != nil {
					return err
				}
			}
			_, peers, err := etcd.AddLearner(ctx, via.conn, m.name(), etcd.PeerURL(m.ip))
			m.etcdStart = etcdStart{peers: peers, joins: true}
			return err
		},
	}
}

func (r *run) promote(planes []*machine) *step {
	learner := func(ctx context.Context, m *machine) (*machine, etcd.Member, error) {
		via, err := r.voter(ctx, 0)
		if err != nil {
			return nil, etcd.Member{}, err
		}
		member, listed := etcd.At(askEtcd(ctx, []*machine{via}).Members, etcd.PeerURL(m.ip))
		if !listed {
			return nil, member, fmt.Errorf("etcd has no member at %s", etcd.PeerURL(m.ip))
		}
		return via, member, nil
	}
	return &step{
		Name: "get a vote in etcd", On: planes,
		Done: func(ctx context.Context, m *machine) (bool, error) {
			_, member, err := learner(ctx, m)
			return !member.Learner, err
		},
		Do: func(ctx context.Context, m *machine) error {
			via, member, err := learner(ctx, m)
			if err == nil {
				err = etcd.Promote(ctx, via.conn, member)
			}
			return withPodLog(ctx, m, etcdPod, err)
		},
	}
}

// awaitStore waits until a new control plane has copied the image store, whose index comes last.
func (r *run) awaitStore(planes []*machine) *step {
	copied := func(ctx context.Context, m *machine) error {
		return m.conn.Run(ctx, host.Script(`[ -e "$1" ] || { echo "it is still copying" >&2; exit 1; }`, store.IndexPath(nodeconfig.StoreDir)))
	}
	return awaitStep("copy the image store", planes, "yurt-node", func(*machine) string { return "the image store" }, copied)
}

// stopServing moves clients and etcd's leadership off a control plane whose etcd is about to stop.
func (c *Cluster) stopServing(ctx context.Context, m *machine) error {
	if m.err != nil || !m.etcdData {
		return nil
	}
	if err := stopPods(ctx, m, apiServerPod); err != nil {
		return fmt.Errorf("%s: %w", m.Address, err)
	}
	// If that fails, an election does the same a second later.
	_ = etcd.StepDown(ctx, m.conn, askEtcd(ctx, c.known()))
	return nil
}
