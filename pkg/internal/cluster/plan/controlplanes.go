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

// ControlPlanes are the changes to the control planes. Made one at a time and in the order of the
// fields, none costs etcd its quorum.
type ControlPlanes struct {
	// Dead are members that will never work again, each of which makes quorum harder to keep.
	Dead []Removal
	// Learners were left behind by joins that nothing will finish.
	Learners []etcd.Member
	Moving   []Move
	// Staying has those whose etcd is down first, as mending them may be what lets the others restart.
	Staying []Staying
	Joining []string
	Leaving []Removal
}

// Move gives a control plane's etcd member and certificates the IP address that its host has now.
type Move struct {
	Address  string
	Etcd     etcd.Member
	From, To netip.Addr
}

// Staying is a control plane that keeps its etcd member.
type Staying struct {
	Address string
	// NoRestart says why its etcd cannot be stopped for a while, if so.
	NoRestart error
}

// FreedNames returns the names of the nodes that are removed before any host joins.
func (m *Membership) FreedNames() []string {
	return lists.Map(slices.Concat(m.ControlPlanes.Dead, m.Displaced), func(r Removal) string { return r.Member.Node })
}

// forecast is etcd as it will be after the changes that are planned so far.
type forecast struct{ health etcd.Health }

func newForecast(now etcd.Health) *forecast {
	return &forecast{etcd.Health{Members: slices.Clone(now.Members), Healthy: slices.Clone(now.Healthy)}}
}

// member finds a node's member by name. One that has never started has only its URL.
func (f *forecast) member(known state.Member) etcd.Member {
	if named := lists.Find(f.health.Members, func(m *etcd.Member) bool { return m.Name == known.Node }); named != nil {
		return *named
	}
	if unnamed, is := etcd.At(f.health.Members, etcd.PeerURL(known.IP)); is && unnamed.Name == "" {
		return unnamed
	}
	return etcd.Member{}
}

func (f *forecast) healthy(id uint64) bool { return slices.Contains(f.health.Healthy, id) }

func (f *forecast) drop(id uint64) {
	f.health.Members = lists.Filter(f.health.Members, func(m etcd.Member) bool { return m.ID != id })
	f.health.Healthy = lists.Filter(f.health.Healthy, func(other uint64) bool { return other != id })
}

// start has a voter work at an IP address.
func (f *forecast) start(id uint64, h *state.Host) error {
	f.drop(id)
	if holder, taken := etcd.At(f.health.Members, etcd.PeerURL(h.Has.IP)); taken {
		return fmt.Errorf("etcd has its IP address %s for the member %s\nfirst list that control plane at its new address, or remove it", h.Has.IP, holder)
	}
	f.health.Members = append(f.health.Members, etcd.Member{ID: id, Name: h.Name(), PeerURLs: []string{etcd.PeerURL(h.Has.IP)}})
	f.health.Healthy = append(f.health.Healthy, id)
	return nil
}

// remove gives a removal its etcd member, if it has one and etcd can do without it.
func (f *forecast) remove(r Removal) (Removal, error) {
	if r.Etcd = f.member(r.Member); r.Etcd.ID == 0 {
		return r, nil
	}
	if err := f.health.CheckRemove(r.Etcd.ID); err != nil {
		return r, RefuseEtcdChange("remove "+r.Member.Node, err)
	}
	f.drop(r.Etcd.ID)
	return r, nil
}

// RefuseEtcdChange is the error for a change that etcd could not bear.
func RefuseEtcdChange(change string, cause error) error {
	return fmt.Errorf("cannot %s: %w\nNothing was changed.", change, cause) //nolint:revive,staticcheck // It ends with a sentence.
}

func (p *planner) planControlPlanes(Request) error {
	if err := p.Observed.Etcd.CheckQuorum(); err != nil {
		return RefuseEtcdChange("change the cluster", err)
	}
	f := newForecast(p.Observed.Etcd)
	// A host that preflight is going to refuse is left out.
	planes := lists.Filter(p.planes, func(h *state.Host) bool { return h.Has.Err == nil && !h.Has.Foreign(p.Observed.CACertHash) })
	var voters, joining []*state.Host
	for _, h := range planes {
		if member := p.etcdMember(f, h); member.ID != 0 && !member.Learner && h.Has.EtcdData {
			voters = append(voters, h)
		} else {
			joining = append(joining, h)
		}
	}
	if len(voters) == 0 {
		return failure.Refuse("no control plane would stay", "add the new ones first, and remove the old ones with another apply")
	}
	if err := p.planDeadMemberRemoval(f, joining); err != nil {
		return err
	}
	if err := p.planVoters(f, voters); err != nil {
		return err
	}
	if err := p.planJoins(f, joining); err != nil {
		return err
	}
	for _, removal := range p.leavingPlanes {
		removal, err := f.remove(removal)
		if err != nil {
			return err
		}
		p.result.ControlPlanes.Leaving = append(p.result.ControlPlanes.Leaving, removal)
	}
	return nil
}

