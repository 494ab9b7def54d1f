// Package state has the plain values that the other packages pass around: the cluster's record, the
// desired state, and what was observed of hosts and of the cluster. It does no I/O.
package state

import (
	"cmp"
	"net/netip"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/etcd"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

// Record is what a cluster remembers of itself: the spec, and what its names stood for. It is kept in
// a Secret, since a Clusterfile's variables often hold applications' passwords.
type Record struct {
	Spec *clusterfile.Cluster `json:"-"`

	// Generation counts the record's changes.
	Generation int64 `json:"generation,omitempty"`
	// CACertHash identifies the cluster. It is empty in a record of the format v1alpha1.
	CACertHash string   `json:"caCertHash,omitempty"`
	Image      ImageRef `json:"image"`
	// Upgrading is the image that some control planes may already run.
	Upgrading *ImageRef `json:"upgrading,omitempty"`
	// Applying is when an apply began that has yet to succeed.
	Applying *metav1.Time `json:"applying,omitempty"`
	// ImageKey is the PEM public key that must have signed every cluster image.
	ImageKey string   `json:"imageKey,omitempty"`
	Members  []Member `json:"members"`
	Pools    []Pins   `json:"pools,omitempty"`
	// Launched holds the applications that are installed, and the commands that have run.
	Launched    []Launched   `json:"launched,omitempty"`
	Edits       []Edit       `json:"edits,omitempty"`
	FileChanges []FileChange `json:"fileChanges,omitempty"`
}

// Member is a host of the spec, as the cluster knows it.
type Member struct {
	// Address is how the spec names the host. It does not say who the host is.
	Address string     `json:"address"`
	Node    string     `json:"node"`
	IP      netip.Addr `json:"ip"`
	// ID is the one in the host's IdentityFile. It is empty in a record of the format v1alpha1.
	ID string `json:"id,omitempty"`
}

// Pins says how a pool departs from the cluster's image.
type Pins struct {
	Name  string    `json:"name"`
	Image *ImageRef `json:"image,omitempty"`
	// Daemons were moved on their own. Their subsets say to what.
	Daemons []string `json:"daemons,omitempty"`
}

// Launched is an application that is installed, or a command that has run.
type Launched struct {
	// Name is a command's digest. Up to the format v1alpha2 it was its position, as in "command-2",
	// and it stays so until apply has read the image that says which command that is.
	Name string `json:"name"`
	// Inputs is a digest of what it was installed from.
	Inputs string `json:"inputs"`
}

// Clone returns a record whose fields and lists can be changed without changing r.
func (r *Record) Clone() *Record {
	clone := *r
	clone.Spec = CloneSpec(r.Spec)
	clone.Members, clone.Pools = slices.Clone(r.Members), slices.Clone(r.Pools)
	clone.Launched, clone.Edits, clone.FileChanges = slices.Clone(r.Launched), slices.Clone(r.Edits), slices.Clone(r.FileChanges)
	return &clone
}

// Member returns the member that the spec lists at an address, or nil.
func (r *Record) Member(address string) *Member {
	return lists.Find(r.Members, func(m *Member) bool { return m.Address == address })
}

// MemberNamed returns the member that is a node, or nil.
func (r *Record) MemberNamed(node string) *Member {
	return lists.Find(r.Members, func(m *Member) bool { return m.Node == node })
}

// HostOf returns the host of the spec that a node runs on. A node that joined by token has none, and
// neither has any node if r is nil.
func (r *Record) HostOf(node string) *clusterfile.Host {
	if r == nil || r.MemberNamed(node) == nil {
		return nil
	}
	return FindHost(r.Spec, r.MemberNamed(node).Address)
}

// PutHost lists a host and its member, in place of any with that address or node name.
func (r *Record) PutHost(h clusterfile.Host, member Member) {
	if namesake := r.MemberNamed(member.Node); namesake != nil && namesake.Address != h.Address {
		r.ForgetNode(member.Node)
	}
	if listed := FindHost(r.Spec, h.Address); listed != nil {
		*listed = h
	} else {
		r.Spec.Hosts = append(r.Spec.Hosts, h)
	}
	if known := r.Member(h.Address); known != nil {
		*known = member
	} else {
		r.Members = append(r.Members, member)
	}
}

// ForgetHosts drops hosts and their members.
func (r *Record) ForgetHosts(gone func(clusterfile.Host) bool) {
	r.Spec.Hosts = slices.DeleteFunc(slices.Clone(r.Spec.Hosts), gone)
	r.Members = lists.Filter(r.Members, func(m Member) bool { return FindHost(r.Spec, m.Address) != nil })
}

// ForgetNode drops the host that a node runs on, if the spec lists one.
func (r *Record) ForgetNode(node string) {
	if listed := r.HostOf(node); listed != nil {
		address := listed.Address
		r.ForgetHosts(func(h clusterfile.Host) bool { return h.Address == address })
	}
}

// AddressUpdate says that a member is now reached at another address.
type AddressUpdate struct{ Node, From, To string }

// UpdateAddresses makes all updates at once, so members may trade addresses.
func (r *Record) UpdateAddresses(updates []AddressUpdate) {
	moved, taken := map[string]string{}, map[string]bool{}
	for _, u := range updates {
		if known := r.MemberNamed(u.Node); known != nil && known.Address == u.From {
			moved[u.From], taken[u.To], known.Address = u.To, true, u.To
		}
	}
	for i, h := range r.Spec.Hosts {
		r.Spec.Hosts[i].Address = cmp.Or(moved[h.Address], h.Address)
	}
	var edits []Edit
	for _, e := range r.Edits {
		address, isHost := e.Item.Host()
		if isHost && moved[address] != "" {
			e.Item = HostItem(moved[address])
		} else if isHost && taken[address] {
			continue // It was about the host that had this address before.
		}
		edits = append(edits, e)
	}
	r.Edits = edits
}

// EtcdMembers starts all control planes as one static cluster, which kubeadm on its own would grow
// one member at a time.
func (r *Record) EtcdMembers() []etcd.Member {
	return lists.Map(ControlPlanes(r.Spec), func(plane clusterfile.Host) etcd.Member {
		known := r.Member(plane.Address)
		return etcd.Member{Name: known.Node, PeerURLs: []string{etcd.PeerURL(known.IP)}}
	})
}

// Pool returns a pool of the spec, or nil.
func (r *Record) Pool(name string) *clusterfile.Pool { return FindPool(r.Spec, name) }

// EnsurePool lists a pool in the spec.
func (r *Record) EnsurePool(name string) *clusterfile.Pool {
	if r.Pool(name) == nil {
		r.Spec.Pools = append(r.Spec.Pools, clusterfile.Pool{Name: name})
	}
	return r.Pool(name)
}

func (r *Record) dropPool(name string) {
	r.SetPins(Pins{Name: name})
	r.Spec.Pools = lists.Filter(r.Spec.Pools, func(pool clusterfile.Pool) bool { return pool.Name != name })
}

// ForgetPool also forgets the pool's hosts, whose nodes are gone.
func (r *Record) ForgetPool(name string) {
	r.dropPool(name)
	r.ForgetHosts(func(h clusterfile.Host) bool { return h.Pool == name })
}

// Pins returns a copy of what is recorded of a pool.
func (r *Record) Pins(pool string) Pins {
	if found := lists.Find(r.Pools, func(p *Pins) bool { return p.Name == pool }); found != nil {
		return *found
	}
	return Pins{Name: pool}
}

// SetPins replaces what is recorded of a pool.
func (r *Record) SetPins(pins Pins) {
	r.Pools = lists.Filter(r.Pools, func(p Pins) bool { return p.Name != pins.Name })
	if pins.Image != nil || len(pins.Daemons) > 0 {
		at := len(lists.Filter(r.Pools, func(p Pins) bool { return p.Name < pins.Name }))
		r.Pools = slices.Insert(r.Pools, at, pins)
	}
}

// FindLaunched returns an installed application, or nil.
func (r *Record) FindLaunched(name string) *Launched {
	return lists.Find(r.Launched, func(l *Launched) bool { return l.Name == name })
}
