package host

import (
	"context"
	_ "embed"
	"encoding/binary"
	"fmt"
	"math/bits"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"
)

//go:embed facts.sh
var factsScript string

// FirewalldFunctions is a prefix for scripts. It defines firewalld_has_runtime_rules, which checks whether reloading
// firewalld would change rules that are not yurtadm's.
//
//go:embed firewalld.sh
var FirewalldFunctions string

// Facts describes a host's hardware, operating system and network.
type Facts struct {
	Hostname  string // in lower case
	MachineID string
	Arch      string // as GOARCH for amd64 and arm64, and otherwise as uname prints it
	Kernel    string
	CPUs      int
	Memory    int64 // bytes
	// Disks has the file system of each requested directory.
	Disks map[string]Disk
	// ClockAhead is how far the host's clock is ahead of the local clock.
	ClockAhead time.Duration

	Systemd  bool
	CgroupV1 bool
	Swap     bool
	// MissingCgroups are the cgroup controllers that a node needs and that are not enabled.
	MissingCgroups []string
	// Firewall is the host's active firewall, if any.
	Firewall                        Firewall
	NetworkManager, SELinuxEnforces bool
	// FirewalldUnsaved is true if yurtadm's ports are not yet open in firewalld, and the reload that opens them
	// would change its runtime rules.
	FirewalldUnsaved bool
	// CanRaiseLimits is false without CAP_SYS_RESOURCE, as in many containers.
	CanRaiseLimits bool
	// ResolvConf is the file that lists the DNS servers that pods can reach, if there is one.
	ResolvConf     string
	MissingModules []string
	// NoTCFilter is true if the kernel is known to be unable to run a BPF program as a tc filter.
	NoTCFilter bool
	// AlwaysSYNCookies is true if net.ipv4.tcp_syncookies is 2.
	AlwaysSYNCookies bool
	// Runtimes are paths of container runtimes and Kubernetes programs.
	Runtimes []string
	// CgroupfsContainerd is true for a containerd that uses the cgroupfs driver, and is too old to report that to
	// the kubelet.
	CgroupfsContainerd bool
	// Containerd is set only for `join --cri-socket`, which uses the host's existing container runtime.
	Containerd *Containerd

	Addresses []netip.Addr // IPv4, without loopback
	Routes    []Route
	// Listeners has the TCP ports in use, each with its process if that is known.
	Listeners map[int]string
	UDPPorts  []int
}

// Firewall is a program that manages a host's packet filter.
type Firewall string

// The supported firewalls.
const (
	Firewalld Firewall = "firewalld"
	UFW       Firewall = "ufw"
)

// Disk is a file system. Sizes are in bytes.
type Disk struct {
	Device           uint64
	Free, Size       int64
	ReadOnly, NoExec bool
}

// Route is one IPv4 route of the main table.
type Route struct {
	Interface string
	To        netip.Prefix
}

// GatherFacts collects a host's facts, including the disks of dirs, whose names must not contain spaces.
func GatherFacts(ctx context.Context, h Host, dirs ...string) (*Facts, error) {
	requestedAt := time.Now()
	out, err := Output(ctx, h, Script(FirewalldFunctions+factsScript, dirs...))
	if err != nil {
		return nil, err
	}
	return parseFacts(string(out), requestedAt)
}

func parseFacts(out string, requestedAt time.Time) (*Facts, error) {
	f := &Facts{Listeners: map[int]string{}, Disks: map[string]Disk{}}
	for line := range strings.Lines(out) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		if err := f.set(key, value, requestedAt); err != nil {
			return nil, fmt.Errorf("cannot parse the host fact %q: %w", strings.TrimSpace(line), err)
		}
	}
	return f, nil
}

