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
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// maxClockSkew leaves room within the five minutes by which certificates are backdated.
const maxClockSkew = 2 * time.Minute

// preflight finds, from facts alone, every reason why hosts cannot be part of a cluster.
type preflight struct {
	record   *record
	founding bool
	// replaces lets a control plane start without etcd data, since the run will give it some.
	replaces bool
	// caSum and nodes describe what there is of the cluster so far.
	caSum string
	nodes sets.Set[string]
	// blocked has the ports that each host needs and cannot reach.
	blocked map[*machine][]netip.AddrPort
	// ignore names the checks whose findings only go to ignored.
	ignore, ignored []string
}

// findings collects one host's problems.
type findings []finding

// finding is a cause and a next step. It has a check's name if the user may overrule it.
type finding struct{ check, text string }

func (f *findings) add(cause, next string) { f.doubt("", cause, next) }

func (f *findings) doubt(check, cause, next string) {
	*f = append(*f, finding{check, cause + "\n" + next})
}

func (p *preflight) overruled(f finding) bool {
	return f.check != "" && slices.ContainsFunc(p.ignore, func(name string) bool {
		name = strings.TrimSpace(name)
		return strings.EqualFold(name, f.check) || strings.EqualFold(name, "all")
	})
}

func clockProblem(ahead time.Duration, of string) string {
	if ahead.Abs() <= maxClockSkew {
		return ""
	}
	direction := "ahead of"
	if ahead < 0 {
		direction = "behind"
	}
	return fmt.Sprintf("its clock is %s %s %s, so new certificates would be rejected\nset whichever is wrong: sudo timedatectl set-ntp true", ahead.Abs(), direction, of)
}

