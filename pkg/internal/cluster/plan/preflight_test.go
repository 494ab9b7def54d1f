package plan

import (
	"errors"
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/sets"
	kubeadm "k8s.io/kubernetes/cmd/kubeadm/app/apis/kubeadm/v1beta4"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/release"
)

func oneDisk(free int64) map[string]host.Disk {
	disks := map[string]host.Disk{}
	for _, f := range state.RequiredDirs() {
		disks[f.Path] = host.Disk{Device: 1, Free: free, Size: 40 << 30}
	}
	return disks
}

// newValidHost returns a host that is not set up and passes preflight.
func newValidHost(specHost clusterfile.Host, ip netip.Addr, hostname, machineID string) *state.Host {
	return &state.Host{Host: specHost, Desired: state.DesiredHost{Release: release.Release{Files: []image.File{{}}}}, Observed: state.ObservedHost{IP: ip, Facts: &host.Facts{
		Hostname: hostname, MachineID: machineID, Arch: "amd64", Kernel: "6.1.0-18-amd64", Systemd: true, Memory: 4 << 30, Disks: oneDisk(20 << 30),
		Addresses: []netip.Addr{ip},
		Routes:    []host.Route{{Interface: "eth0", To: netip.MustParsePrefix("0.0.0.0/0")}, {Interface: "eth0", To: netip.MustParsePrefix("10.0.0.0/8")}},
	}}}
}

// newPreflightFixture returns two control planes and a node that pass preflight for a new cluster.
func newPreflightFixture() (*Preflight, []*state.Host) {
	spec := &clusterfile.Cluster{}
	var hosts []*state.Host
	for i := range 3 {
		ip := netip.AddrFrom4([4]byte{192, 168, 0, byte(i + 1)})
		spec.Hosts = append(spec.Hosts, clusterfile.Host{Address: ip.String(), ControlPlane: i < 2, DefinedAt: "Clusterfile:14"})
		hosts = append(hosts, newValidHost(spec.Hosts[i], ip, fmt.Sprint("host", i+1), fmt.Sprint(i)))
	}
	spec.Default()
	return &Preflight{Record: &state.Record{Spec: spec}, CACertHash: "ours", Bootstrapping: true, Nodes: sets.New[string]()}, hosts
}

func markManaged(h *state.Host, caCertHash string) {
	h.Observed.Managed, h.Observed.CACertHash = true, caCertHash
}

func TestLeftoverEtcdDataIsReportedWithItsPath(t *testing.T) {
	p, hosts := newPreflightFixture()
	p.Record.Spec.Kubeadm = &kubeadm.ClusterConfiguration{Etcd: kubeadm.Etcd{Local: &kubeadm.LocalEtcd{DataDir: "/data/etcd"}}}
	hosts[0].Observed.HasEtcdData = true
	require.Regexp(t, `(?s)1 of 3 hosts.*has the etcd database of another.*/data/etcd/member`, p.Check(hosts))
}

