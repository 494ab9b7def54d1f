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
	"github.com/yurtadm/yurtadm/pkg/internal/release"
)

func oneDisk(free int64) map[string]host.Disk {
	disks := map[string]host.Disk{}
	for _, f := range state.Folders() {
		disks[f.Path] = host.Disk{Device: 1, Free: free, Size: 40 << 30}
	}
	return disks
}

// fitHost returns a blank host that passes preflight.
func fitHost(listed clusterfile.Host, ip netip.Addr, hostname, machineID string) *state.Host {
	return &state.Host{Host: listed, Want: state.DesiredHost{Release: release.Release{Files: []image.File{{}}}}, Has: state.ObservedHost{IP: ip, Facts: &host.Facts{
		Hostname: hostname, MachineID: machineID, Arch: "amd64", Kernel: "6.1.0-18-amd64", Systemd: true, Memory: 4 << 30, Disks: oneDisk(20 << 30),
		Addresses: []netip.Addr{ip},
		Routes:    []host.Route{{Interface: "eth0", To: netip.MustParsePrefix("0.0.0.0/0")}, {Interface: "eth0", To: netip.MustParsePrefix("10.0.0.0/8")}},
	}}}
}

// bareHosts returns two control planes and a node that are fit for a new cluster.
func bareHosts() (*Preflight, []*state.Host) {
	spec := &clusterfile.Cluster{}
	var hosts []*state.Host
	for i := range 3 {
		ip := netip.AddrFrom4([4]byte{192, 168, 0, byte(i + 1)})
		spec.Hosts = append(spec.Hosts, clusterfile.Host{Address: ip.String(), ControlPlane: i < 2, Origin: "Clusterfile:14"})
		hosts = append(hosts, fitHost(spec.Hosts[i], ip, fmt.Sprint("host", i+1), fmt.Sprint(i)))
	}
	spec.Default()
	return &Preflight{Record: &state.Record{Spec: spec}, CACertHash: "ours", Bootstrapping: true, Nodes: sets.New[string]()}, hosts
}

func setUp(h *state.Host, caCertHash string) { h.Has.Managed, h.Has.CACertHash = true, caCertHash }

func TestALeftoverDatabaseIsRefusedByItsPath(t *testing.T) {
	p, hosts := bareHosts()
	p.Record.Spec.Kubeadm = &kubeadm.ClusterConfiguration{Etcd: kubeadm.Etcd{Local: &kubeadm.LocalEtcd{DataDir: "/data/etcd"}}}
	hosts[0].Has.EtcdData = true
	require.Regexp(t, `(?s)1 of 3 hosts.*has the etcd database of another.*/data/etcd/member`, p.Check(hosts))
}