// etcdMember returns the member that is recorded for a host's address, or zero.
func (p *planner) etcdMember(f *forecast, h *state.Host) etcd.Member {
	if known := p.result.Current.Member(h.Address); known != nil {
		return f.member(*known)
	}
	return etcd.Member{}
}

func (p *planner) planDeadMemberRemoval(f *forecast, joining []*state.Host) error {
	// One that is healthy leaves after its successor has come, unless its address is needed.
	leavesLate := func(r Removal) bool {
		return f.healthy(f.member(r.Member).ID) && !slices.Contains(p.displaced, r.Member)
	}
	dead := lists.Filter(p.leavingPlanes, func(r Removal) bool { return !leavesLate(r) })
	p.leavingPlanes = lists.Filter(p.leavingPlanes, leavesLate)

	resumed := sets.New[uint64]()
	for _, h := range joining {
		known, member := p.result.Current.Member(h.Address), p.etcdMember(f, h)
		learns := member.Learner && (h.Has.EtcdData || member.Name == "") && slices.Contains(member.PeerURLs, etcd.PeerURL(h.Has.IP))
		switch {
		case known == nil:
		case h.Has.Managed && (member.ID == 0 || learns): // An earlier join goes on.
			resumed.Insert(member.ID)
		default:
			dead = append(dead, Removal{Member: *known, ControlPlane: true, Reinstalled: true})
			// It need not have its old name or IP address.
			p.result.Desired.Members = lists.Filter(p.result.Desired.Members, func(m state.Member) bool { return m.Address != h.Address })
		}
	}
	planes := &p.result.ControlPlanes
	for _, removal := range dead {
		removal, err := f.remove(removal)
		if err != nil {
			return err
		}
		planes.Dead = append(planes.Dead, removal)
	}
	for _, member := range slices.Clone(f.health.Members) {
		expected := resumed.Has(member.ID) || slices.ContainsFunc(p.result.Desired.Members, func(m state.Member) bool { return f.member(m).ID == member.ID })
		if member.Learner && !expected {
			f.drop(member.ID)
			planes.Learners = append(planes.Learners, member)
		}
	}
	return nil
}

func (p *planner) planVoters(f *forecast, voters []*state.Host) error {
	planes := &p.result.ControlPlanes
	var down, up []*state.Host
	for _, h := range voters {
		member, recorded := p.etcdMember(f, h), p.result.Current.Member(h.Address).IP
		switch {
		case h.Has.IP.IsValid() && (recorded != h.Has.IP || !slices.Contains(member.PeerURLs, etcd.PeerURL(h.Has.IP))):
			if err := f.start(member.ID, h); err != nil {
				return RefuseEtcdChange("move "+h.Name(), err)
			}
			planes.Moving = append(planes.Moving, Move{h.Address, member, recorded, h.Has.IP})
		case f.healthy(member.ID):
			up = append(up, h)
		default:
			down = append(down, h)
		}
	}
	// Their mending may fail, so only the restarts count on it: each of those checks again.
	mended := newForecast(f.health)
	for _, h := range down {
		mended.health.Healthy = append(mended.health.Healthy, p.etcdMember(f, h).ID)
		planes.Staying = append(planes.Staying, Staying{Address: h.Address})
	}
	for _, h := range up {
		planes.Staying = append(planes.Staying, Staying{h.Address, mended.health.CheckStop(p.etcdMember(f, h).ID)})
	}
	return nil
}

func (p *planner) planJoins(f *forecast, joining []*state.Host) error {
	for i, h := range joining {
		learner := p.etcdMember(f, h)
		var err error
		if learner.ID == 0 {
			err = f.health.CheckAdd()
		}
		if err == nil {
			err = f.start(cmp.Or(learner.ID, math.MaxUint64-uint64(i)), h)
		}
		if err != nil {
			return RefuseEtcdChange("add "+h.Address, err)
		}
		p.result.ControlPlanes.Joining = append(p.result.ControlPlanes.Joining, h.Address)
	}
	return nil
}
