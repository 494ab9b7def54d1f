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

// Preflight checks whether hosts can be part of a cluster. It uses only facts that were already collected.
type Preflight struct {
	Record *state.Record
	// Bootstrapping is true while init creates the cluster.
	Bootstrapping bool
	// AllowMissingEtcdData is set by apply and restore, which give a control plane new etcd data if it has none.
	AllowMissingEtcdData bool
	// CustomPodNetwork is true if the image replaces the built-in pod network.
	CustomPodNetwork bool
	// CACertHash and Nodes describe the existing cluster, if any.
	CACertHash string
	Nodes      sets.Set[string]
	// BlockedPorts has the ports that each host needs and cannot reach, by the host's address.
	BlockedPorts map[string][]netip.AddrPort
	// IgnoredChecks lists the checks whose findings are not errors.
	IgnoredChecks []string
	// IgnoredCheckFailures is set by Check to the findings of those checks.
	IgnoredCheckFailures []string
}

// findings collects one host's problems.
type findings []finding

// finding is a cause and a next step. check is set if --ignore-preflight-errors can ignore it.
type finding struct{ check, text string }

func (f *findings) add(cause, next string) { f.addIgnorable("", cause, next) }

func (f *findings) addIgnorable(check, cause, next string) {
	*f = append(*f, finding{check, cause + "\n" + next})
}

// IsCheckIgnored reports whether the values of --ignore-preflight-errors include a check.
func IsCheckIgnored(names []string, check string) bool {
	return check != "" && slices.ContainsFunc(names, func(name string) bool {
		name = strings.TrimSpace(name)
		return strings.EqualFold(name, check) || strings.EqualFold(name, "all")
	})
}

// DescribeClockSkew describes a clock that is too far ahead of or behind a reference clock. It returns "" if the skew
// is acceptable.
func DescribeClockSkew(ahead time.Duration, reference string) string {
	if ahead.Abs() <= nodeconfig.MaxClockSkew {
		return ""
	}
	direction := "ahead of"
	if ahead < 0 {
		direction = "behind"
	}
	return fmt.Sprintf("its clock is %s %s %s, so new certificates would be rejected\nsynchronize the incorrect clock: sudo timedatectl set-ntp true", ahead.Abs(), direction, reference)
}

// Check returns an error that lists every problem of every host.
func (p *Preflight) Check(hosts []*state.Host) error {
	var problems []failure.Problem
	failed, duplicates := 0, newDuplicateHostFinder(p.Record)
	for _, h := range hosts {
		var found findings
		if h.Observed.Err != nil {
			found = findings{{text: h.Observed.Err.Error()}}
		} else {
			p.checkSystem(h, &found)
			p.checkNetwork(h, &found)
			p.checkPorts(h, &found)
			p.checkConflicts(h, &found)
			checkContainerd(h, &found)
			p.checkAgainstRecord(h, hosts, &found)
			duplicates.check(h, &found)
		}
		before := len(problems)
		for _, f := range found {
			if IsCheckIgnored(p.IgnoredChecks, f.check) {
				cause, _, _ := strings.Cut(f.text, "\n")
				p.IgnoredCheckFailures = append(p.IgnoredCheckFailures, h.Address+": "+cause)
			} else {
				problems = append(problems, failure.Problem{Where: h.Address, Text: f.text})
			}
		}
		failed += min(len(problems)-before, 1)
	}
	if failed > 0 {
		return &failure.List{Headline: fmt.Sprintf("%d of %s failed preflight. Nothing was changed.", failed, ui.Count(len(hosts), "host")), Problems: problems}
	}
	return p.checkCapacity(hosts)
}

