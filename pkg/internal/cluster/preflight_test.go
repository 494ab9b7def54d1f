package cluster

import (
	"errors"
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/release"
)

func oneDisk(free int64) map[string]host.Disk {
	disks := map[string]host.Disk{}
	for _, f := range folders() {
		disks[f.path] = host.Disk{Device: 1, Free: free, Size: 40 << 30}
	}
	return disks
}

// bareHosts returns two control planes and a node that are fit for a new cluster.
func bareHosts() (*preflight, []*machine) {
	spec := &clusterfile.Cluster{}
	var machines []*machine
	for i := range 3 {
		ip := netip.AddrFrom4([4]byte{192, 168, 0, byte(i + 1)})
		h := clusterfile.Host{Address: ip.String(), ControlPlane: i < 2, Origin: "Clusterfile:14"}
		spec.Hosts = append(spec.Hosts, h)
		machines = append(machines, &machine{Host: h, ip: ip, release: release.Release{Files: []image.File{{}}}, facts: &host.Facts{
			Hostname: fmt.Sprint("host", i+1), MachineID: fmt.Sprint(i), Arch: "amd64", Kernel: "6.1.0-18-amd64", Systemd: true, Memory: 4 << 30, Disks: oneDisk(20 << 30),
			Addresses: []netip.Addr{ip},
			Routes:    []host.Route{{Interface: "eth0", To: netip.MustParsePrefix("0.0.0.0/0")}, {Interface: "eth0", To: netip.MustParsePrefix("10.0.0.0/8")}},
		}})
	}
	spec.Default()
	img := &image.Image{Name: "edge", Files: map[string][]image.File{"amd64": {{}}}}
	return &preflight{record: newRecord(spec, img), founding: true, nodes: sets.New[string]()}, machines
}

func TestPreflightNamesTheHostAndTheCause(t *testing.T) {
	p, machines := bareHosts()
	require.NoError(t, p.all(machines))

	for want, spoil := range map[string]func(m *machine){
		"does not run systemd": func(m *machine) { m.facts.Systemd = false },
		"has an arm64 CPU, and its image is built for amd64": func(m *machine) {
			m.facts.Arch = "arm64"
			m.offer(release.Offer{Files: map[string][]image.File{"amd64": {{}}}})
		},
		`its host name "till_7" cannot be a node's name`: func(m *machine) { m.facts.Hostname = "till_7" },
		"its clock is 7m12s behind yours":                func(m *machine) { m.facts.ClockAhead = -432 * time.Second },
		"runs Linux 4.18.0-553.el8_10.x86_64":            func(m *machine) { m.facts.Kernel = "4.18.0-553.el8_10.x86_64" },
		"its kernel lacks vxlan":                         func(m *machine) { m.facts.MissingModules = []string{"vxlan"} },
		"has 1 GiB of memory":                            func(m *machine) { m.facts.Memory = 1 << 30 },
		"has 4 GiB free for /opt/yurtadm, /var/lib/containerd, /var/lib/kubelet, /var/lib/yurtadm, /var/lib/etcd, and needs 3 GiB beyond the 2 GiB that the kubelet keeps free": func(m *machine) {
			m.facts.Disks = oneDisk(4 << 30)
		},
		"has 100 MiB free for /var/lib/etcd, and needs 512 MiB\n": func(m *machine) {
			m.facts.Disks["/var/lib/etcd"] = host.Disk{Device: 2, Free: 100 << 20, Size: 1 << 30}
		},
		"/opt/yurtadm is on a read-only file system":                       func(m *machine) { m.facts.Disks["/opt/yurtadm"] = host.Disk{Device: 2, ReadOnly: true} },
		"/opt/yurtadm, where programs go, is on a file system with noexec": func(m *machine) { m.facts.Disks["/opt/yurtadm"] = host.Disk{Device: 2, NoExec: true} },
		"it is not clear which of its IPv4 addresses":                      func(m *machine) { m.ip = netip.Addr{} },
		"its address 10.96.0.5 lies in the service range 10.96.0.0/16": func(m *machine) {
			m.facts.Addresses = append(m.facts.Addresses, netip.MustParseAddr("10.96.0.5"))
		},
		"its network 10.209.0.0/24 on eth0 overlaps the pod range": func(m *machine) { m.facts.Routes[1].To = netip.MustParsePrefix("10.209.0.0/24") },
		"already has /usr/bin/dockerd":                             func(m *machine) { m.facts.Runtimes = []string{"/usr/bin/dockerd"} },
		"its containerd has the cgroup driver cgroupfs":            func(m *machine) { m.criSocket, m.facts.CgroupfsContainerd = criSocket, true },
		"port 2379 is in use by etcd (pid 8)":                      func(m *machine) { m.facts.Listeners = map[int]string{2379: "etcd (pid 8)"} },
		"UDP port 8472 is in use":                                  func(m *machine) { m.facts.UDPPorts = []int{53, 8472} },
		"belongs to another Kubernetes cluster":                    func(m *machine) { m.caSum = "other" },
		"holds the keys of another cluster":                        func(m *machine) { m.claimed, m.caSum = true, "other" },
		"is called host1, as 192.168.0.1 is":                       func(m *machine) { m.facts.Hostname = "host1" },
		"has the same machine id as 192.168.0.1":                   func(m *machine) { m.facts.MachineID = "0" },
		"has the address 192.168.0.1, as 192.168.0.1 has":          func(m *machine) { m.ip = netip.MustParseAddr("192.168.0.1") },
	} {
		p, machines := bareHosts()
		spoil(machines[1])
		require.ErrorContains(t, p.all(machines), "1 of 3 hosts is not ready. Nothing was changed.\n\n  192.168.0.2  "+want)
	}
}