func (f *Facts) set(key, value string, requestedAt time.Time) (err error) {
	const capSysResource = 24
	var n int64
	switch key {
	case "hostname":
		f.Hostname = strings.ToLower(value)
	case "machine":
		f.Arch = goArch(value)
	case "kernel":
		f.Kernel = value
	case "machine-id":
		f.MachineID = value
	case "time":
		n, err = strconv.ParseInt(value, 10, 64)
		f.ClockAhead = time.Unix(n, 0).Sub(requestedAt.Truncate(time.Second))
	case "cpus":
		f.CPUs, err = strconv.Atoi(value)
	case "cgroup":
		f.setCgroups(value)
	case "disk":
		err = f.addDisk(value)
	case "firewall":
		f.Firewall = Firewall(value)
	case "firewalld-unsaved":
		f.FirewalldUnsaved = true
	case "network-manager":
		f.NetworkManager = true
	case "selinux":
		f.SELinuxEnforces = true
	case "memory-kib":
		n, err = strconv.ParseInt(value, 10, 64)
		f.Memory = n << 10
	case "swap-kib":
		f.Swap = value != "0"
	case "capabilities":
		n, err = strconv.ParseInt(value, 16, 64)
		f.CanRaiseLimits = n&(1<<capSysResource) != 0
	case "systemd":
		f.Systemd = true
	case "resolv-conf":
		f.ResolvConf = value
	case "missing-module":
		f.MissingModules = append(f.MissingModules, value)
	case "no-tc-filter":
		f.NoTCFilter = true
	case "syncookies":
		f.AlwaysSYNCookies = value == "2"
	case "runtime":
		f.Runtimes = append(f.Runtimes, value)
	case "containerd":
		f.CgroupfsContainerd = true
	case "address":
		var address netip.Addr
		if address, err = netip.ParseAddr(value); address.IsGlobalUnicast() && !slices.Contains(f.Addresses, address) {
			f.Addresses = append(f.Addresses, address)
		}
	case "route":
		var route Route
		route, err = parseRoute(value)
		f.Routes = append(f.Routes, route)
	case "listening":
		n, err = strconv.ParseInt(value, 16, 32)
		f.Listeners[int(n)] = ""
	case "udp":
		n, err = strconv.ParseInt(value, 16, 32)
		f.UDPPorts = append(f.UDPPorts, int(n))
	case "listener":
		port, process, _ := strings.Cut(value, " ")
		n, err = strconv.ParseInt(port, 10, 32)
		f.Listeners[int(n)] = process
	}
	return err
}

// setCgroups requires the same controllers as kubeadm. cpuacct, devices and freezer are required only with cgroup v1,
// because v2 has them built in.
func (f *Facts) setCgroups(row string) {
	fields, required := strings.Fields(row), []string{"cpu", "cpuset", "memory", "pids"}
	if f.CgroupV1 = !slices.Contains(fields, "cgroup2fs"); f.CgroupV1 {
		required = append(required, "cpuacct", "devices", "freezer")
	}
	for _, controller := range required {
		if !slices.Contains(fields, controller) {
			f.MissingCgroups = append(f.MissingCgroups, controller)
		}
	}
}

func (f *Facts) addDisk(row string) error {
	var (
		disk         Disk
		dir, options string
		block        int64
	)
	_, err := fmt.Sscan(row, &dir, &disk.Device, &disk.Free, &disk.Size, &block, &options)
	disk.Free, disk.Size = disk.Free*block, disk.Size*block
	disk.ReadOnly, disk.NoExec = strings.Contains(options, ",ro,"), strings.Contains(options, ",noexec,")
	f.Disks[dir] = disk
	return err
}

func goArch(machine string) string {
	switch machine {
	case "x86_64":
		return "amd64"
	case "aarch64":
		return "arm64"
	}
	return machine
}

// parseRoute reads a row of /proc/net/route, whose addresses are in the byte order of the CPU:
// little-endian on all supported architectures.
func parseRoute(row string) (Route, error) {
	var (
		route             Route
		to, mask          uint32
		via, flags        uint32
		refs, use, metric int64
	)
	_, err := fmt.Sscanf(row, "%s %x %x %x %d %d %d %x", &route.Interface, &to, &via, &flags, &refs, &use, &metric, &mask)
	address := [4]byte(binary.LittleEndian.AppendUint32(nil, to))
	route.To = netip.PrefixFrom(netip.AddrFrom4(address), bits.OnesCount32(mask))
	return route, err
}

// ClusterAddress picks the address at which other nodes reach the host. That is the first candidate that the
// host has, or else (behind a forwarded port) the address on the default route's interface, or else its only
// address.
func (f *Facts) ClusterAddress(candidates ...netip.Addr) (netip.Addr, bool) {
	for _, address := range candidates {
		if slices.Contains(f.Addresses, address) {
			return address, true
		}
	}
	if i := slices.IndexFunc(f.Routes, func(r Route) bool { return r.To.Bits() == 0 }); i >= 0 {
		for _, route := range f.Routes {
			if route.Interface != f.Routes[i].Interface || route.To.Bits() == 0 {
				continue
			}
			if j := slices.IndexFunc(f.Addresses, route.To.Contains); j >= 0 {
				return f.Addresses[j], true
			}
		}
	}
	if len(f.Addresses) == 1 {
		return f.Addresses[0], true
	}
	return netip.Addr{}, false
}
