package plan

import (
	"cmp"
	"fmt"
	"math"
	"net/netip"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/failure"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/etcd"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

// ControlPlaneChanges lists the changes to the control planes. etcd keeps quorum if they are made one at a time,
// in the order of the fields.
type ControlPlaneChanges struct {
	// Dead are control planes whose etcd members will never work again. Each one raises the risk of losing quorum.
	Dead []Removal
	// Learners are etcd learners from interrupted joins that will not be resumed.
	Learners       []etcd.Member
	AddressChanges []AddressChange
	// Kept is sorted with unhealthy etcd members first: the others may be unable to restart until those are repaired.
	Kept    []KeptControlPlane
	Joining []string
	Removed []Removal
}

// AddressChange updates a control plane's etcd member and certificates to the host's new IP address.
type AddressChange struct {
	Address    string
	EtcdMember etcd.Member
	From, To   netip.Addr
}

// KeptControlPlane is a control plane that keeps its etcd member.
type KeptControlPlane struct {
	Address string
	// UnsafeEtcdRestartErr is set if its etcd cannot be restarted safely.
	UnsafeEtcdRestartErr error
}

// FreedNodeNames returns the names of the nodes that are removed before any host joins: dead control planes, and
// displaced nodes, whose address now belongs to another node.
func (m *HostChanges) FreedNodeNames() []string {
	return lists.Map(slices.Concat(m.ControlPlanes.Dead, m.Displaced), func(r Removal) string { return r.HostEntry.Node })
}

// etcdSimulation is the state of etcd after the changes that are planned so far.
type etcdSimulation struct{ health etcd.Health }

func newEtcdSimulation(now etcd.Health) *etcdSimulation {
	return &etcdSimulation{etcd.Health{Members: slices.Clone(now.Members), HealthyIDs: slices.Clone(now.HealthyIDs)}}
}

// member finds a node's etcd member by name, or by peer URL if the member has never started and so has no name.
func (sim *etcdSimulation) member(recorded state.HostEntry) etcd.Member {
	if named := lists.Find(sim.health.Members, func(m *etcd.Member) bool { return m.Name == recorded.Node }); named != nil {
		return *named
	}
	if unnamed, ok := etcd.FindMember(sim.health.Members, etcd.PeerURL(recorded.IP)); ok && unnamed.Name == "" {
		return unnamed
	}
	return etcd.Member{}
}

func (sim *etcdSimulation) healthy(id uint64) bool { return slices.Contains(sim.health.HealthyIDs, id) }

func (sim *etcdSimulation) drop(id uint64) {
	sim.health.Members = lists.Filter(sim.health.Members, func(m etcd.Member) bool { return m.ID != id })
	sim.health.HealthyIDs = lists.Filter(sim.health.HealthyIDs, func(other uint64) bool { return other != id })
}

// addVoter adds a healthy voting member at the host's IP address, replacing the member with that ID.
func (sim *etcdSimulation) addVoter(id uint64, h *state.Host) error {
	sim.drop(id)
	if other, taken := etcd.FindMember(sim.health.Members, etcd.PeerURL(h.Observed.IP)); taken {
		return fmt.Errorf("its IP address %s is used by etcd member %s\nfirst list that control plane at its new address, or remove it", h.Observed.IP, other)
	}
	sim.health.Members = append(sim.health.Members, etcd.Member{ID: id, Name: h.Name(), PeerURLs: []string{etcd.PeerURL(h.Observed.IP)}})
	sim.health.HealthyIDs = append(sim.health.HealthyIDs, id)
	return nil
}

// remove simulates a removal, and returns it with its etcd member set, if it has one. It fails if the removal is
// not safe for etcd.
func (sim *etcdSimulation) remove(r Removal) (Removal, error) {
	if r.EtcdMember = sim.member(r.HostEntry); r.EtcdMember.ID == 0 {
		return r, nil
	}
	if err := sim.health.CheckRemove(r.EtcdMember.ID); err != nil {
		return r, UnsafeEtcdChangeError("remove "+r.HostEntry.Node, err)
	}
	sim.drop(r.EtcdMember.ID)
	return r, nil
}

// UnsafeEtcdChangeError returns the error for a change that is not safe for etcd.
func UnsafeEtcdChangeError(change string, cause error) error {
	return fmt.Errorf("cannot %s: %w\nNothing was changed.", change, cause) //nolint:revive,staticcheck // It ends with a sentence.
}

func (p *planner) planControlPlanes(Request) error {
	if err := p.Observed.Etcd.CheckQuorum(); err != nil {
		return UnsafeEtcdChangeError("change the cluster", err)
	}
	sim := newEtcdSimulation(p.Observed.Etcd)
	// Skip the hosts that will fail preflight.
	controlPlanes := lists.Filter(p.controlPlanes, func(h *state.Host) bool {
		return h.Observed.Err == nil && !h.Observed.BelongsToOtherCluster(p.Observed.CACertHash)
	})
	var voters, joining []*state.Host
	for _, h := range controlPlanes {
		if member := p.etcdMember(sim, h); member.ID != 0 && !member.Learner && h.Observed.HasEtcdData {
			voters = append(voters, h)
		} else {
			joining = append(joining, h)
		}
	}
	if len(voters) == 0 {
		return failure.Refuse("no existing control plane would remain", "add the new ones first, and remove the old ones with another apply")
	}
	if err := p.planDeadMemberRemoval(sim, joining); err != nil {
		return err
	}
	if err := p.planVoters(sim, voters); err != nil {
		return err
	}
	if err := p.planJoins(sim, joining); err != nil {
		return err
	}
	for _, removal := range p.removedControlPlanes {
		removal, err := sim.remove(removal)
		if err != nil {
			return err
		}
		p.result.ControlPlanes.Removed = append(p.result.ControlPlanes.Removed, removal)
	}
	return nil
}

// etcdMember returns the etcd member of the node that is recorded for a host's address, or zero.
func (p *planner) etcdMember(sim *etcdSimulation, h *state.Host) etcd.Member {
	if recorded := p.result.Current.HostEntry(h.Address); recorded != nil {
		return sim.member(*recorded)
	}
	return etcd.Member{}
}

func (p *planner) planDeadMemberRemoval(sim *etcdSimulation, joining []*state.Host) error {
	// A healthy member is removed after its replacement has joined, unless its address is needed.
	removeAfterJoins := func(r Removal) bool {
		return sim.healthy(sim.member(r.HostEntry).ID) && !slices.Contains(p.displaced, r.HostEntry)
	}
	dead := lists.Filter(p.removedControlPlanes, func(r Removal) bool { return !removeAfterJoins(r) })
	p.removedControlPlanes = lists.Filter(p.removedControlPlanes, removeAfterJoins)

	resumed := sets.New[uint64]()
	for _, h := range joining {
		recorded, member := p.result.Current.HostEntry(h.Address), p.etcdMember(sim, h)
		isResumableLearner := member.Learner && (h.Observed.HasEtcdData || member.Name == "") && slices.Contains(member.PeerURLs, etcd.PeerURL(h.Observed.IP))
		switch {
		case recorded == nil: // A new host has no etcd member to remove.
		case h.Observed.Managed && (member.ID == 0 || isResumableLearner): // Resume an earlier join.
			resumed.Insert(member.ID)
		default:
			dead = append(dead, Removal{HostEntry: *recorded, ControlPlane: true, Reinstalled: true})
			// The host may have a new name or IP address.
			p.result.Desired.HostEntries = lists.Filter(p.result.Desired.HostEntries, func(m state.HostEntry) bool { return m.Address != h.Address })
		}
	}
	changes := &p.result.ControlPlanes
	for _, removal := range dead {
		removal, err := sim.remove(removal)
		if err != nil {
			return err
		}
		changes.Dead = append(changes.Dead, removal)
	}
	for _, member := range slices.Clone(sim.health.Members) {
		expected := resumed.Has(member.ID) || slices.ContainsFunc(p.result.Desired.HostEntries, func(m state.HostEntry) bool { return sim.member(m).ID == member.ID })
		if member.Learner && !expected {
			sim.drop(member.ID)
			changes.Learners = append(changes.Learners, member)
		}
	}
	return nil
}

func (p *planner) planVoters(sim *etcdSimulation, voters []*state.Host) error {
	changes := &p.result.ControlPlanes
	var down, up []*state.Host
	for _, h := range voters {
		member, oldIP := p.etcdMember(sim, h), p.result.Current.HostEntry(h.Address).IP
		switch {
		case h.Observed.IP.IsValid() && (oldIP != h.Observed.IP || !slices.Contains(member.PeerURLs, etcd.PeerURL(h.Observed.IP))):
			if err := sim.addVoter(member.ID, h); err != nil {
				return UnsafeEtcdChangeError("move "+h.Name(), err)
			}
			changes.AddressChanges = append(changes.AddressChanges, AddressChange{h.Address, member, oldIP, h.Observed.IP})
		case sim.healthy(member.ID):
			up = append(up, h)
		default:
			down = append(down, h)
		}
	}
	// The repair of an unhealthy member may fail. So only the restarts of the other members are planned as if it had
	// succeeded, and each restart checks etcd again before it runs.
	repaired := newEtcdSimulation(sim.health)
	for _, h := range down {
		repaired.health.HealthyIDs = append(repaired.health.HealthyIDs, p.etcdMember(sim, h).ID)
		changes.Kept = append(changes.Kept, KeptControlPlane{Address: h.Address})
	}
	for _, h := range up {
		changes.Kept = append(changes.Kept, KeptControlPlane{h.Address, repaired.health.CheckStop(p.etcdMember(sim, h).ID)})
	}
	return nil
}

func (p *planner) planJoins(sim *etcdSimulation, joining []*state.Host) error {
	for i, h := range joining {
		learner := p.etcdMember(sim, h)
		var err error
		if learner.ID == 0 {
			err = sim.health.CheckAdd()
		}
		if err == nil {
			// etcd has not assigned an ID to a new member yet, so the simulation makes one up.
			err = sim.addVoter(cmp.Or(learner.ID, math.MaxUint64-uint64(i)), h)
		}
		if err != nil {
			return UnsafeEtcdChangeError("add "+h.Address, err)
		}
		p.result.ControlPlanes.Joining = append(p.result.ControlPlanes.Joining, h.Address)
	}
	return nil
}