func TestPreflightNamesTheHostAndTheCause(t *testing.T) {
	p, hosts := newPreflightFixture()
	require.NoError(t, p.Check(hosts))

	for want, breakHost := range map[string]func(m *state.Host){
		"does not run systemd": func(m *state.Host) { m.Observed.Facts.Systemd = false },
		"has an arm64 CPU, but the image is built for amd64": func(m *state.Host) {
			m.Observed.Facts.Arch = "arm64"
			m.SelectRelease(release.MultiArch{Files: map[string][]image.File{"amd64": {{}}}})
		},
		`its host name "till_7" is not a valid node name`: func(m *state.Host) { m.Observed.Facts.Hostname = "till_7" },
		"its clock is 7m12s behind yours":                 func(m *state.Host) { m.Observed.Facts.ClockAhead = -432 * time.Second },
		"runs Linux 4.18.0-553.el8_10.x86_64":             func(m *state.Host) { m.Observed.Facts.Kernel = "4.18.0-553.el8_10.x86_64" },
		"is missing the kernel modules vxlan":             func(m *state.Host) { m.Observed.Facts.MissingModules = []string{"vxlan"} },
		"has 1 GiB of memory":                             func(m *state.Host) { m.Observed.Facts.Memory = 1 << 30 },
		"has 4 GiB free for /opt/yurtadm, /var/lib/containerd, /var/lib/kubelet, /var/lib/yurtadm, /var/lib/etcd, but needs 3 GiB in addition to the 2 GiB that the kubelet keeps free": func(m *state.Host) {
			m.Observed.Facts.Disks = oneDisk(4 << 30)
		},
		"has 100 MiB free for /var/lib/etcd, but needs 512 MiB\n": func(m *state.Host) {
			m.Observed.Facts.Disks["/var/lib/etcd"] = host.Disk{Device: 2, Free: 100 << 20, Size: 1 << 30}
		},
		"/opt/yurtadm is on a read-only file system":                                          func(m *state.Host) { m.Observed.Facts.Disks["/opt/yurtadm"] = host.Disk{Device: 2, ReadOnly: true} },
		"/opt/yurtadm, where programs are installed, is on a file system mounted with noexec": func(m *state.Host) { m.Observed.Facts.Disks["/opt/yurtadm"] = host.Disk{Device: 2, NoExec: true} },
		"cannot determine the node IP":                                                        func(m *state.Host) { m.Observed.IP = netip.Addr{} },
		"its address 10.96.0.5 is in the service subnet 10.96.0.0/16": func(m *state.Host) {
			m.Observed.Facts.Addresses = append(m.Observed.Facts.Addresses, netip.MustParseAddr("10.96.0.5"))
		},
		"its network 10.209.0.0/24 on eth0 overlaps the pod subnet": func(m *state.Host) { m.Observed.Facts.Routes[1].To = netip.MustParsePrefix("10.209.0.0/24") },
		"already has /usr/bin/dockerd":                              func(m *state.Host) { m.Observed.Facts.Runtimes = []string{"/usr/bin/dockerd"} },
		"its containerd uses the cgroup driver cgroupfs":            func(m *state.Host) { m.Desired.CRISocket, m.Observed.Facts.CgroupfsContainerd = state.CRISocket, true },
		"port 2379 is in use by etcd (pid 8)":                       func(m *state.Host) { m.Observed.Facts.Listeners = map[int]string{2379: "etcd (pid 8)"} },
		"UDP port 8472 is in use":                                   func(m *state.Host) { m.Observed.Facts.UDPPorts = []int{53, 8472} },
		"belongs to another Kubernetes cluster":                     func(m *state.Host) { m.Observed.CACertHash = "other" },
		"has the keys of another cluster":                           func(m *state.Host) { m.Observed.Managed, m.Observed.CACertHash = true, "ours" },
		"has the same name (host1) as 192.168.0.1":                  func(m *state.Host) { m.Observed.Facts.Hostname = "host1" },
		"has the same machine ID as 192.168.0.1":                    func(m *state.Host) { m.Observed.Facts.MachineID = "0" },
		"has the same IP address (192.168.0.1) as 192.168.0.1":      func(m *state.Host) { m.Observed.IP = netip.MustParseAddr("192.168.0.1") },
	} {
		p, hosts := newPreflightFixture()
		breakHost(hosts[1])
		require.ErrorContains(t, p.Check(hosts), "1 of 3 hosts failed preflight. Nothing was changed.\n\n  192.168.0.2  "+want)
	}
}

