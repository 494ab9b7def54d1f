package cluster

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/kubernetes/cmd/kubeadm/app/constants"

	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

const (
	// maxClockSkew leaves room within the five minutes by which certificates are backdated.
	maxClockSkew = 2 * time.Minute
	// The kubelet evicts pods on a nearly full disk, so a host needs more than its software takes.
	nodeDisk, controlPlaneDisk = 1 << 30, 3 << 30
)

// preflight finds, from facts alone, every reason why hosts cannot be part of a cluster.
type preflight struct {
	record   *record
	image    *image.Image
	founding bool
	// caSum and nodes describe what there is of the cluster so far.
	caSum string
	nodes sets.Set[string]
}

// findings collects one host's problems.
type findings []string

func (f *findings) add(cause, next string) { *f = append(*f, cause+"\n"+next) }

func (p *preflight) all(machines []*machine) error {
	if plane := withKeys(planesOf(machines)); p.founding && plane != nil {
		p.caSum = plane.caSum
	}
	var problems []problem
	unfit, twins := 0, newTwinFinder(p.record.Members)
	for _, m := range machines {
		var found findings
		if m.err != nil {
			found = findings{m.err.Error()}
		} else {
			p.checkSystem(m, &found)
			p.checkNetwork(m, &found)
			p.checkVacant(m, &found)
			p.checkMembership(m, machines, &found)
			twins.check(m, &found)
		}
		for _, text := range found {
			problems = append(problems, problem{m.Address, text})
		}
		unfit += min(len(found), 1)
	}
	if unfit > 0 {
		verb := "are"
		if unfit == 1 {
			verb = "is"
		}
		return &hostProblems{fmt.Sprintf("%d of %s %s not ready. Nothing was changed.", unfit, ui.Count(len(machines), "host"), verb), problems}
	}
	return p.checkCapacity(machines)
}

func (p *preflight) checkSystem(m *machine, found *findings) {
	if !m.facts.Systemd {
		found.add("does not run systemd", "use a system that does")
	}
	if len(p.image.Files[m.facts.Arch]) == 0 {
		found.add(fmt.Sprintf("has an %s CPU, and the image %s is built for %s", m.facts.Arch, p.image.Name, strings.Join(p.image.Architectures(), " and ")),
			"build the image for this CPU too")
	}
	if len(validation.IsDNS1123Subdomain(m.name())) > 0 || len(m.name()) > validation.LabelValueMaxLength {
		found.add(fmt.Sprintf("its host name %q cannot be a node's name", m.name()),
			"set one of at most 63 letters, digits, hyphens and dots: sudo hostnamectl set-hostname NAME")
	}
	if skew := m.facts.ClockAhead; skew.Abs() > maxClockSkew {
		direction := "ahead of"
		if skew < 0 {
			direction = "behind"
		}
		found.add(fmt.Sprintf("its clock is %s %s yours, so new certificates would be rejected", skew.Abs(), direction),
			"set whichever is wrong: sudo timedatectl set-ntp true")
	}
	if kernel, err := version.ParseGeneric(m.facts.Kernel); err == nil && kernel.LessThan(version.MajorMinor(5, 13)) {
		found.add(fmt.Sprintf("runs Linux %s, and kube-proxy's nftables mode needs 5.13", m.facts.Kernel), "install a newer kernel")
	}
	if missing := m.facts.MissingModules; len(missing) > 0 {
		found.add("its kernel lacks "+strings.Join(missing, ", "), "install the kernel's extra modules")
	}
	if m.claimed {
		return
	}
	disk := int64(nodeDisk)
	if m.ControlPlane {
		disk = controlPlaneDisk
		if need := int64(constants.ControlPlaneMem) << 20; m.facts.Memory < need {
			found.add(fmt.Sprintf("has %s of memory, and a control plane needs %s", ui.Bytes(m.facts.Memory), ui.Bytes(need)), "use a larger machine")
		}
	}
	if m.facts.FreeDisk < disk {
		found.add(fmt.Sprintf("has %s free under /var/lib, and needs %s", ui.Bytes(m.facts.FreeDisk), ui.Bytes(disk)), "make room")
	}
}

func (p *preflight) checkNetwork(m *machine, found *findings) {
	if !m.ip.IsValid() {
		found.add(fmt.Sprintf("it is not clear which of its IPv4 addresses %v other nodes reach", m.facts.Addresses), "name the host by that address")
	}
	if m.claimed {
		return // Its routes now include the pod network's.
	}
	for _, claim := range []struct {
		name, flag string
		subnet     netip.Prefix
	}{{"pod", "--pod-subnet", p.record.spec.PodSubnet}, {"service", "--service-subnet", p.record.spec.ServiceSubnet}} {
		// A route wider than the range, like the default one, only says where the rest of the world is.
		i := slices.IndexFunc(m.facts.Routes, func(route host.Route) bool {
			return route.To.Bits() >= claim.subnet.Bits() && route.To.Overlaps(claim.subnet)
		})
		next := "move the host to another network"
		if p.founding {
			next = "choose another range with " + claim.flag
		}
		if i >= 0 {
			route := m.facts.Routes[i]
			found.add(fmt.Sprintf("its network %s on %s overlaps the %s range %s", route.To, route.Interface, claim.name, claim.subnet), next)
		} else if j := slices.IndexFunc(m.facts.Addresses, claim.subnet.Contains); j >= 0 {
			found.add(fmt.Sprintf("its address %s lies in the %s range %s", m.facts.Addresses[j], claim.name, claim.subnet), next)
		}
	}
}