func (p *Preflight) checkSystem(h *state.Host, found *findings) {
	if !h.Observed.Facts.Systemd {
		found.add("does not run systemd", "use a Linux distribution with systemd")
	}
	if len(h.Desired.Release.Files) == 0 {
		found.add(fmt.Sprintf("has an %s CPU, but the image is built for %s", h.Observed.Facts.Arch, strings.Join(h.Desired.Architectures, " and ")),
			"build the image for this architecture too")
	}
	if !state.IsNodeName(h.Name()) {
		found.add(fmt.Sprintf("its host name %q is not a valid node name", h.Name()),
			"set a name of at most 63 letters, digits, hyphens and dots: "+renameCommand(h, "NAME"))
	}
	if problem := DescribeClockSkew(h.Observed.Facts.ClockAhead, "yours"); problem != "" {
		*found = append(*found, finding{"Clock", problem})
	}
	if kernel, err := version.ParseGeneric(h.Observed.Facts.Kernel); err == nil && kernel.LessThan(version.MajorMinor(5, 13)) {
		found.addIgnorable("SystemVerification", fmt.Sprintf("runs Linux %s, but kube-proxy's nftables mode needs 5.13", h.Observed.Facts.Kernel), "install a newer kernel")
	}
	if missing := h.Observed.Facts.MissingModules; len(missing) > 0 {
		found.addIgnorable("SystemVerification", "is missing the kernel modules "+strings.Join(missing, ", "), "install the kernel's extra modules")
	}
	if h.Observed.Facts.FirewalldUnsaved {
		found.addIgnorable("Firewalld", "firewalld's runtime rules differ from its permanent ones, and opening the cluster's ports reloads it",
			"keep them with firewall-cmd --runtime-to-permanent, or drop them with firewall-cmd --reload")
	}
	if h.Observed.Managed {
		return
	}
	if missing := h.Observed.Facts.MissingCgroups; len(missing) > 0 {
		found.addIgnorable("SystemVerification", "is missing the cgroup controllers "+strings.Join(missing, ", "), adviseOnCgroups(missing))
	}
	if need := int64(constants.ControlPlaneMem) << 20; h.ControlPlane && h.Observed.Facts.Memory < need {
		found.addIgnorable("Mem", fmt.Sprintf("has %s of memory, but a control plane needs %s", ui.Bytes(h.Observed.Facts.Memory), ui.Bytes(need)), "use a larger machine")
	}
	checkDisks(h, found)
}

// adviseOnCgroups returns the next step for missing controllers. Raspberry Pi OS disables memory in its device tree,
// so its cmdline.txt has no argument to remove.
func adviseOnCgroups(missing []string) string {
	const general = "remove cgroup_disable= from the kernel command line or install a kernel that has them, and reboot"
	if slices.Contains(missing, "memory") {
		return "on Raspberry Pi OS, add cgroup_enable=memory to the line in /boot/firmware/cmdline.txt, and reboot\non other systems, " + general
	}
	return general
}

func (p *Preflight) checkNetwork(h *state.Host, found *findings) {
	if !h.Observed.IP.IsValid() {
		found.add(fmt.Sprintf("cannot determine the node IP from its IPv4 addresses %v", h.Observed.Facts.Addresses), "list the host by the address that other nodes can reach")
	}
	if h.Observed.Managed {
		return // A managed host already has the pod network's routes, which would look like conflicts.
	}
	for _, reserved := range []struct {
		name, flag string
		subnet     netip.Prefix
	}{{"pod", "--pod-subnet", p.Record.Spec.PodSubnet}, {"service", "--service-subnet", p.Record.Spec.ServiceSubnet}} {
		// A route that is wider than the subnet, such as the default route, is not a conflict.
		i := slices.IndexFunc(h.Observed.Facts.Routes, func(route host.Route) bool {
			return route.To.Bits() >= reserved.subnet.Bits() && route.To.Overlaps(reserved.subnet)
		})
		next := "move the host to another network"
		if p.Bootstrapping {
			next = "choose another range with " + reserved.flag
		}
		if i >= 0 {
			route := h.Observed.Facts.Routes[i]
			found.addIgnorable("Overlap", fmt.Sprintf("its network %s on %s overlaps the %s subnet %s", route.To, route.Interface, reserved.name, reserved.subnet),
				adviseOnLeftoverInterfaces(h, next, route.Interface))
		} else if j := slices.IndexFunc(h.Observed.Facts.Addresses, reserved.subnet.Contains); j >= 0 {
			found.addIgnorable("Overlap", fmt.Sprintf("its address %s is in the %s subnet %s", h.Observed.Facts.Addresses[j], reserved.name, reserved.subnet),
				adviseOnLeftoverInterfaces(h, next, "kube-ipvs0"))
		}
	}
}

