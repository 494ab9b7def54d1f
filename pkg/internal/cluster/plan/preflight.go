package plan

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/kubernetes/cmd/kubeadm/app/constants"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/failure"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// maxClockSkew leaves room within the five minutes by which certificates are backdated.
const maxClockSkew = 2 * time.Minute

// Preflight finds, from facts alone, every reason why hosts cannot be part of a cluster.
type Preflight struct {
	Record        *state.Record
	Bootstrapping bool
	// ReplacesControlPlanes lets a control plane start without etcd data, since the run will give it some.
	ReplacesControlPlanes bool
	// CACertHash and Nodes describe what there is of the cluster so far.
	CACertHash string
	Nodes      sets.Set[string]
	// Blocked has the ports that each host needs and cannot reach.
	Blocked map[string][]netip.AddrPort
	// Ignore names the checks whose findings only go to Ignored.
	Ignore, Ignored []string
}

// findings collects one host's problems.
type findings []finding

// finding is a cause and a next step. It has a check's name if the user may overrule it.
type finding struct{ check, text string }

func (f *findings) add(cause, next string) { f.addIgnorable("", cause, next) }

func (f *findings) addIgnorable(check, cause, next string) {
	*f = append(*f, finding{check, cause + "\n" + next})
}

// Ignores reports whether --ignore-preflight-errors, given those names, covers a check.
func Ignores(names []string, check string) bool {
	return check != "" && slices.ContainsFunc(names, func(name string) bool {
		name = strings.TrimSpace(name)
		return strings.EqualFold(name, check) || strings.EqualFold(name, "all")
	})
}

// ClockProblem says what is wrong with a clock that is so far ahead of another, or returns "".
func ClockProblem(ahead time.Duration, of string) string {
	if ahead.Abs() <= maxClockSkew {
		return ""
	}
	direction := "ahead of"
	if ahead < 0 {
		direction = "behind"
	}
	return fmt.Sprintf("its clock is %s %s %s, so new certificates would be rejected\nset whichever is wrong: sudo timedatectl set-ntp true", ahead.Abs(), direction, of)
}

// Check returns an error that lists every problem of every host.
func (p *Preflight) Check(hosts []*state.Host) error {
	var problems []failure.Problem
	unfit, duplicates := 0, newDuplicateFinder(p.Record)
	for _, h := range hosts {
		var found findings
		if h.Has.Err != nil {
			found = findings{{text: h.Has.Err.Error()}}
		} else {
			p.checkSystem(h, &found)
			p.checkNetwork(h, &found)
			p.checkPorts(h, &found)
			p.checkVacant(h, &found)
			checkContainerd(h, &found)
			p.checkMembership(h, hosts, &found)
			duplicates.check(h, &found)
		}
		before := len(problems)
		for _, f := range found {
			if Ignores(p.Ignore, f.check) {
				cause, _, _ := strings.Cut(f.text, "\n")
				p.Ignored = append(p.Ignored, h.Address+": "+cause)
			} else {
				problems = append(problems, failure.Problem{Where: h.Address, Text: f.text})
			}
		}
		unfit += min(len(problems)-before, 1)
	}
	if unfit > 0 {
		verb := "are"
		if unfit == 1 {
			verb = "is"
		}
		return &failure.List{Headline: fmt.Sprintf("%d of %s %s not ready. Nothing was changed.", unfit, ui.Count(len(hosts), "host"), verb), Problems: problems}
	}
	return p.checkCapacity(hosts)
}

func (p *Preflight) checkSystem(h *state.Host, found *findings) {
	if !h.Has.Facts.Systemd {
		found.add("does not run systemd", "use a system that does")
	}
	if len(h.Want.Release.Files) == 0 {
		found.add(fmt.Sprintf("has an %s CPU, and its image is built for %s", h.Has.Facts.Arch, strings.Join(h.Want.Architectures, " and ")),
			"build the image for this CPU too")
	}
	if !state.IsNodeName(h.Name()) {
		found.add(fmt.Sprintf("its host name %q cannot be a node's name", h.Name()),
			"set one of at most 63 letters, digits, hyphens and dots: "+renameCommand(h, "NAME"))
	}
	if problem := ClockProblem(h.Has.Facts.ClockAhead, "yours"); problem != "" {
		*found = append(*found, finding{"Clock", problem})
	}
	if kernel, err := version.ParseGeneric(h.Has.Facts.Kernel); err == nil && kernel.LessThan(version.MajorMinor(5, 13)) {
		found.addIgnorable("SystemVerification", fmt.Sprintf("runs Linux %s, and kube-proxy's nftables mode needs 5.13", h.Has.Facts.Kernel), "install a newer kernel")
	}
	if missing := h.Has.Facts.MissingModules; len(missing) > 0 {
		found.addIgnorable("SystemVerification", "its kernel lacks "+strings.Join(missing, ", "), "install the kernel's extra modules")
	}
	if h.Has.Facts.FirewalldUnsaved {
		found.addIgnorable("Firewalld", "firewalld's runtime rules differ from its permanent ones, and opening the cluster's ports reloads it",
			"keep them with firewall-cmd --runtime-to-permanent, or drop them with firewall-cmd --reload")
	}
	if h.Has.Managed {
		return
	}
	if need := int64(constants.ControlPlaneMem) << 20; h.ControlPlane && h.Has.Facts.Memory < need {
		found.addIgnorable("Mem", fmt.Sprintf("has %s of memory, and a control plane needs %s", ui.Bytes(h.Has.Facts.Memory), ui.Bytes(need)), "use a larger machine")
	}
	checkDisks(h, found)
}