// checkVacant makes sure that nothing of somebody else's would be overwritten.
func (p *preflight) checkVacant(m *machine, found *findings) {
	leave := "or leave the host out"
	if m.Origin != "" {
		leave += " (" + m.Origin + ")"
	}
	foreignCA := m.caSum != "" && (!m.claimed || m.caSum != p.caSum)
	if foreignCA || m.etcdData && !m.claimed {
		found.add("belongs to another Kubernetes cluster", "reinstall it, "+leave)
		return
	}
	if m.claimed {
		return
	}
	if len(m.facts.Runtimes) > 0 {
		found.add(fmt.Sprintf("already has %s, which yurtadm will not overwrite", strings.Join(m.facts.Runtimes, ", ")), "remove that software, "+leave)
	}
	ports := []int{constants.KubeletPort, constants.KubeletHealthzPort, nodeconfig.BalancerPort, nodeconfig.MirrorPort}
	if m.ControlPlane {
		ports = append(ports, nodeconfig.APIServerPort, nodeconfig.StorePort, constants.EtcdListenClientPort, constants.EtcdListenPeerPort,
			constants.EtcdMetricsPort, constants.KubeControllerManagerPort, constants.KubeSchedulerPort)
	}
	for _, port := range ports {
		if process, used := m.facts.Listeners[port]; used {
			found.add(fmt.Sprintf("port %d is in use by %s", port, cmp.Or(process, "another program")), "stop that service, "+leave)
		}
	}
	if slices.Contains(m.facts.UDPPorts, nodeconfig.VXLANPort) {
		found.add(fmt.Sprintf("UDP port %d is in use, probably by another VXLAN link", nodeconfig.VXLANPort), "remove it (ip -d link shows which), "+leave)
	}
}

// checkMembership compares a host with what the cluster knows of it.
func (p *preflight) checkMembership(m *machine, machines []*machine, found *findings) {
	if listed := findHost(p.record.spec, m.Address); listed != nil && listed.Pool != m.Pool {
		found.add(fmt.Sprintf("is in pool %q, not %q", listed.Pool, m.Pool), "move it with yurtadm pool move")
	}
	known := p.record.member(m.Address)
	namesake := slices.ContainsFunc(p.record.Members, func(other member) bool { return other.Node == m.name() }) // a twin
	switch {
	case known == nil && !namesake && p.nodes.Has(m.name()) && !m.claimed:
		found.add(fmt.Sprintf("the cluster already has a node named %s", m.name()), "rename this host: sudo hostnamectl set-hostname NAME")
	case known != nil && known.Node != m.name():
		found.add(fmt.Sprintf("joined as %s, but is now called %s", known.Node, m.name()), "give it its name back: sudo hostnamectl set-hostname "+known.Node)
	}
	if !m.ControlPlane {
		return
	}
	// A blank etcd that starts with first-boot settings could found a second cluster.
	started := slices.ContainsFunc(planesOf(machines), func(plane *machine) bool { return plane.etcdData })
	if started && !m.claimed || !p.founding && !m.etcdData {
		found.add("has lost its etcd data, and init does not replace a control plane", "restore the host's disk")
	}
	if p.founding && known == nil && m.caSum != "" && m.claimed {
		found.add("holds the keys of another cluster", "reinstall it")
	}
}

func (p *preflight) checkCapacity(machines []*machine) error {
	names := p.nodes.Clone()
	for _, m := range machines {
		names.Insert(m.name())
	}
	if capacity := nodeCapacity(p.record.spec); len(names) > capacity && len(names) > len(p.nodes) {
		next := "delete nodes that are gone with kubectl delete node; the range cannot grow"
		if p.founding {
			next = "choose a wider range with --pod-subnet"
		}
		return fmt.Errorf("the pod range %s holds %s, and this would make %d. Nothing was changed.\n%s",
			p.record.spec.PodSubnet, ui.Count(capacity, "node"), len(names), next)
	}
	return nil
}

// twinFinder notices hosts that are clones of each other, or one host under two addresses.
type twinFinder struct {
	byName, byID map[string]string
	byIP         map[netip.Addr]string
}

func newTwinFinder(members []member) *twinFinder {
	t := &twinFinder{byName: map[string]string{}, byID: map[string]string{}, byIP: map[netip.Addr]string{}}
	for _, known := range members {
		t.byName[known.Node], t.byIP[known.IP] = known.Address, known.Address
	}
	return t
}

func (t *twinFinder) check(m *machine, found *findings) {
	if other := otherHolder(t.byIP, m.ip, m.Address); other != "" {
		found.add(fmt.Sprintf("has the address %s, as %s has", m.ip, other), "if they are one host, list it once")
		return
	}
	if other := otherHolder(t.byName, m.name(), m.Address); other != "" {
		found.add(fmt.Sprintf("is called %s, as %s is", m.name(), other), "rename one: sudo hostnamectl set-hostname NAME")
	}
	if other := otherHolder(t.byID, m.facts.MachineID, m.Address); other != "" {
		found.add("has the same machine id as "+other,
			"if they are one host, list it once; on a clone: sudo rm /etc/machine-id && sudo systemd-machine-id-setup")
	}
}

// otherHolder notes that address has key, and returns another address that had it first.
func otherHolder[K comparable](holders map[K]string, key K, address string) string {
	var none K
	if other := holders[key]; other != "" && other != address && key != none {
		return other
	}
	holders[key] = address
	return ""
}
