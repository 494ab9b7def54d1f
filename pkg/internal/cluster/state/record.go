// Package state defines the data types that the cluster packages share: the cluster record, and the desired and
// observed state of hosts and of the cluster. It does no I/O.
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

// Record is the stored state of a cluster: the spec, the identities of its hosts, and the digests of its images. It
// is stored in a Secret, because a Clusterfile's variables often contain application passwords.
type Record struct {
	Spec *clusterfile.Cluster `json:"-"`

	// Generation counts the record's changes.
	Generation int64 `json:"generation,omitempty"`
	// CACertHash identifies the cluster. It is empty in a v1alpha1 record.
	CACertHash string   `json:"caCertHash,omitempty"`
	Image      ImageRef `json:"image"`
	// UpgradeTarget is the target image of an unfinished upgrade. Some control planes may already run it.
	UpgradeTarget *ImageRef `json:"upgrading,omitempty"`
	// ApplyStartTime is the start time of an apply that has not succeeded yet.
	ApplyStartTime *metav1.Time `json:"applying,omitempty"`
	// ImageKey is the PEM public key that verifies the signature of every cluster image.
	ImageKey    string           `json:"imageKey,omitempty"`
	HostEntries []HostEntry      `json:"members"`
	PinnedPools []PinnedVersions `json:"pools,omitempty"`
	// Launched holds the applications that are installed, and the image's shell commands that have run.
	Launched []Launched `json:"launched,omitempty"`
	// CommandEdits and ClusterfileChanges record in which generation a yurtadm command or a Clusterfile changed each
	// part of the spec, so that an outdated Clusterfile does not revert the change.
	CommandEdits       []CommandEdit       `json:"edits,omitempty"`
	ClusterfileChanges []ClusterfileChange `json:"fileChanges,omitempty"`
}

// HostEntry is the record's entry for a host of the spec: it identifies the machine and its node.
type HostEntry struct {
	// Address is the host's address in the spec. It does not identify the host.
	Address string     `json:"address"`
	Node    string     `json:"node"`
	IP      netip.Addr `json:"ip"`
	// ID is the host ID, as in the host's identity.yaml. It is empty in a v1alpha1 record.
	ID string `json:"id,omitempty"`
}

// PinnedVersions records the versions that a pool runs instead of the cluster image's.
type PinnedVersions struct {
	Name  string    `json:"name"`
	Image *ImageRef `json:"image,omitempty"`
	// Daemons has the keys of the daemons (NAMESPACE/NAME) and per-pool applications that were upgraded individually.
	// Their versions are stored in their own objects, not here.
	Daemons []string `json:"daemons,omitempty"`
}

// Launched is an application that is installed, or a shell command of the image or Clusterfile that has run.
type Launched struct {
	// Name is the application's name or the command's digest. Up to v1alpha2, a command was named by position, as in
	// "command-2". That name stays until apply has read the image and can compute the digest.
	Name string `json:"name"`
	// InputsDigest is a digest of the files and variables that it was installed from.
	InputsDigest string `json:"inputs"`
	// HelmNamespace is the namespace of the application's Helm release. It is empty if there is no release.
	HelmNamespace string `json:"helmNamespace,omitempty"`
}

// Clone returns a record whose fields and lists can be changed without changing r.
func (r *Record) Clone() *Record {
	clone := *r
	clone.Spec = CloneSpec(r.Spec)
	clone.HostEntries, clone.PinnedPools = slices.Clone(r.HostEntries), slices.Clone(r.PinnedPools)
	clone.Launched, clone.CommandEdits, clone.ClusterfileChanges = slices.Clone(r.Launched), slices.Clone(r.CommandEdits), slices.Clone(r.ClusterfileChanges)
	return &clone
}

// HostEntry returns the entry for the host at an address, or nil.
func (r *Record) HostEntry(address string) *HostEntry {
	return lists.Find(r.HostEntries, func(m *HostEntry) bool { return m.Address == address })
}

// HostEntryByNodeName returns the entry with a node name, or nil.
func (r *Record) HostEntryByNodeName(node string) *HostEntry {
	return lists.Find(r.HostEntries, func(m *HostEntry) bool { return m.Node == node })
}

// HostOf returns the host of the spec that a node runs on. It returns nil for a node that joined by token, and if
// r is nil.
func (r *Record) HostOf(node string) *clusterfile.Host {
	if r == nil || r.HostEntryByNodeName(node) == nil {
		return nil
	}
	return FindHost(r.Spec, r.HostEntryByNodeName(node).Address)
}

// PutHost adds a host and its entry. It replaces any with the same address or node name.
func (r *Record) PutHost(h clusterfile.Host, member HostEntry) {
	if sameName := r.HostEntryByNodeName(member.Node); sameName != nil && sameName.Address != h.Address {
		r.RemoveNode(member.Node)
	}
	if specHost := FindHost(r.Spec, h.Address); specHost != nil {
		*specHost = h
	} else {
		r.Spec.Hosts = append(r.Spec.Hosts, h)
	}
	if recorded := r.HostEntry(h.Address); recorded != nil {
		*recorded = member
	} else {
		r.HostEntries = append(r.HostEntries, member)
	}
}

