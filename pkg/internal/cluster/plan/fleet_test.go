package plan

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/failure"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/etcd"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/release"
)

const (
	ourCA   = "sha256:ours"
	theirCA = "sha256:theirs"
)

// appliedFileID is the ID of every Clusterfile that a fleet applies.
const appliedFileID = "file"

// machine is the real state of one host. The planner sees only what observe returns.
type machine struct {
	machineID, hostname string
	ip                  netip.Addr
	down                bool

	// ca is empty on a machine that is not set up. id is empty on one that was set up without an ID.
	ca, node, id string
	controlPlane bool
	etcdID       uint64
}

// dnsName returns a DNS name that resolves to the machine at any IP address.
func (m *machine) dnsName() string { return m.machineID + ".example" }

func (m *machine) erase() {
	m.ca, m.node, m.id, m.controlPlane, m.etcdID = "", "", "", false, 0
}

// fleet is a model of some machines and of the cluster on them.
type fleet struct {
	random      *rand.Rand
	machines    []*machine
	record      *state.Record
	nodes       map[string]state.Node
	etcdMembers []etcd.Member
	// counter makes names, addresses and IDs unique.
	counter int
}

func (f *fleet) next() int {
	f.counter++
	return f.counter
}

func (f *fleet) freeIP() netip.Addr { return netip.AddrFrom4([4]byte{192, 168, 0, byte(f.next())}) }

func (f *fleet) addMachine() *machine {
	machineID := fmt.Sprint("m", f.next())
	m := &machine{machineID: machineID, hostname: "host-" + machineID, ip: f.freeIP()}
	f.machines = append(f.machines, m)
	return m
}

// newFleet returns a healthy cluster whose hosts are listed by IP address. If ids is false, it models a cluster
// that was created with the v1alpha1 record format.
func newFleet(seed uint64, controlPlanes, nodes int, ids bool) *fleet {
	f := &fleet{random: rand.New(rand.NewPCG(seed, 0)), record: &state.Record{Spec: &clusterfile.Cluster{Name: "shops"}, Generation: 1}, nodes: map[string]state.Node{}}
	for i := range controlPlanes + nodes {
		m := f.addMachine()
		entry := state.HostEntry{Address: m.ip.String(), Node: m.hostname, IP: m.ip}
		if ids {
			entry.ID = "id-" + m.machineID
		}
		f.install(m, entry, i < controlPlanes)
		f.record.PutHost(clusterfile.Host{Address: entry.Address, ControlPlane: i < controlPlanes}, entry)
	}
	f.record.Spec.Default()
	return f
}

func (f *fleet) install(m *machine, entry state.HostEntry, controlPlane bool) {
	m.ca, m.node, m.id, m.controlPlane = ourCA, entry.Node, entry.ID, controlPlane
	f.nodes[m.node] = state.Node{MachineID: m.machineID, Joined: true}
	if controlPlane {
		m.etcdID = uint64(f.next())
		f.etcdMembers = append(f.etcdMembers, etcd.Member{ID: m.etcdID, Name: m.node, PeerURLs: []string{etcd.PeerURL(m.ip)}})
	}
}

// at returns the machine that is reachable at an address, or nil.
func (f *fleet) at(address string) *machine {
	for _, m := range f.machines {
		if !m.down && (address == m.ip.String() || address == m.dnsName()) {
			return m
		}
	}
	return nil
}

func (f *fleet) health() etcd.Health {
	health := etcd.Health{Members: slices.Clone(f.etcdMembers)}
	for _, member := range f.etcdMembers {
		if slices.ContainsFunc(f.machines, func(m *machine) bool {
			return !m.down && m.etcdID == member.ID && etcd.PeerURL(m.ip) == member.PeerURLs[0]
		}) {
			health.HealthyIDs = append(health.HealthyIDs, member.ID)
		}
	}
	return health
}

func (f *fleet) hasQuorum() bool { return 2*len(f.health().HealthyIDs) > len(f.etcdMembers) }

func (f *fleet) observeHost(specHost clusterfile.Host) *state.Host {
	m, h := f.at(specHost.Address), &state.Host{Host: specHost}
	if m == nil {
		h.Observed.Err = &host.UnreachableError{Cause: errors.New("connection timed out")}
		return h
	}
	*h = *newValidHost(specHost, m.ip, m.hostname, m.machineID)
	if h.Desired.ID = cmp.Or(m.id, fmt.Sprint("id-", f.next())); m.ca == "" {
		return h
	}
	h.Observed.Managed, h.Observed.CACertHash, h.Observed.HasEtcdData, h.Observed.Release = true, m.ca, m.etcdID != 0, &release.Release{}
	h.Observed.Config, h.Desired.Name = &nodeconfig.Config{Name: m.node, ServesImageStore: m.controlPlane}, m.node
	if m.id != "" {
		h.Observed.Identity = state.NewIdentity(m.id, m.node, state.ClusterID{Name: "shops", CACertHash: m.ca})
	}
	return h
}