// checkConflicts checks that the install would not overwrite or conflict with another cluster or other software.
func (p *Preflight) checkConflicts(h *state.Host, found *findings) {
	orOmit := "or omit the host"
	if h.DefinedAt != "" {
		orOmit += " (" + h.DefinedAt + ")"
	}
	if h.Observed.BelongsToOtherCluster(p.CACertHash) {
		switch dataDir := state.EtcdDataDir(p.Record.Spec); {
		case h.Observed.Managed:
			found.add("belongs to another Kubernetes cluster: "+h.Observed.Cluster().String(), "run yurtadm reset on it, "+orOmit)
		case h.Observed.CACertHash == "":
			found.add("has the etcd database of another Kubernetes cluster", "move "+dataDir+"/member to another location, "+orOmit)
		default:
			found.add("belongs to another Kubernetes cluster", "reinstall it, "+orOmit)
		}
		return
	}
	if h.Observed.Managed {
		return
	}
	p.checkLeftovers(h, found)
	runtimes := h.Observed.Facts.Runtimes
	if h.Desired.CRISocket != "" { // The host keeps its own container runtime.
		runtimes = lists.Filter(runtimes, func(path string) bool {
			return !strings.Contains(path, "containerd") && !strings.Contains(path, "docker")
		})
	}
	if len(runtimes) > 0 {
		found.addIgnorable("Runtime", "already has "+strings.Join(runtimes, ", ")+", which conflicts with the programs that yurtadm installs", "remove that software, "+orOmit)
	}
	if strings.Contains(h.Desired.CRISocket, "containerd") && h.Observed.Facts.CgroupfsContainerd {
		found.addIgnorable("Runtime", "its containerd uses the cgroup driver cgroupfs, but the kubelet uses systemd",
			"set SystemdCgroup = true in its runc options and restart it, or upgrade it to version 2")
	}
	ports := []int{constants.KubeletPort, constants.KubeletHealthzPort, nodeconfig.APIViewPort, nodeconfig.BalancerPort, nodeconfig.MirrorPort, nodeconfig.TunnelPort}
	if h.Desired.Edge {
		ports = append(ports, nodeconfig.YurthubPort, nodeconfig.YurthubHealthPort)
	}
	if h.ControlPlane {
		ports = append(ports, nodeconfig.APIServerPort, nodeconfig.StorePort, nodeconfig.TunnelServerPort, constants.EtcdListenClientPort, constants.EtcdListenPeerPort,
			constants.EtcdMetricsPort, constants.KubeControllerManagerPort, constants.KubeSchedulerPort)
	} else {
		for _, port := range nodeconfig.SitePorts() {
			if ports = append(ports, int(port)); slices.Contains(h.Observed.Facts.UDPPorts, int(port)) {
				found.addIgnorable(fmt.Sprint("Port-", port), fmt.Sprintf("UDP port %d is in use", port), "stop that service (ss -ulpn shows which), "+orOmit)
			}
		}
	}
	for _, port := range ports {
		if process, used := h.Observed.Facts.Listeners[port]; used {
			found.addIgnorable(fmt.Sprint("Port-", port), fmt.Sprintf("port %d is in use by %s", port, cmp.Or(process, "another program")), "stop that service, "+orOmit)
		}
	}
	if slices.Contains(h.Observed.Facts.UDPPorts, nodeconfig.VXLANPort) {
		found.addIgnorable("Port-8472", fmt.Sprintf("UDP port %d is in use, probably by another VXLAN interface", nodeconfig.VXLANPort),
			adviseOnLeftoverInterfaces(h, "remove it (ip -d link shows which), "+orOmit, "flannel.1", "cilium_vxlan"))
	}
}

// renameCommand returns the command or flag that changes a host's node name. --node-name overrides the host name.
func renameCommand(h *state.Host, name string) string {
	if h.Desired.Name != "" && !h.Observed.Managed {
		return "--node-name " + name
	}
	return "sudo hostnamectl set-hostname " + name
}

// checkAgainstRecord compares a host with the cluster record and the existing Nodes.
func (p *Preflight) checkAgainstRecord(h *state.Host, hosts []*state.Host, found *findings) {
	if specHost := state.FindHost(p.Record.Spec, h.Address); specHost != nil && specHost.Pool != h.Pool {
		found.add(fmt.Sprintf("is in pool %q, not %q", specHost.Pool, h.Pool), "move it with yurtadm pool move")
	}
	recorded := p.Record.HostEntry(h.Address)
	nameTaken := slices.ContainsFunc(p.Record.HostEntries, func(other state.HostEntry) bool { return other.Node == h.Name() }) // duplicateHostFinder reports that
	switch {
	case recorded == nil && !nameTaken && p.Nodes.Has(h.Name()) && !h.Observed.Managed:
		found.add(fmt.Sprintf("the cluster already has a node named %s", h.Name()), "rename this host: "+renameCommand(h, "NAME"))
	case recorded != nil && recorded.Node != h.Name():
		found.add(fmt.Sprintf("joined as %s, but is now named %s", recorded.Node, h.Name()), "restore its name: "+renameCommand(h, recorded.Node))
	}
	if !h.ControlPlane || p.AllowMissingEtcdData {
		return
	}
	// An etcd that starts without data and with bootstrap flags could create a second cluster.
	started := slices.ContainsFunc(hosts, func(controlPlane *state.Host) bool {
		return controlPlane.ControlPlane && controlPlane.Observed.Managed && controlPlane.Observed.HasEtcdData
	})
	if started && !h.Observed.Managed || !p.Bootstrapping && !h.Observed.HasEtcdData {
		found.add("has lost its etcd data, and init does not replace a control plane", "run yurtadm apply")
	}
	if recorded != nil && recorded.IP != h.Observed.IP && h.Observed.HasEtcdData {
		found.add(fmt.Sprintf("its IP address changed from %s to %s, and init does not change a control plane's address", recorded.IP, h.Observed.IP), "run yurtadm apply")
	}
	if p.Bootstrapping && recorded == nil && h.Observed.CACertHash != "" && h.Observed.Managed {
		found.add("has the keys of another cluster", "reinstall it")
	}
}