func TestMissingCgroupControllerIsRejectedWithTheKernelArgument(t *testing.T) {
	p, hosts := newPreflightFixture()
	hosts[2].Observed.Facts.MissingCgroups = []string{"memory"}
	require.Regexp(t, `192.168.0.3  is missing the cgroup controllers memory\n.*add cgroup_enable=memory`, p.Check(hosts))
	hosts[2].Observed.Facts.MissingCgroups = []string{"cpuset", "pids"}
	require.Regexp(t, `controllers cpuset, pids\n +remove cgroup_disable=`, p.Check(hosts))
	hosts[2].Observed.Managed = true
	require.NotContains(t, fmt.Sprint(p.Check(hosts)), "cgroup", "a node that has joined must not block apply")
	hosts[2].Observed.Managed = false
	p.IgnoredChecks = []string{"SystemVerification"}
	require.NoError(t, p.Check(hosts))
}

func TestSmallRootDiskPassesWithLargeDataDisk(t *testing.T) {
	p, hosts := newPreflightFixture()
	hosts[0].Observed.Facts.Disks["/opt/yurtadm"] = host.Disk{Device: 2, Free: 1 << 30, Size: 4 << 30}
	require.NoError(t, p.Check(hosts))
}

func TestHostLimitationsProduceWarnings(t *testing.T) {
	_, hosts := newPreflightFixture()
	for _, m := range hosts {
		m.Observed.Facts.CanRaiseLimits, m.Observed.Facts.CPUs = true, 2
	}
	require.Empty(t, HostWarnings(hosts))
	hosts[1].Observed.Facts.SELinuxEnforces, hosts[2].Observed.Facts.Swap = true, true
	require.Regexp(t, `^\[192.168.0.3: swap is on.* 192.168.0.2: SELinux is enforcing`, fmt.Sprint(HostWarnings(hosts)))
}

func TestKernelThatCannotFullyReserveLoopbackPortsOnlyWarns(t *testing.T) {
	p, hosts := newPreflightFixture()
	hosts[1].Observed.Facts.NoTCFilter, hosts[2].Observed.Facts.AlwaysSYNCookies = true, true
	require.NoError(t, p.Check(hosts))
	require.Regexp(t, `192.168.0.2: the kernel is missing bpf.* 192.168.0.3: net.ipv4.tcp_syncookies is 2`, fmt.Sprint(HostWarnings(hosts)))
}

func TestNewNodeWithControlPlaneAddressWarns(t *testing.T) {
	_, hosts := newPreflightFixture()
	cluster := nodeconfig.Cluster{ControlPlanes: []nodeconfig.Endpoint{{Host: hosts[0].Observed.IP.String()}}}
	require.Empty(t, AddressConflictWarnings(hosts, cluster))
	hosts[2].Observed.IP = hosts[0].Observed.IP
	require.Regexp(t, `^\[192.168.0.3: its address 192.168.0.1 is also an API server address`, fmt.Sprint(AddressConflictWarnings(hosts, cluster)))
}

func TestPreflightReportsEveryProblemAtOnce(t *testing.T) {
	p, hosts := newPreflightFixture()
	hosts[0].Observed.Err = errors.New("cause\nnext step")
	hosts[2].Observed.Facts.Systemd, hosts[2].Observed.Facts.Listeners = false, map[int]string{10250: "", 2379: ""}
	require.EqualError(t, p.Check(hosts), `2 of 3 hosts failed preflight. Nothing was changed.

  192.168.0.1  cause
               next step
  192.168.0.3  does not run systemd
               use a Linux distribution with systemd
  192.168.0.3  port 10250 is in use by another program
               stop that service, or omit the host (Clusterfile:14)`)
}

func TestReinstalledControlPlaneNeverStartsEmptyEtcd(t *testing.T) {
	for _, bootstrapping := range []bool{true, false} {
		p, hosts := newPreflightFixture()
		p.Bootstrapping, p.Record.HostEntries = bootstrapping, []state.HostEntry{{Address: hosts[0].Address, Node: "host1", IP: hosts[0].Observed.IP}, {Address: hosts[1].Address, Node: "host2", IP: hosts[1].Observed.IP}}
		markManaged(hosts[0], "ours")
		hosts[0].Observed.HasEtcdData = true
		require.ErrorContains(t, p.Check(hosts), "192.168.0.2  has lost its etcd data")

		// A control plane that an interrupted init has not started yet is allowed.
		markManaged(hosts[1], "ours")
		require.Equal(t, bootstrapping, p.Check(hosts) == nil)
	}
}