func (f *fleet) observe(file []clusterfile.Host) *state.Observed {
	observed := &state.Observed{Record: f.record, CACertHash: ourCA, Hosts: map[string]*state.Host{}, Nodes: maps.Clone(f.nodes), Etcd: f.health()}
	for _, specHost := range slices.Concat(f.record.Spec.Hosts, file) {
		observed.Hosts[specHost.Address] = f.observeHost(specHost)
	}
	return observed
}

func (f *fleet) pick() *machine { return f.machines[f.random.IntN(len(f.machines))] }

// injectRandomEvent simulates one of the events that happen to unattended machines.
func (f *fleet) injectRandomEvent() {
	m, other := f.pick(), f.pick()
	switch f.random.IntN(10) {
	case 0:
		m.down = true
	case 1: // It is reinstalled, maybe under another name.
		m.erase()
		if m.machineID = fmt.Sprint("m", f.next()); f.random.IntN(2) == 0 {
			m.hostname = "host-" + m.machineID
		}
	case 2: // It joins another cluster.
		m.erase()
		m.ca, m.node, m.id = theirCA, m.hostname, fmt.Sprint("id-", f.next())
	case 3:
		m.ip, other.ip = other.ip, m.ip
	case 4: // It gets the address of a machine that is powered off.
		if m != other {
			other.down, m.ip, other.ip = true, other.ip, f.freeIP()
		}
	case 5: // A node that joined by token gets its address.
		token := f.addMachine()
		f.install(token, state.HostEntry{Node: token.hostname, ID: "id-" + token.machineID}, false)
		m.down, token.ip, m.ip = true, m.ip, f.freeIP()
	case 6:
		m.ip = f.freeIP()
	case 7:
		m.hostname = fmt.Sprint("renamed-", f.next())
	case 8:
		delete(f.nodes, m.node)
	case 9:
		f.joinOrRemoveNode(m)
	}
}

// joinOrRemoveNode simulates a command that changes the cluster without updating the Clusterfile.
func (f *fleet) joinOrRemoveNode(m *machine) {
	next := f.record.Clone()
	if specHost := next.HostOf(m.node); specHost != nil && !specHost.ControlPlane && m.ca == ourCA {
		next.RemoveNode(m.node)
		delete(f.nodes, m.node)
		m.erase()
	} else {
		m = f.addMachine()
		entry := state.HostEntry{Address: m.ip.String(), Node: m.hostname, IP: m.ip, ID: "id-" + m.machineID}
		f.install(m, entry, false)
		next.PutHost(clusterfile.Host{Address: entry.Address}, entry)
	}
	const noClusterfileID = ""
	next.AdvanceGeneration(f.record, noClusterfileID)
	f.record = next
}

// export returns the cluster's spec as a file.
func (f *fleet) export() *clusterfile.Cluster {
	file := state.CloneSpec(f.record.Spec)
	file.Generation = f.record.Generation
	return file
}

// edit makes a typical random change to a file.
func (f *fleet) edit(file *clusterfile.Cluster) {
	i := f.random.IntN(len(file.Hosts))
	var target *machine
	if recorded := f.record.HostEntry(file.Hosts[i].Address); recorded != nil {
		target = *cmp.Or(lists.Find(f.machines, func(m **machine) bool { return (*m).node == recorded.Node }), new(*machine))
	}
	address := ""
	switch choice := f.random.IntN(6); {
	case choice < 2 && len(file.Hosts) > 1:
		file.Hosts = slices.Delete(file.Hosts, i, i+1)
	case choice == 2 && target != nil:
		address = target.dnsName()
	case choice == 3 && target != nil:
		address = target.ip.String()
	case choice == 4:
		address = f.pick().dnsName()
	default:
		file.Hosts = append(file.Hosts, clusterfile.Host{Address: f.addMachine().ip.String(), ControlPlane: f.random.IntN(2) == 0})
	}
	if address != "" && state.FindHost(file, address) == nil {
		file.Hosts[i].Address = address
	}
}