func (p *Preflight) checkCapacity(hosts []*state.Host) error {
	names := p.Nodes.Clone()
	for _, h := range hosts {
		names.Insert(h.Name())
	}
	if capacity := p.Record.Spec.NodeCapacity(); len(names) > capacity && len(names) > len(p.Nodes) {
		next := "delete unused nodes with kubectl delete node; the range cannot be expanded"
		if p.Bootstrapping {
			next = "choose a larger range with --pod-subnet"
		}
		return fmt.Errorf("the pod subnet %s has capacity for %s, but the cluster would have %d. Nothing was changed.\n%s",
			p.Record.Spec.PodSubnet, ui.Count(capacity, "node"), len(names), next)
	}
	return nil
}

// HostWarnings returns warnings about limitations of new hosts that do not prevent the install.
func HostWarnings(hosts []*state.Host) []string {
	var warnings []string
	for _, warning := range []struct {
		applies func(*state.Host) bool
		text    string
	}{
		{func(h *state.Host) bool { return h.Observed.Facts.CgroupV1 }, "uses cgroup v1, which is deprecated in Kubernetes"},
		{func(h *state.Host) bool { return h.Observed.Facts.Swap }, "swap is on; pods will not use it"},
		{func(h *state.Host) bool { return !h.Observed.Facts.CanRaiseLimits }, "no CAP_SYS_RESOURCE, so system pods are not protected from the OOM killer"},
		{func(h *state.Host) bool { return h.Observed.Facts.NoTCFilter }, "the kernel is missing bpf(2), sch_ingress or cls_bpf, so only nftables rules reserve the loopback ports for root"},
		{func(h *state.Host) bool { return h.Observed.Facts.AlwaysSYNCookies }, "net.ipv4.tcp_syncookies is 2, so any user can accept connections on a loopback port whose service is down; set it to 1"},
		{func(h *state.Host) bool { return h.Observed.Facts.Firewall != "" }, "the cluster's ports will be opened in the firewall"},
		{func(h *state.Host) bool { return h.Observed.Facts.SELinuxEnforces }, "SELinux is enforcing, which yurtadm has not been tested with; containers get no separate SELinux labels"},
		{func(h *state.Host) bool { return h.ControlPlane && h.Observed.Facts.CPUs < 2 }, "2 CPUs are recommended for a control plane"},
	} {
		var addresses []string
		for _, h := range hosts {
			if !h.Observed.Managed && warning.applies(h) {
				addresses = append(addresses, h.Address)
			}
		}
		if len(addresses) > 0 {
			warnings = append(warnings, fmt.Sprintf("%s: %s", ui.JoinTruncated(addresses), warning.text))
		}
	}
	return warnings
}

// AddressConflictWarnings returns warnings about new nodes that have the same IP address as an API server, which can
// happen at another site. Such a node can run pods, so this is not an error.
func AddressConflictWarnings(hosts []*state.Host, cluster nodeconfig.Cluster) (warnings []string) {
	for _, h := range hosts {
		if !h.Observed.Managed && !h.ControlPlane && cluster.IsAPIServerName(h.Observed.IP.String()) {
			warnings = append(warnings, fmt.Sprintf("%s: its address %s is also an API server address, so its kubelet gets no serving certificate, "+
				"and kubectl logs and exec will fail on it; give the host another address", h.Address, h.Observed.IP))
		}
	}
	return warnings
}

func (p *Preflight) checkPorts(h *state.Host, found *findings) {
	if blocked := p.BlockedPorts[h.Address]; len(blocked) > 0 {
		found.addIgnorable("Blocked", "cannot reach "+ui.JoinTruncated(lists.Map(blocked, netip.AddrPort.String)),
			"open those TCP ports in the firewall between the hosts, or add the route")
	}
}