func (p *Preflight) checkNetwork(h *state.Host, found *findings) {
	if !h.Has.IP.IsValid() {
		found.add(fmt.Sprintf("it is not clear which of its IPv4 addresses %v other nodes reach", h.Has.Facts.Addresses), "name the host by that address")
	}
	if h.Has.Managed {
		return // Its routes now include the pod network's.
	}
	for _, claim := range []struct {
		name, flag string
		subnet     netip.Prefix
	}{{"pod", "--pod-subnet", p.Record.Spec.PodSubnet}, {"service", "--service-subnet", p.Record.Spec.ServiceSubnet}} {
		// A route wider than the range, like the default one, only says where the rest of the world is.
		i := slices.IndexFunc(h.Has.Facts.Routes, func(route host.Route) bool {
			return route.To.Bits() >= claim.subnet.Bits() && route.To.Overlaps(claim.subnet)
		})
		next := "move the host to another network"
		if p.Bootstrapping {
			next = "choose another range with " + claim.flag
		}
		if i >= 0 {
			route := h.Has.Facts.Routes[i]
			found.addIgnorable("Overlap", fmt.Sprintf("its network %s on %s overlaps the %s range %s", route.To, route.Interface, claim.name, claim.subnet), next)
		} else if j := slices.IndexFunc(h.Has.Facts.Addresses, claim.subnet.Contains); j >= 0 {
			found.addIgnorable("Overlap", fmt.Sprintf("its address %s lies in the %s range %s", h.Has.Facts.Addresses[j], claim.name, claim.subnet), next)
		}
	}
}

// checkVacant makes sure that nothing of somebody else's would be overwritten.
func (p *Preflight) checkVacant(h *state.Host, found *findings) {
	leave := "or leave the host out"
	if h.Origin != "" {
		leave += " (" + h.Origin + ")"
	}
	if h.Has.Foreign(p.CACertHash) {
		switch dataDir := state.EtcdDataDir(p.Record.Spec); {
		case h.Has.Managed:
			found.add("belongs to another Kubernetes cluster: "+h.Has.Cluster().String(), "run yurtadm reset on it, "+leave)
		case h.Has.CACertHash == "":
			found.add("has the etcd database of another Kubernetes cluster", "move "+dataDir+"/member away, "+leave)
		default:
			found.add("belongs to another Kubernetes cluster", "reinstall it, "+leave)
		}
		return
	}
	if h.Has.Managed {
		return
	}
	runtimes := h.Has.Facts.Runtimes
	if h.Want.CRISocket != "" {
		runtimes = lists.Filter(runtimes, func(path string) bool {
			return !strings.Contains(path, "containerd") && !strings.Contains(path, "docker")
		})
	}
	if len(runtimes) > 0 {
		found.addIgnorable("Runtime", "already has "+strings.Join(runtimes, ", ")+", whose place yurtadm's own would take", "remove that software, "+leave)
	}
	if strings.Contains(h.Want.CRISocket, "containerd") && h.Has.Facts.CgroupfsContainerd {
		found.addIgnorable("Runtime", "its containerd has the cgroup driver cgroupfs, and the kubelet has systemd",
			"set SystemdCgroup = true in its runc options and restart it, or upgrade it to version 2")
	}
	ports := []int{constants.KubeletPort, constants.KubeletHealthzPort, nodeconfig.ViewPort, nodeconfig.BalancerPort, nodeconfig.MirrorPort, nodeconfig.TunnelPort}
	if h.Want.Edge {
		ports = append(ports, nodeconfig.HubPort, nodeconfig.HubHealthPort)
	}
	if h.ControlPlane {
		ports = append(ports, nodeconfig.APIServerPort, nodeconfig.StorePort, nodeconfig.TunnelServerPort, constants.EtcdListenClientPort, constants.EtcdListenPeerPort,
			constants.EtcdMetricsPort, constants.KubeControllerManagerPort, constants.KubeSchedulerPort)
	}
	for _, port := range ports {
		if process, used := h.Has.Facts.Listeners[port]; used {
			found.addIgnorable(fmt.Sprint("Port-", port), fmt.Sprintf("port %d is in use by %s", port, cmp.Or(process, "another program")), "stop that service, "+leave)
		}
	}
	if slices.Contains(h.Has.Facts.UDPPorts, nodeconfig.VXLANPort) {
		found.addIgnorable("Port-8472", fmt.Sprintf("UDP port %d is in use, probably by another VXLAN link", nodeconfig.VXLANPort), "remove it (ip -d link shows which), "+leave)
	}
}