// apply plans as the command does, preflight included.
func (f *fleet) apply(file *clusterfile.Cluster, prune bool) (*HostChanges, error) {
	observed := f.observe(file.Hosts)
	m, err := Apply(Request{Clusterfile: &state.Record{Spec: file}, RawClusterfile: file, ClusterfileID: appliedFileID, Prune: prune}, observed)
	if err != nil {
		return nil, err
	}
	hosts := lists.Filter(hostsOf(m.Desired.Spec, observed), func(h *state.Host) bool {
		return !slices.ContainsFunc(m.Skipped, func(p failure.Problem) bool { return p.Where == h.Address })
	})
	check := Preflight{Record: m.Desired, CACertHash: ourCA, AllowMissingEtcdData: true, Nodes: sets.KeySet(f.nodes).Delete(m.FreedNodeNames()...)}
	RemoveReplacedHosts(m.Desired, lists.Filter(hosts, func(h *state.Host) bool { return h.Observed.Err == nil }), check.Nodes)
	if err := check.Check(hosts); err != nil {
		return nil, err
	}
	AddHostEntries(m.Desired, hosts)
	return m, nil
}

// remove executes a removal, and fails the test if it affects anything else.
func (f *fleet) remove(t *testing.T, r Removal, protected []clusterfile.Host) {
	t.Helper()
	if r.EtcdMember.ID != 0 {
		require.Equal(t, r.HostEntry.Node, r.EtcdMember.Name, "another node's etcd member is removed")
		require.True(t, f.hasQuorum(), "etcd has no quorum for the removal")
		f.etcdMembers = lists.Filter(f.etcdMembers, func(m etcd.Member) bool { return m.ID != r.EtcdMember.ID })
		require.True(t, f.hasQuorum(), "etcd loses its quorum with %s", r.HostEntry.Node)
	}
	delete(f.nodes, r.HostEntry.Node)
	if r.Wipe == nil {
		return
	}
	m := f.at(r.HostEntry.Address)
	require.Equal(t, ourCA, m.ca, "a machine of another cluster is wiped")
	require.Equal(t, r.HostEntry.Node, m.node, "another node is wiped")
	require.Equal(t, m.machineID, r.Wipe.MachineID)
	for _, specHost := range protected {
		require.NotSame(t, m, f.at(specHost.Address), "%s is wiped, and the file lists it", specHost.Address)
	}
	m.erase()
}

// execute runs the actions of a plan in order.
func (f *fleet) execute(t *testing.T, m *HostChanges, file *clusterfile.Cluster) {
	t.Helper()
	controlPlanes := m.ControlPlanes
	for _, r := range slices.Concat(controlPlanes.Dead, m.Displaced) {
		f.remove(t, r, file.Hosts)
	}
	for _, move := range controlPlanes.AddressChanges {
		require.True(t, f.hasQuorum(), "etcd has no quorum for the move")
		require.Equal(t, move.EtcdMember.ID, f.at(move.Address).etcdID, "another machine gets the member")
		lists.Find(f.etcdMembers, func(m *etcd.Member) bool { return m.ID == move.EtcdMember.ID }).PeerURLs = []string{etcd.PeerURL(move.To)}
	}
	setUp := func(address string, controlPlane bool) {
		require.Contains(t, []string{"", ourCA}, f.at(address).ca, "a machine of another cluster is set up")
		f.install(f.at(address), *m.Desired.HostEntry(address), controlPlane)
	}
	for _, address := range controlPlanes.Joining {
		healthy, size := len(f.health().HealthyIDs), len(f.etcdMembers)
		require.True(t, size == 1 || 2*healthy > size+1, "etcd loses its quorum if the new member fails")
		setUp(address, true)
	}
	for _, r := range controlPlanes.Removed {
		f.remove(t, r, file.Hosts)
	}
	for _, address := range slices.Concat(m.Nodes, m.NewNodes) {
		setUp(address, false)
	}
	for _, r := range m.RemovedNodes {
		f.remove(t, r, file.Hosts)
	}
	require.True(t, f.hasQuorum())
	// Apply stores the new addresses first, and then the rest.
	m.Current.Generation++
	m.Desired.CommandEdits = m.Current.CommandEdits
	m.Desired.AdvanceGeneration(m.Current, appliedFileID)
	f.record = m.Desired
}

// actions returns the kinds of actions in a plan.
func actions(m *HostChanges) []string {
	controlPlanes := m.ControlPlanes
	var all []string
	for name, count := range map[string]int{
		"update an address": len(m.AddressUpdates), "remove a dead member": len(controlPlanes.Dead), "remove a learner": len(controlPlanes.Learners),
		"move a member": len(controlPlanes.AddressChanges), "add a control plane": len(controlPlanes.Joining), "remove a control plane": len(controlPlanes.Removed),
		"remove a displaced node": len(m.Displaced), "add a node": len(m.NewNodes), "remove a node": len(m.RemovedNodes), "uncordon": len(m.Uncordon),
	} {
		if count > 0 {
			all = append(all, name)
		}
	}
	slices.Sort(all)
	return all
}
