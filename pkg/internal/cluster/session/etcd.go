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

// EtcdMemberStatuses returns the status that each control plane's etcd member reports, or nil for an unreachable member.
func EtcdMemberStatuses(ctx context.Context, controlPlanes []*Host) []*etcd.MemberStatus {
	statuses := make([]*etcd.MemberStatus, len(controlPlanes))
	var wg sync.WaitGroup
	for i, h := range controlPlanes {
		if h.Observed.Err == nil && h.Observed.HasEtcdData {
			wg.Go(func() { statuses[i], _ = etcd.GetStatus(ctx, h.Conn) })
		}
	}
	wg.Wait()
	return statuses
}

// EtcdHealth combines the status of the control planes' etcd members.
func EtcdHealth(ctx context.Context, controlPlanes []*Host) etcd.Health {
	return etcd.HealthOf(EtcdMemberStatuses(ctx, controlPlanes)...)
}

// EtcdHosts returns the control planes that this command has logged in to and that have run etcd.
func (s *Session) EtcdHosts() []*Host {
	return lists.Filter(s.FilterInstalledControlPlanes(s.attemptedHosts()), func(h *Host) bool { return h.Observed.HasEtcdData })
}

// ExcludeNoMember is passed in place of a member's ID, to let FindEtcdVoter choose any voting member.
const ExcludeNoMember = 0

// FindEtcdVoter returns a control plane with a healthy voting etcd member, other than the member with excludedID.
// It retries during a leader election or a short connection loss.
func (s *Session) FindEtcdVoter(ctx context.Context, excludedID uint64) (found *Host, err error) {
	err = await.Until(ctx, "a healthy voting etcd member", 30*time.Second, func(ctx context.Context) error {
		controlPlanes := s.EtcdHosts()
		statuses := EtcdMemberStatuses(ctx, controlPlanes)
		for i, status := range statuses {
			if status != nil && status.Problem == "" && status.MemberID != excludedID &&
				slices.ContainsFunc(status.Members, func(m etcd.Member) bool { return m.ID == status.MemberID && !m.Learner }) {
				found = controlPlanes[i]
				return nil
			}
		}
		return cmp.Or(etcd.HealthOf(statuses...).CheckQuorum(), errors.New("no other voting member is healthy"))
	})
	return found, err
}