// renameCommand says how a host's node gets another name. The host name has no effect beside --node-name.
func renameCommand(h *state.Host, name string) string {
	if h.Want.Name != "" && !h.Has.Managed {
		return "--node-name " + name
	}
	return "sudo hostnamectl set-hostname " + name
}

// checkMembership compares a host with what the cluster knows of it.
func (p *Preflight) checkMembership(h *state.Host, hosts []*state.Host, found *findings) {
	if listed := state.FindHost(p.Record.Spec, h.Address); listed != nil && listed.Pool != h.Pool {
		found.add(fmt.Sprintf("is in pool %q, not %q", listed.Pool, h.Pool), "move it with yurtadm pool move")
	}
	known := p.Record.Member(h.Address)
	namesake := slices.ContainsFunc(p.Record.Members, func(other state.Member) bool { return other.Node == h.Name() }) // duplicateFinder reports that
	switch {
	case known == nil && !namesake && p.Nodes.Has(h.Name()) && !h.Has.Managed:
		found.add(fmt.Sprintf("the cluster already has a node named %s", h.Name()), "give this one another name: "+renameCommand(h, "NAME"))
	case known != nil && known.Node != h.Name():
		found.add(fmt.Sprintf("joined as %s, but is now called %s", known.Node, h.Name()), "give it its name back: "+renameCommand(h, known.Node))
	}
	if !h.ControlPlane || p.ReplacesControlPlanes {
		return
	}
	// A blank etcd that starts with first-boot settings could found a second cluster.
	started := slices.ContainsFunc(hosts, func(plane *state.Host) bool { return plane.ControlPlane && plane.Has.Managed && plane.Has.EtcdData })
	if started && !h.Has.Managed || !p.Bootstrapping && !h.Has.EtcdData {
		found.add("has lost its etcd data, and init does not replace a control plane", "yurtadm apply does")
	}
	if known != nil && known.IP != h.Has.IP && h.Has.EtcdData {
		found.add(fmt.Sprintf("had the IP address %s and has %s, and init does not move a control plane", known.IP, h.Has.IP), "yurtadm apply does")
	}
	if p.Bootstrapping && known == nil && h.Has.CACertHash != "" && h.Has.Managed {
		found.add("holds the keys of another cluster", "reinstall it")
	}
}

func (p *Preflight) checkCapacity(hosts []*state.Host) error {
	names := p.Nodes.Clone()
	for _, h := range hosts {
		names.Insert(h.Name())
	}
	if capacity := state.NodeCapacity(p.Record.Spec); len(names) > capacity && len(names) > len(p.Nodes) {
		next := "delete nodes that are gone with kubectl delete node; the range cannot grow"
		if p.Bootstrapping {
			next = "choose a wider range with --pod-subnet"
		}
		return fmt.Errorf("the pod range %s holds %s, and this would make %d. Nothing was changed.\n%s",
			p.Record.Spec.PodSubnet, ui.Count(capacity, "node"), len(names), next)
	}
	return nil
}

// Adaptations says how new hosts fall short in ways that yurtadm works around.
func Adaptations(hosts []*state.Host) []string {
	var warnings []string
	for _, kind := range []struct {
		applies func(*state.Host) bool
		text    string
	}{
		{func(h *state.Host) bool { return h.Has.Facts.CgroupV1 }, "cgroup v1, which Kubernetes is phasing out"},
		{func(h *state.Host) bool { return h.Has.Facts.Swap }, "swap is on; pods will not use it"},
		{func(h *state.Host) bool { return !h.Has.Facts.CanRaiseLimits }, "no CAP_SYS_RESOURCE, so system pods are not shielded from the OOM killer"},
		{func(h *state.Host) bool { return h.Has.Facts.Firewall != "" }, "the cluster's ports will be opened in the firewall"},
		{func(h *state.Host) bool { return h.Has.Facts.SELinuxEnforces }, "SELinux enforces, which yurtadm has not been tried with; containers get no labels of their own"},
		{func(h *state.Host) bool { return h.ControlPlane && h.Has.Facts.CPUs < 2 }, "one CPU is little for a control plane"},
	} {
		var addresses []string
		for _, h := range hosts {
			if !h.Has.Managed && kind.applies(h) {
				addresses = append(addresses, h.Address)
			}
		}
		if len(addresses) > 0 {
			warnings = append(warnings, fmt.Sprintf("%s: %s", ui.Some(addresses), kind.text))
		}
	}
	return warnings
}

func (p *Preflight) checkPorts(h *state.Host, found *findings) {
	if blocked := p.Blocked[h.Address]; len(blocked) > 0 {
		found.addIgnorable("Blocked", "cannot reach "+ui.Some(lists.Map(blocked, netip.AddrPort.String)),
			"open those TCP ports in the firewall between the hosts, or add the route")
	}
}