func TestPreflightNamesTheHostAndTheCause(t *testing.T) {
	p, hosts := bareHosts()
	require.NoError(t, p.Check(hosts))

	for want, spoil := range map[string]func(m *state.Host){
		"does not run systemd": func(m *state.Host) { m.Has.Facts.Systemd = false },
		"has an arm64 CPU, and its image is built for amd64": func(m *state.Host) {
			m.Has.Facts.Arch = "arm64"
			m.Offer(release.Offer{Files: map[string][]image.File{"amd64": {{}}}})
		},
		`its host name "till_7" cannot be a node's name`: func(m *state.Host) { m.Has.Facts.Hostname = "till_7" },
		"its clock is 7m12s behind yours":                func(m *state.Host) { m.Has.Facts.ClockAhead = -432 * time.Second },
		"runs Linux 4.18.0-553.el8_10.x86_64":            func(m *state.Host) { m.Has.Facts.Kernel = "4.18.0-553.el8_10.x86_64" },
		"its kernel lacks vxlan":                         func(m *state.Host) { m.Has.Facts.MissingModules = []string{"vxlan"} },
		"has 1 GiB of memory":                            func(m *state.Host) { m.Has.Facts.Memory = 1 << 30 },
		"has 4 GiB free for /opt/yurtadm, /var/lib/containerd, /var/lib/kubelet, /var/lib/yurtadm, /var/lib/etcd, and needs 3 GiB beyond the 2 GiB that the kubelet keeps free": func(m *state.Host) {
			m.Has.Facts.Disks = oneDisk(4 << 30)
		},
		"has 100 MiB free for /var/lib/etcd, and needs 512 MiB\n": func(m *state.Host) {
			m.Has.Facts.Disks["/var/lib/etcd"] = host.Disk{Device: 2, Free: 100 << 20, Size: 1 << 30}
		},
		"/opt/yurtadm is on a read-only file system":                       func(m *state.Host) { m.Has.Facts.Disks["/opt/yurtadm"] = host.Disk{Device: 2, ReadOnly: true} },
		"/opt/yurtadm, where programs go, is on a file system with noexec": func(m *state.Host) { m.Has.Facts.Disks["/opt/yurtadm"] = host.Disk{Device: 2, NoExec: true} },
		"it is not clear which of its IPv4 addresses":                      func(m *state.Host) { m.Has.IP = netip.Addr{} },
		"its address 10.96.0.5 lies in the service range 10.96.0.0/16": func(m *state.Host) {
			m.Has.Facts.Addresses = append(m.Has.Facts.Addresses, netip.MustParseAddr("10.96.0.5"))
		},
		"its network 10.209.0.0/24 on eth0 overlaps the pod range": func(m *state.Host) { m.Has.Facts.Routes[1].To = netip.MustParsePrefix("10.209.0.0/24") },
		"already has /usr/bin/dockerd":                             func(m *state.Host) { m.Has.Facts.Runtimes = []string{"/usr/bin/dockerd"} },
		"its containerd has the cgroup driver cgroupfs":            func(m *state.Host) { m.Want.CRISocket, m.Has.Facts.CgroupfsContainerd = state.CRISocket, true },
		"port 2379 is in use by etcd (pid 8)":                      func(m *state.Host) { m.Has.Facts.Listeners = map[int]string{2379: "etcd (pid 8)"} },
		"UDP port 8472 is in use":                                  func(m *state.Host) { m.Has.Facts.UDPPorts = []int{53, 8472} },
		"belongs to another Kubernetes cluster":                    func(m *state.Host) { m.Has.CACertHash = "other" },
		"holds the keys of another cluster":                        func(m *state.Host) { m.Has.Managed, m.Has.CACertHash = true, "ours" },
		"is called host1, as 192.168.0.1 is":                       func(m *state.Host) { m.Has.Facts.Hostname = "host1" },
		"has the same machine id as 192.168.0.1":                   func(m *state.Host) { m.Has.Facts.MachineID = "0" },
		"has the address 192.168.0.1, as 192.168.0.1 has":          func(m *state.Host) { m.Has.IP = netip.MustParseAddr("192.168.0.1") },
	} {
		p, hosts := bareHosts()
		spoil(hosts[1])
		require.ErrorContains(t, p.Check(hosts), "1 of 3 hosts is not ready. Nothing was changed.\n\n  192.168.0.2  "+want)
	}
}

func TestASmallRootDiskDoesBesideALargeDataDisk(t *testing.T) {
	p, hosts := bareHosts()
	hosts[0].Has.Facts.Disks["/opt/yurtadm"] = host.Disk{Device: 2, Free: 1 << 30, Size: 4 << 30}
	require.NoError(t, p.Check(hosts))
}

func TestWhatIsWorkedAroundIsNamed(t *testing.T) {
	_, hosts := bareHosts()
	for _, m := range hosts {
		m.Has.Facts.CanRaiseLimits, m.Has.Facts.CPUs = true, 2
	}
	require.Empty(t, Adaptations(hosts))
	hosts[1].Has.Facts.SELinuxEnforces, hosts[2].Has.Facts.Swap = true, true
	require.Regexp(t, `^\[192.168.0.3: swap is on.* 192.168.0.2: SELinux enforces`, fmt.Sprint(Adaptations(hosts)))
}

func TestPreflightReportsEveryProblemAtOnce(t *testing.T) {
	p, hosts := bareHosts()
	hosts[0].Has.Err = errors.New("cause\nnext step")
	hosts[2].Has.Facts.Systemd, hosts[2].Has.Facts.Listeners = false, map[int]string{10250: "", 2379: ""}
	require.EqualError(t, p.Check(hosts), `2 of 3 hosts are not ready. Nothing was changed.

  192.168.0.1  cause
               next step
  192.168.0.3  does not run systemd
               use a system that does
  192.168.0.3  port 10250 is in use by another program
               stop that service, or leave the host out (Clusterfile:14)`)
}

