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
	changeLimit = time.Minute
	// A learner has to start, and then to receive the whole database.
	catchUpLimit = 5 * time.Minute
)

// PeerURL is where the member on the host with that address meets the others, as kubeadm writes it.
func PeerURL(address netip.Addr) string {
	return "https://" + netip.AddrPortFrom(address, peerPort).String()
}

// At returns the member with a peer URL.
func At(members []Member, peerURL string) (member Member, found bool) {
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

// AddLearner makes room for a new member, through the voter on via, unless one has that peer URL
// already. It returns the member, and the --initial-cluster with which that must start.
func AddLearner(ctx context.Context, via host.Host, name, peerURL string) (added Member, initialCluster string, err error) {
	err = change(ctx, via, "etcd to add "+name, changeLimit, func(ctx context.Context, client *clientv3.Client) error {
		list, err := client.MemberList(ctx)
		if err != nil {
			return err
		}
		members := membersOf(list.Members)
		if _, found := At(members, peerURL); !found {
			answer, err := client.MemberAddAsLearner(ctx, []string{peerURL})
			if errors.Is(err, rpctypes.ErrTooManyLearners) {
				learners := slices.DeleteFunc(members, func(m Member) bool { return !m.Learner })
				return await.GiveUp(fmt.Errorf("etcd cannot add %s while %v is still joining: finish or remove that first", name, learners))
			} else if err != nil {
				return err
			}
			members = membersOf(answer.Members)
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

// Promote waits until a learner has caught up, and gives it a vote. One that has a vote keeps it.
func Promote(ctx context.Context, via host.Host, learner Member) error {
	what := fmt.Sprintf("the etcd member %s to start and catch up", learner)
	return change(ctx, via, what, catchUpLimit, func(ctx context.Context, client *clientv3.Client) error {
		// The list decides, because a follower passes on the leader's refusal in other words.
		list, err := client.MemberList(ctx)
		if err != nil {
			return err
		}
		members := membersOf(list.Members)
		switch i := slices.IndexFunc(members, func(m Member) bool { return m.ID == learner.ID }); {
		case i < 0:
			return await.GiveUp(fmt.Errorf("%s is no longer a member of etcd: add it again", learner))
		case !members[i].Learner:
			return nil
		}
		_, err = client.MemberPromote(ctx, learner.ID)
		return err
	})
}

// Remove takes a member out, through the voter on via, which must be another. One that is gone stays so.
func Remove(ctx context.Context, via host.Host, member Member) error {
	return change(ctx, via, fmt.Sprintf("etcd to remove %s", member), changeLimit, func(ctx context.Context, client *clientv3.Client) error {
		_, err := client.MemberRemove(ctx, member.ID)
		if errors.Is(err, rpctypes.ErrMemberNotFound) {
			return nil
		}
		return err
	})
}

// UpdatePeerURL makes peerURL a member's only one, through the voter on via, which may be that member.
// It needs quorum. A member that has that URL already keeps it.
func UpdatePeerURL(ctx context.Context, via host.Host, member Member, peerURL string) error {
	what := fmt.Sprintf("etcd to move %s to %s", member, peerURL)
	return change(ctx, via, what, changeLimit, func(ctx context.Context, client *clientv3.Client) error {
		list, err := client.MemberList(ctx)
		if err != nil {
			return err
		}
		needed, err := needsPeerURL(membersOf(list.Members), member, peerURL)
		if err != nil {
			return await.GiveUp(err)
		}
		if needed {
			_, err = client.MemberUpdate(ctx, member.ID, []string{peerURL})
		}
		return err
	})
}

// needsPeerURL reports whether a member has yet to get peerURL, or says why it cannot.
func needsPeerURL(members []Member, member Member, peerURL string) (bool, error) {
	i := slices.IndexFunc(members, func(m Member) bool { return m.ID == member.ID })
	if i < 0 {
		return false, fmt.Errorf("%s is no longer a member of etcd: add it again", member)
	}
	if other, found := At(members, peerURL); found && other.ID != member.ID {
		return false, fmt.Errorf("etcd cannot move %s to %s, which is the peer URL of %s: move or remove that member first", member, peerURL, other)
	}
	return !slices.Equal(members[i].PeerURLs, []string{peerURL}), nil
}

// StepDown has the member on h hand its leadership to a healthy voter, so that stopping it costs no
// election. It does nothing if the member does not lead, or there is no such voter.
func StepDown(ctx context.Context, h host.Host, health Health) error {
	attempt := 0
	return change(ctx, h, "etcd to choose another leader", changeLimit, func(ctx context.Context, client *clientv3.Client) error {
		view, err := ask(ctx, client)
		if err != nil {
			return err
		}
		heirs := health.without(view.Self).healthyVoters()
		if view.Leader != view.Self || len(heirs) == 0 {
			return nil
		}
		attempt++
		_, err = client.MoveLeader(ctx, heirs[attempt%len(heirs)].ID)
		return err
	})
}

// change repeats try until it succeeds. An attempt that timed out may still have taken effect.
func change(ctx context.Context, h host.Host, what string, limit time.Duration, try func(context.Context, *clientv3.Client) error) error {
	client, err := connect(ctx, h)
	if err != nil {
		return err
	}
	defer client.Close()
	return await.Until(ctx, what, limit, func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		return try(ctx, client)
	})
}
