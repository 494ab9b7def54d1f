package session

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/await"
	"github.com/yurtadm/yurtadm/pkg/internal/etcd"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

// EtcdViews returns what the member on each control plane says, or nil for one that does not answer.
func EtcdViews(ctx context.Context, planes []*Host) []*etcd.View {
	views := make([]*etcd.View, len(planes))
	var wg sync.WaitGroup
	for i, h := range planes {
		if h.Has.Err == nil && h.Has.EtcdData {
			wg.Go(func() { views[i], _ = etcd.Ask(ctx, h.Conn) })
		}
	}
	wg.Wait()
	return views
}

// AskEtcd sums up what the members on some control planes say.
func AskEtcd(ctx context.Context, planes []*Host) etcd.Health {
	return etcd.HealthOf(EtcdViews(ctx, planes)...)
}

// EtcdHosts returns the control planes that this command has logged in to and that have run etcd.
func (s *Session) EtcdHosts() []*Host {
	return lists.Filter(s.Installed(s.loggedIn()), func(h *Host) bool { return h.Has.EtcdData })
}

// Voter returns a control plane whose etcd works and has a vote, and is not the member with that ID.
// It waits out an election, or a link that drops for a moment.
func (s *Session) Voter(ctx context.Context, other uint64) (found *Host, err error) {
	err = await.Until(ctx, "an etcd member that can take the change", 30*time.Second, func(ctx context.Context) error {
		planes := s.EtcdHosts()
		views := EtcdViews(ctx, planes)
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