func TestASmallRootDiskDoesBesideALargeDataDisk(t *testing.T) {
	p, machines := bareHosts()
	machines[0].facts.Disks["/opt/yurtadm"] = host.Disk{Device: 2, Free: 1 << 30, Size: 4 << 30}
	require.NoError(t, p.all(machines))
}

func TestWhatIsWorkedAroundIsNamed(t *testing.T) {
	_, machines := bareHosts()
	for _, m := range machines {
		m.facts.CanRaiseLimits, m.facts.CPUs = true, 2
	}
	require.Empty(t, adaptations(machines))
	machines[1].facts.SELinuxEnforces, machines[2].facts.Swap = true, true
	require.Regexp(t, `^\[192.168.0.3: swap is on.* 192.168.0.2: SELinux enforces`, fmt.Sprint(adaptations(machines)))
}

func TestPreflightReportsEveryProblemAtOnce(t *testing.T) {
	p, machines := bareHosts()
	machines[0].err = errors.New("cause\nnext step")
	machines[2].facts.Systemd, machines[2].facts.Listeners = false, map[int]string{10250: "", 2379: ""}
	require.EqualError(t, p.all(machines), `2 of 3 hosts are not ready. Nothing was changed.

  192.168.0.1  cause
               next step
  192.168.0.3  does not run systemd
               use a system that does
  192.168.0.3  port 10250 is in use by another program
               stop that service, or leave the host out (Clusterfile:14)`)
}

func TestAReinstalledControlPlaneNeverStartsABlankEtcd(t *testing.T) {
	for _, founding := range []bool{true, false} {
		p, machines := bareHosts()
		p.founding, p.record.Members = founding, []member{{machines[0].Address, "host1", machines[0].ip}, {machines[1].Address, "host2", machines[1].ip}}
		machines[0].traces = traces{claimed: true, etcdData: true, caSum: "ours"}
		require.ErrorContains(t, p.all(machines), "192.168.0.2  has lost its etcd data")

		// One that an interrupted init had not started yet is another matter.
		machines[1].traces = traces{claimed: true, caSum: "ours"}
		require.Equal(t, founding, p.all(machines) == nil)
	}
}

func TestAnInterruptedInitKnowsItsOwnNodes(t *testing.T) {
	p, machines := bareHosts()
	p.record.Members = []member{{machines[0].Address, "host1", machines[0].ip}}
	machines[0].traces, machines[2].traces = traces{claimed: true, caSum: "ours"}, traces{claimed: true, caSum: "ours"}
	require.NoError(t, p.all(machines))
	machines[2].caSum = "theirs"
	require.ErrorContains(t, p.all(machines), "192.168.0.3  belongs to another Kubernetes cluster")
}

func TestANodeOfAnotherYurtadmClusterIsLeftAlone(t *testing.T) {
	p, machines := bareHosts()
	p.founding, p.caSum = false, "ours"
	machines[2].traces = traces{claimed: true, caSum: "theirs"}
	require.ErrorContains(t, p.all(machines[2:]), "belongs to another Kubernetes cluster")
}

func TestAHostMayTakeThePlaceOfANodeThatWasDeleted(t *testing.T) {
	for _, deleted := range []bool{true, false} {
		p, machines := bareHosts()
		p.founding, p.record.Members = false, []member{{"192.168.0.9", "host3", netip.MustParseAddr("192.168.0.9")}}
		p.record.spec.Hosts = append(p.record.spec.Hosts, clusterfile.Host{Address: "192.168.0.9"})
		if !deleted {
			p.nodes.Insert("host3")
		}
		p.record.makeWay(machines[2:], p.nodes)
		require.Equal(t, deleted, p.all(machines[2:]) == nil)
		require.Equal(t, deleted, findHost(p.record.spec, "192.168.0.9") == nil)
	}
}

func TestAFullPodRangeRefusesOnlyNewNodes(t *testing.T) {
	p, machines := bareHosts()
	p.founding, p.record.spec.PodSubnet = false, netip.MustParsePrefix("10.208.0.0/23")
	p.nodes.Insert("a", "b")
	require.ErrorContains(t, p.checkCapacity(machines[2:]), "holds 2 nodes, and this would make 3")
	machines[2].facts.Hostname = "b"
	require.NoError(t, p.checkCapacity(machines[2:]))
}
