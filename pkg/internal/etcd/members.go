package etcd

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/yurtadm/yurtadm/pkg/internal/await"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
)

const (
	peerPort = 2380
	// etcd refuses a change until the members have been connected for five seconds.
	changeTimeout = time.Minute
	// A learner has to start, and then to receive the whole database.
	catchUpTimeout = 5 * time.Minute
)

// PeerURL returns the peer URL that kubeadm configures for the member at an address.
func PeerURL(address netip.Addr) string {
	return "https://" + netip.AddrPortFrom(address, peerPort).String()
}

// FindMember returns the member with a peer URL.
func FindMember(members []Member, peerURL string) (member Member, found bool) {
	for _, m := range members {
		if slices.Contains(m.PeerURLs, peerURL) {
			return m, true
		}
	}
	return Member{}, false
}

// InitialCluster is the value of --initial-cluster for these members.
func InitialCluster(members []Member) string {
	var entries []string
	for _, m := range members {
		name := m.Name
		if name == "" {
			name = fmt.Sprintf("%x", m.ID)
		}
		for _, url := range m.PeerURLs {
			entries = append(entries, name+"="+url)
		}
	}
	return strings.Join(entries, ",")
}

// AddLearner adds a learner through the voting member on via, unless a member already has that peer URL. It
// returns the member, and the --initial-cluster value that it must start with.
func AddLearner(ctx context.Context, via host.Host, name, peerURL string) (added Member, initialCluster string, err error) {
	err = retryChange(ctx, via, "etcd to add "+name, changeTimeout, func(ctx context.Context, client *clientv3.Client) error {
		list, err := client.MemberList(ctx)
		if err != nil {
			return err
		}
		members := membersOf(list.Members)
		if _, found := FindMember(members, peerURL); !found {
			response, err := client.MemberAddAsLearner(ctx, []string{peerURL})
			if errors.Is(err, rpctypes.ErrTooManyLearners) {
				learners := slices.DeleteFunc(members, func(m Member) bool { return !m.Learner })
				return await.Permanent(fmt.Errorf("etcd cannot add %s while %v is still joining: finish that join or remove that learner first", name, learners))
			} else if err != nil {
				return err
			}
			members = membersOf(response.Members)
		}
		for i := range members {
			if slices.Contains(members[i].PeerURLs, peerURL) {
				members[i].Name = name
				added = members[i]
			}
		}
		initialCluster = InitialCluster(members)
		return nil
	})
	return added, initialCluster, err
}

// Promote waits until a learner has caught up, and promotes it to a voting member. It is idempotent.
func Promote(ctx context.Context, via host.Host, learner Member) error {
	what := fmt.Sprintf("the etcd member %s to start and catch up", learner)
	return retryChange(ctx, via, what, catchUpTimeout, func(ctx context.Context, client *clientv3.Client) error {
		// Check the member list instead of the error, because a follower changes the text of the leader's error.
		list, err := client.MemberList(ctx)
		if err != nil {
			return err
		}
		members := membersOf(list.Members)
		switch i := slices.IndexFunc(members, func(m Member) bool { return m.ID == learner.ID }); {
		case i < 0:
			return await.Permanent(fmt.Errorf("%s is no longer a member of etcd: add it again", learner))
		case !members[i].Learner:
			return nil
		}
		_, err = client.MemberPromote(ctx, learner.ID)
		return err
	})
}

// Remove removes a member through the voting member on via, which must be a different one. It is idempotent.
func Remove(ctx context.Context, via host.Host, member Member) error {
	return retryChange(ctx, via, fmt.Sprintf("etcd to remove %s", member), changeTimeout, func(ctx context.Context, client *clientv3.Client) error {
		_, err := client.MemberRemove(ctx, member.ID)
		if errors.Is(err, rpctypes.ErrMemberNotFound) {
			return nil
		}
		return err
	})
}

// UpdatePeerURL sets a member's only peer URL through the voting member on via, which may be the same member.
// It needs quorum, and is idempotent.
func UpdatePeerURL(ctx context.Context, via host.Host, member Member, peerURL string) error {
	what := fmt.Sprintf("etcd to change the peer URL of %s to %s", member, peerURL)
	return retryChange(ctx, via, what, changeTimeout, func(ctx context.Context, client *clientv3.Client) error {
		list, err := client.MemberList(ctx)
		if err != nil {
			return err
		}
		needed, err := needsPeerURL(membersOf(list.Members), member, peerURL)
		if err != nil {
			return await.Permanent(err)
		}
		if needed {
			_, err = client.MemberUpdate(ctx, member.ID, []string{peerURL})
		}
		return err
	})
}

// needsPeerURL reports whether a member needs an update to peerURL, or returns why that is impossible.
func needsPeerURL(members []Member, member Member, peerURL string) (bool, error) {
	i := slices.IndexFunc(members, func(m Member) bool { return m.ID == member.ID })
	if i < 0 {
		return false, fmt.Errorf("%s is no longer a member of etcd: add it again", member)
	}
	if other, found := FindMember(members, peerURL); found && other.ID != member.ID {
		return false, fmt.Errorf("etcd cannot change the peer URL of %s to %s, which is the peer URL of %s: update or remove that member first", member, peerURL, other)
	}
	return !slices.Equal(members[i].PeerURLs, []string{peerURL}), nil
}

// TransferLeadership moves leadership from the member on h to a healthy voting member, so that stopping it
// causes no election. It does nothing if the member is not the leader, or there is no candidate.
func TransferLeadership(ctx context.Context, h host.Host, health Health) error {
	attempt := 0
	return retryChange(ctx, h, "etcd to transfer leadership", changeTimeout, func(ctx context.Context, client *clientv3.Client) error {
		memberStatus, err := getStatus(ctx, client)
		if err != nil {
			return err
		}
		candidates := health.without(memberStatus.MemberID).healthyVoters()
		if memberStatus.LeaderID != memberStatus.MemberID || len(candidates) == 0 {
			return nil
		}
		attempt++
		_, err = client.MoveLeader(ctx, candidates[attempt%len(candidates)].ID)
		return err
	})
}

// retryChange calls try until it succeeds. An attempt that timed out may still have taken effect.
func retryChange(ctx context.Context, h host.Host, what string, maxWait time.Duration, try func(context.Context, *clientv3.Client) error) error {
	client, err := connect(ctx, h)
	if err != nil {
		return err
	}
	defer client.Close()
	return await.Until(ctx, what, maxWait, func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		return try(ctx, client)
	})
}
