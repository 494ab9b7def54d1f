package etcd

import (
	"fmt"
	"slices"
	"strings"
)

// Health is the members of a cluster, and which of them work.
type Health struct {
	Members []Member
	// Healthy holds members' IDs.
	Healthy []uint64
	// NoSpace says that the cluster has quorum for reads and deletes only: see View.
	NoSpace bool
}

// HealthOf sums up what members said. A nil view stands for one that did not answer. The leader's
// list of members counts, if the leader is among them.
func HealthOf(views ...*View) Health {
	var h Health
	for _, view := range views {
		if view == nil {
			continue
		}
		if h.Members == nil || view.Self == view.Leader {
			h.Members = view.Members
		}
		h.NoSpace = h.NoSpace || view.NoSpace
		if view.Problem == "" && view.Leader != 0 {
			h.Healthy = append(h.Healthy, view.Self)
		}
	}
	return h
}

// CheckRemove says why the member with that ID cannot be removed now, if so.
func (h Health) CheckRemove(id uint64) error {
	if err := h.CheckQuorum(); err != nil {
		return err
	}
	after := h.without(id)
	if len(after.voters()) == 0 {
		return fmt.Errorf("%s is etcd's only member: add another control plane first", h.voters()[0])
	}
	if !after.hasQuorum() {
		return fmt.Errorf("etcd would lose its quorum without %s: %s\nfirst bring back or remove %s", h.member(id), after.arithmetic(), h.down())
	}
	return nil
}

// CheckAdd says why no member can be added now, if so. As in etcd itself, the others must hold
// quorum even if the new one fails, unless there is only one.
func (h Health) CheckAdd() error {
	if err := h.CheckQuorum(); err != nil {
		return err
	}
	after := Health{Members: append(h.voters(), Member{}), Healthy: h.Healthy}
	if len(h.voters()) > 1 && !after.hasQuorum() {
		return fmt.Errorf("etcd would lose its quorum if a new member failed: %s\nfirst bring back or remove %s", after.arithmetic(), h.down())
	}
	return nil
}

// CheckStop says why the member with that ID cannot be stopped for a while, if so. A cluster of one
// or two never has a member to spare, so there it is enough that all are healthy.
func (h Health) CheckStop(id uint64) error {
	if err := h.CheckQuorum(); err != nil {
		return err
	}
	during := Health{Members: h.Members, Healthy: slices.DeleteFunc(slices.Clone(h.Healthy), func(other uint64) bool { return other == id })}
	if h.down() != "" && !during.hasQuorum() {
		return fmt.Errorf("etcd would lose its quorum while %s restarts: %s\nfirst bring back or replace %s", h.member(id), during.arithmetic(), h.down())
	}
	return nil
}

// CheckQuorum says so if too few members work.
func (h Health) CheckQuorum() error {
	const next = "or restore a backup with yurtadm restore"
	switch {
	case len(h.voters()) == 0:
		return fmt.Errorf("no member of etcd answers\nbring back the control planes, %s", next)
	case !h.hasQuorum():
		return fmt.Errorf("etcd has no quorum: %s\nbring back %s, %s", h.arithmetic(), h.down(), next)
	}
	return nil
}

func (h Health) quorum() int     { return len(h.voters())/2 + 1 }
func (h Health) hasQuorum() bool { return len(h.healthyVoters()) >= h.quorum() }

func (h Health) arithmetic() string {
	return fmt.Sprintf("%d of %d members healthy, and %[2]d/2+1 = %d needed", len(h.healthyVoters()), len(h.voters()), h.quorum())
}

func (h Health) voters() []Member {
	return slices.DeleteFunc(slices.Clone(h.Members), func(m Member) bool { return m.Learner })
}

func (h Health) healthyVoters() []Member {
	return slices.DeleteFunc(h.voters(), func(m Member) bool { return !slices.Contains(h.Healthy, m.ID) })
}

func (h Health) without(id uint64) Health {
	return Health{Members: slices.DeleteFunc(slices.Clone(h.Members), func(m Member) bool { return m.ID == id }), Healthy: h.Healthy}
}

func (h Health) member(id uint64) Member {
	return h.Members[slices.IndexFunc(h.Members, func(m Member) bool { return m.ID == id })]
}

func (h Health) down() string {
	var names []string
	for _, m := range h.voters() {
		if !slices.Contains(h.Healthy, m.ID) {
			names = append(names, m.String())
		}
	}
	return strings.Join(names, ", ")
}