func TestInterruptedInitAcceptsItsOwnNodes(t *testing.T) {
	p, hosts := newPreflightFixture()
	p.Record.HostEntries = []state.HostEntry{{Address: hosts[0].Address, Node: "host1", IP: hosts[0].Observed.IP}}
	markManaged(hosts[0], "ours")
	markManaged(hosts[2], "ours")
	require.NoError(t, p.Check(hosts))
	hosts[2].Observed.CACertHash = "theirs"
	require.ErrorContains(t, p.Check(hosts), "192.168.0.3  belongs to another Kubernetes cluster")
}

func TestNodeOfAnotherYurtadmClusterIsRejected(t *testing.T) {
	p, hosts := newPreflightFixture()
	p.Bootstrapping, p.CACertHash = false, "ours"
	markManaged(hosts[2], "theirs")
	require.ErrorContains(t, p.Check(hosts[2:]), "belongs to another Kubernetes cluster")
}

func TestHostCanReplaceDeletedNode(t *testing.T) {
	for _, deleted := range []bool{true, false} {
		p, hosts := newPreflightFixture()
		p.Bootstrapping, p.Record.HostEntries = false, []state.HostEntry{{Address: "192.168.0.9", Node: "host3", IP: netip.MustParseAddr("192.168.0.9")}}
		p.Record.Spec.Hosts = append(p.Record.Spec.Hosts, clusterfile.Host{Address: "192.168.0.9"})
		if !deleted {
			p.Nodes.Insert("host3")
		}
		RemoveReplacedHosts(p.Record, hosts[2:], p.Nodes)
		require.Equal(t, deleted, p.Check(hosts[2:]) == nil)
		require.Equal(t, deleted, state.FindHost(p.Record.Spec, "192.168.0.9") == nil)
	}
}

func TestFullPodSubnetRejectsOnlyNewNodes(t *testing.T) {
	p, hosts := newPreflightFixture()
	p.Bootstrapping, p.Record.Spec.PodSubnet = false, netip.MustParsePrefix("10.208.0.0/23")
	p.Nodes.Insert("a", "b")
	require.ErrorContains(t, p.checkCapacity(hosts[2:]), "has capacity for 2 nodes, but the cluster would have 3")
	hosts[2].Observed.Facts.Hostname = "b"
	require.NoError(t, p.checkCapacity(hosts[2:]))
}

func TestOnlyNamedChecksCanBeIgnored(t *testing.T) {
	p, hosts := newPreflightFixture()
	hosts[2].Observed.Facts.Listeners, hosts[2].Observed.Facts.Disks, p.IgnoredChecks = map[int]string{10250: ""}, oneDisk(1), []string{"port-10250"}
	require.ErrorContains(t, p.Check(hosts), "has 1 B free")
	require.Equal(t, []string{"192.168.0.3: port 10250 is in use by another program"}, p.IgnoredCheckFailures)
	p.IgnoredChecks = []string{"all"}
	require.NoError(t, p.Check(hosts))
	hosts[2].Observed.CACertHash = "theirs"
	require.ErrorContains(t, p.Check(hosts), "belongs to another Kubernetes cluster")
}

func TestNodeNameFlagConflictSuggestsFlagNotHostname(t *testing.T) {
	for _, name := range []string{"taken", "host1"} {
		p, hosts := newPreflightFixture()
		p.Nodes.Insert("taken")
		hosts[2].Desired.Name = name
		err := p.Check(hosts)
		require.ErrorContains(t, err, "--node-name NAME")
		require.NotContains(t, err.Error(), "hostnamectl")
	}
}