func TestAReinstalledControlPlaneNeverStartsABlankEtcd(t *testing.T) {
	for _, bootstrapping := range []bool{true, false} {
		p, hosts := bareHosts()
		p.Bootstrapping, p.Record.Members = bootstrapping, []state.Member{{Address: hosts[0].Address, Node: "host1", IP: hosts[0].Has.IP}, {Address: hosts[1].Address, Node: "host2", IP: hosts[1].Has.IP}}
		setUp(hosts[0], "ours")
		hosts[0].Has.EtcdData = true
		require.ErrorContains(t, p.Check(hosts), "192.168.0.2  has lost its etcd data")

		// One that an interrupted init had not started yet is another matter.
		setUp(hosts[1], "ours")
		require.Equal(t, bootstrapping, p.Check(hosts) == nil)
	}
}

func TestAnInterruptedInitKnowsItsOwnNodes(t *testing.T) {
	p, hosts := bareHosts()
	p.Record.Members = []state.Member{{Address: hosts[0].Address, Node: "host1", IP: hosts[0].Has.IP}}
	setUp(hosts[0], "ours")
	setUp(hosts[2], "ours")
	require.NoError(t, p.Check(hosts))
	hosts[2].Has.CACertHash = "theirs"
	require.ErrorContains(t, p.Check(hosts), "192.168.0.3  belongs to another Kubernetes cluster")
}

func TestANodeOfAnotherYurtadmClusterIsLeftAlone(t *testing.T) {
	p, hosts := bareHosts()
	p.Bootstrapping, p.CACertHash = false, "ours"
	setUp(hosts[2], "theirs")
	require.ErrorContains(t, p.Check(hosts[2:]), "belongs to another Kubernetes cluster")
}

func TestAHostMayTakeThePlaceOfANodeThatWasDeleted(t *testing.T) {
	for _, deleted := range []bool{true, false} {
		p, hosts := bareHosts()
		p.Bootstrapping, p.Record.Members = false, []state.Member{{Address: "192.168.0.9", Node: "host3", IP: netip.MustParseAddr("192.168.0.9")}}
		p.Record.Spec.Hosts = append(p.Record.Spec.Hosts, clusterfile.Host{Address: "192.168.0.9"})
		if !deleted {
			p.Nodes.Insert("host3")
		}
		ForgetDeletedNodes(p.Record, hosts[2:], p.Nodes)
		require.Equal(t, deleted, p.Check(hosts[2:]) == nil)
		require.Equal(t, deleted, state.FindHost(p.Record.Spec, "192.168.0.9") == nil)
	}
}

func TestAFullPodRangeRefusesOnlyNewNodes(t *testing.T) {
	p, hosts := bareHosts()
	p.Bootstrapping, p.Record.Spec.PodSubnet = false, netip.MustParsePrefix("10.208.0.0/23")
	p.Nodes.Insert("a", "b")
	require.ErrorContains(t, p.checkCapacity(hosts[2:]), "holds 2 nodes, and this would make 3")
	hosts[2].Has.Facts.Hostname = "b"
	require.NoError(t, p.checkCapacity(hosts[2:]))
}

func TestOnlyNamedChecksCanBeIgnored(t *testing.T) {
	p, hosts := bareHosts()
	hosts[2].Has.Facts.Listeners, hosts[2].Has.Facts.Disks, p.Ignore = map[int]string{10250: ""}, oneDisk(1), []string{"port-10250"}
	require.ErrorContains(t, p.Check(hosts), "has 1 B free")
	require.Equal(t, []string{"192.168.0.3: port 10250 is in use by another program"}, p.Ignored)
	p.Ignore = []string{"all"}
	require.NoError(t, p.Check(hosts))
	hosts[2].Has.CACertHash = "theirs"
	require.ErrorContains(t, p.Check(hosts), "belongs to another Kubernetes cluster")
}

func TestANameFromTheFlagIsNotBlamedOnTheHostName(t *testing.T) {
	for _, name := range []string{"taken", "host1"} {
		p, hosts := bareHosts()
		p.Nodes.Insert("taken")
		hosts[2].Want.Name = name
		err := p.Check(hosts)
		require.ErrorContains(t, err, "--node-name NAME")
		require.NotContains(t, err.Error(), "hostnamectl")
	}
}
