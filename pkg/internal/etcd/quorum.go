package etcd

import (
	"fmt"
	"slices"
	"strings"
)

// Health is the members of a cluster, and which of them are healthy.
type Health struct {
	Members []Member
	// HealthyIDs holds members' IDs.
	HealthyIDs []uint64
	// NoSpace is true if the cluster accepts only reads and deletes, because a member has reached its quota.
	NoSpace bool
}

// HealthOf combines the members' statuses. A nil status is an unreachable member. It uses the leader's member
// list, if the leader is among them.
func HealthOf(statuses ...*MemberStatus) Health {
	var h Health
	for _, memberStatus := range statuses {
		if memberStatus == nil {
			continue
		}
		if h.Members == nil || memberStatus.MemberID == memberStatus.LeaderID {
			h.Members = memberStatus.Members
		}
		h.NoSpace = h.NoSpace || memberStatus.NoSpace
		if memberStatus.Problem == "" && memberStatus.LeaderID != 0 {
			h.HealthyIDs = append(h.HealthyIDs, memberStatus.MemberID)
		}
	}
	return h
}

// CheckRemove returns an error if the member with that ID cannot be removed safely now.
func (h Health) CheckRemove(id uint64) error {
	if err := h.CheckQuorum(); err != nil {
		return err
	}
	after := h.without(id)
	if len(after.voters()) == 0 {
		return fmt.Errorf("%s is etcd's only member: add another control plane first", h.voters()[0])
	}
	if !after.hasQuorum() {
		return fmt.Errorf("etcd would lose quorum without %s: %s\nfirst recover or remove %s", h.member(id), after.describeQuorum(), h.unhealthyNames())
	}
	return nil
}

// CheckAdd returns an error if no member can be added safely now. As in etcd itself, the existing members must
// keep quorum even if the new one fails, unless there is only one.
func (h Health) CheckAdd() error {
	if err := h.CheckQuorum(); err != nil {
		return err
	}
	after := Health{Members: append(h.voters(), Member{}), HealthyIDs: h.HealthyIDs}
	if len(h.voters()) > 1 && !after.hasQuorum() {
		return fmt.Errorf("etcd would lose quorum if a new member failed: %s\nfirst recover or remove %s", after.describeQuorum(), h.unhealthyNames())
	}
	return nil
}

// CheckStop returns an error if the member with that ID cannot be stopped temporarily. A cluster of one or two
// members always loses quorum then, so there it is enough that all are healthy.
func (h Health) CheckStop(id uint64) error {
	if err := h.CheckQuorum(); err != nil {
		return err
	}
	during := Health{Members: h.Members, HealthyIDs: slices.DeleteFunc(slices.Clone(h.HealthyIDs), func(other uint64) bool { return other == id })}
	if h.unhealthyNames() != "" && !during.hasQuorum() {
		return fmt.Errorf("etcd would lose quorum while %s restarts: %s\nfirst recover or replace %s", h.member(id), during.describeQuorum(), h.unhealthyNames())
	}
	return nil
}

// CheckQuorum returns an error if too few members are healthy.
func (h Health) CheckQuorum() error {
	const next = "or restore a backup with yurtadm restore"
	switch {
	case len(h.voters()) == 0:
		return fmt.Errorf("no etcd member is reachable\nrecover the control planes, %s", next)
	case !h.hasQuorum():
		return fmt.Errorf("etcd has no quorum: %s\nrecover %s, %s", h.describeQuorum(), h.unhealthyNames(), next)
	}
	return nil
}

func (h Health) quorum() int     { return len(h.voters())/2 + 1 }
func (h Health) hasQuorum() bool { return len(h.healthyVoters()) >= h.quorum() }

func (h Health) describeQuorum() string {
	return fmt.Sprintf("%d of %d members healthy, and %[2]d/2+1 = %d needed", len(h.healthyVoters()), len(h.voters()), h.quorum())
}

func (h Health) voters() []Member {
	return slices.DeleteFunc(slices.Clone(h.Members), func(m Member) bool { return m.Learner })
}

func (h Health) healthyVoters() []Member {
	return slices.DeleteFunc(h.voters(), func(m Member) bool { return !slices.Contains(h.HealthyIDs, m.ID) })
}

func (h Health) without(id uint64) Health {
	return Health{Members: slices.DeleteFunc(slices.Clone(h.Members), func(m Member) bool { return m.ID == id }), HealthyIDs: h.HealthyIDs}
}

func (h Health) member(id uint64) Member {
	return h.Members[slices.IndexFunc(h.Members, func(m Member) bool { return m.ID == id })]
}

func (h Health) unhealthyNames() string {
	var names []string
	for _, m := range h.voters() {
		if !slices.Contains(h.HealthyIDs, m.ID) {
			names = append(names, m.String())
		}
	}
	return strings.Join(names, ", ")
}