// RemoveHosts removes the matching hosts and their entries from the record.
func (r *Record) RemoveHosts(matches func(clusterfile.Host) bool) {
	r.Spec.Hosts = slices.DeleteFunc(slices.Clone(r.Spec.Hosts), matches)
	r.HostEntries = lists.Filter(r.HostEntries, func(m HostEntry) bool { return FindHost(r.Spec, m.Address) != nil })
}

// RemoveNode removes a node's host from the record, if it has one.
func (r *Record) RemoveNode(node string) {
	if specHost := r.HostOf(node); specHost != nil {
		address := specHost.Address
		r.RemoveHosts(func(h clusterfile.Host) bool { return h.Address == address })
	}
}

// AddressUpdate changes the address of a recorded host.
type AddressUpdate struct{ Node, From, To string }

// UpdateAddresses applies all updates at once, so that hosts can swap addresses.
func (r *Record) UpdateAddresses(updates []AddressUpdate) {
	moved, taken := map[string]string{}, map[string]bool{}
	for _, u := range updates {
		if recorded := r.HostEntryByNodeName(u.Node); recorded != nil && recorded.Address == u.From {
			moved[u.From], taken[u.To], recorded.Address = u.To, true, u.To
		}
	}
	for i, h := range r.Spec.Hosts {
		r.Spec.Hosts[i].Address = cmp.Or(moved[h.Address], h.Address)
	}
	var edits []CommandEdit
	for _, e := range r.CommandEdits {
		address, isHost := e.Item.Host()
		if isHost && moved[address] != "" {
			e.Item = HostItem(moved[address])
		} else if isHost && taken[address] {
			continue // This edit belongs to the previous host at that address.
		}
		edits = append(edits, e)
	}
	r.CommandEdits = edits
}

// EtcdMembers returns all control planes as the members of one static etcd cluster. kubeadm alone would add them
// one at a time.
func (r *Record) EtcdMembers() []etcd.Member {
	return lists.Map(ControlPlanes(r.Spec), func(controlPlane clusterfile.Host) etcd.Member {
		recorded := r.HostEntry(controlPlane.Address)
		return etcd.Member{Name: recorded.Node, PeerURLs: []string{etcd.PeerURL(recorded.IP)}}
	})
}

// Pool returns a pool of the spec, or nil.
func (r *Record) Pool(name string) *clusterfile.Pool { return FindPool(r.Spec, name) }

// EnsurePool returns a pool of the spec, and adds it first if it is missing.
func (r *Record) EnsurePool(name string) *clusterfile.Pool {
	if r.Pool(name) == nil {
		r.Spec.Pools = append(r.Spec.Pools, clusterfile.Pool{Name: name})
	}
	return r.Pool(name)
}

func (r *Record) dropPool(name string) {
	r.SetPinnedVersions(PinnedVersions{Name: name})
	r.Spec.Pools = lists.Filter(r.Spec.Pools, func(pool clusterfile.Pool) bool { return pool.Name != name })
}

// RemovePool removes a pool and its hosts from the record. Their nodes must already be deleted. A control plane only
// leaves the pool, because it still has its etcd member.
func (r *Record) RemovePool(name string) {
	r.dropPool(name)
	for _, h := range ControlPlanesIn(r.Spec, name) {
		FindHost(r.Spec, h.Address).Pool = ""
	}
	r.RemoveHosts(func(h clusterfile.Host) bool { return h.Pool == name })
}

// PinnedVersions returns a copy of a pool's pinned versions.
func (r *Record) PinnedVersions(pool string) PinnedVersions {
	if found := lists.Find(r.PinnedPools, func(p *PinnedVersions) bool { return p.Name == pool }); found != nil {
		return *found
	}
	return PinnedVersions{Name: pool}
}

// SetPinnedVersions replaces a pool's pinned versions.
func (r *Record) SetPinnedVersions(pins PinnedVersions) {
	r.PinnedPools = lists.Filter(r.PinnedPools, func(p PinnedVersions) bool { return p.Name != pins.Name })
	if pins.Image != nil || len(pins.Daemons) > 0 {
		at, _ := slices.BinarySearchFunc(r.PinnedPools, pins.Name, func(p PinnedVersions, name string) int { return cmp.Compare(p.Name, name) })
		r.PinnedPools = slices.Insert(r.PinnedPools, at, pins)
	}
}

// FindLaunched returns the entry for an installed application or for a command that has run, or nil.
func (r *Record) FindLaunched(name string) *Launched {
	return lists.Find(r.Launched, func(l *Launched) bool { return l.Name == name })
}