func (p *preflight) all(machines []*machine) error {
	if plane := withKeys(planesOf(machines)); p.founding && plane != nil {
		p.caSum = plane.caSum
	}
	var problems []problem
	unfit, twins := 0, newTwinFinder(p.record)
	for _, m := range machines {
		var found findings
		if m.err != nil {
			found = findings{{text: m.err.Error()}}
		} else {
			p.checkSystem(m, &found)
			p.checkNetwork(m, &found)
			p.checkPorts(m, &found)
			p.checkVacant(m, &found)
			p.checkMembership(m, machines, &found)
			twins.check(m, &found)
		}
		before := len(problems)
		for _, f := range found {
			if p.overruled(f) {
				cause, _, _ := strings.Cut(f.text, "\n")
				p.ignored = append(p.ignored, m.Address+": "+cause)
			} else {
				problems = append(problems, problem{m.Address, f.text})
			}
		}
		unfit += min(len(problems)-before, 1)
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
	if len(m.release.Files) == 0 {
		found.add(fmt.Sprintf("has an %s CPU, and its image is built for %s", m.facts.Arch, strings.Join(m.offered, " and ")),
			"build the image for this CPU too")
	}
	if len(validation.IsDNS1123Subdomain(m.name())) > 0 || len(m.name()) > validation.LabelValueMaxLength {
		found.add(fmt.Sprintf("its host name %q cannot be a node's name", m.name()),
			"set one of at most 63 letters, digits, hyphens and dots: sudo hostnamectl set-hostname NAME")
	}
	if problem := clockProblem(m.facts.ClockAhead, "yours"); problem != "" {
		*found = append(*found, finding{"Clock", problem})
	}
	if kernel, err := version.ParseGeneric(m.facts.Kernel); err == nil && kernel.LessThan(version.MajorMinor(5, 13)) {
		found.doubt("SystemVerification", fmt.Sprintf("runs Linux %s, and kube-proxy's nftables mode needs 5.13", m.facts.Kernel), "install a newer kernel")
	}
	if missing := m.facts.MissingModules; len(missing) > 0 {
		found.doubt("SystemVerification", "its kernel lacks "+strings.Join(missing, ", "), "install the kernel's extra modules")
	}
	if m.claimed {
		return
	}
	if need := int64(constants.ControlPlaneMem) << 20; m.ControlPlane && m.facts.Memory < need {
		found.doubt("Mem", fmt.Sprintf("has %s of memory, and a control plane needs %s", ui.Bytes(m.facts.Memory), ui.Bytes(need)), "use a larger machine")
	}
	checkDisks(m, found)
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
			found.doubt("Overlap", fmt.Sprintf("its network %s on %s overlaps the %s range %s", route.To, route.Interface, claim.name, claim.subnet), next)
		} else if j := slices.IndexFunc(m.facts.Addresses, claim.subnet.Contains); j >= 0 {
			found.doubt("Overlap", fmt.Sprintf("its address %s lies in the %s range %s", m.facts.Addresses[j], claim.name, claim.subnet), next)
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
	runtimes := m.facts.Runtimes
	if m.criSocket != "" {
		runtimes = filter(runtimes, func(path string) bool {
			return !strings.Contains(path, "containerd") && !strings.Contains(path, "docker")
		})
	}
	if len(runtimes) > 0 {
		found.doubt("Runtime", "already has "+strings.Join(runtimes, ", ")+", whose place yurtadm's own would take", "remove that software, "+leave)
	}
	if strings.Contains(m.criSocket, "containerd") && m.facts.CgroupfsContainerd {
		found.doubt("Runtime", "its containerd has the cgroup driver cgroupfs, and the kubelet has systemd",
			"set SystemdCgroup = true in its runc options and restart it, or upgrade it to version 2")
	}
	ports := []int{constants.KubeletPort, constants.KubeletHealthzPort, nodeconfig.ViewPort, nodeconfig.BalancerPort, nodeconfig.MirrorPort, nodeconfig.TunnelPort}
	if m.edge {
		ports = append(ports, nodeconfig.HubPort, nodeconfig.HubHealthPort)
	}
	if m.ControlPlane {
		ports = append(ports, nodeconfig.APIServerPort, nodeconfig.StorePort, nodeconfig.TunnelServerPort, constants.EtcdListenClientPort, constants.EtcdListenPeerPort,
			constants.EtcdMetricsPort, constants.KubeControllerManagerPort, constants.KubeSchedulerPort)
	}
	for _, port := range ports {
		if process, used := m.facts.Listeners[port]; used {
			found.doubt(fmt.Sprint("Port-", port), fmt.Sprintf("port %d is in use by %s", port, cmp.Or(process, "another program")), "stop that service, "+leave)
		}
	}
	if slices.Contains(m.facts.UDPPorts, nodeconfig.VXLANPort) {
		found.doubt("Port-8472", fmt.Sprintf("UDP port %d is in use, probably by another VXLAN link", nodeconfig.VXLANPort), "remove it (ip -d link shows which), "+leave)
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
	if !m.ControlPlane || p.replaces {
		return
	}
	// A blank etcd that starts with first-boot settings could found a second cluster.
	started := slices.ContainsFunc(planesOf(machines), func(plane *machine) bool { return plane.etcdData })
	if started && !m.claimed || !p.founding && !m.etcdData {
		found.add("has lost its etcd data, and init does not replace a control plane", "yurtadm apply does")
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

// adaptations says how new hosts fall short in ways that yurtadm works around.
func adaptations(machines []*machine) []string {
	var warnings []string
	for _, kind := range []struct {
		applies func(*machine) bool
		text    string
	}{
		{func(m *machine) bool { return m.facts.CgroupV1 }, "cgroup v1, which Kubernetes is phasing out"},
		{func(m *machine) bool { return m.facts.Swap }, "swap is on; pods will not use it"},
		{func(m *machine) bool { return !m.facts.CanRaiseLimits }, "no CAP_SYS_RESOURCE, so system pods are not shielded from the OOM killer"},
		{func(m *machine) bool { return m.facts.Firewall != "" }, "the cluster's ports will be opened in the firewall, UDP 8472 among them, which has no authentication"},
		{func(m *machine) bool { return m.facts.SELinuxEnforces }, "SELinux enforces, which yurtadm has not been tried with; containers get no labels of their own"},
		{func(m *machine) bool { return m.ControlPlane && m.facts.CPUs < 2 }, "one CPU is little for a control plane"},
	} {
		var addresses []string
		for _, m := range machines {
			if !m.claimed && kind.applies(m) {
				addresses = append(addresses, m.Address)
			}
		}
		if len(addresses) > 0 {
			warnings = append(warnings, fmt.Sprintf("%s: %s", ui.Some(addresses), kind.text))
		}
	}
	return warnings
}
