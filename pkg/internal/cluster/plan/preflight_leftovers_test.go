package plan

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
)

// nodeIndex is the host of newPreflightFixture that is not a control plane.
const nodeIndex = 2

func TestHarmfulLeftoversAreRejectedByName(t *testing.T) {
	const controlPlane, node = 0, nodeIndex
	for _, c := range []struct {
		host int
		left host.Leftovers
		want string
	}{
		{node, host.Leftovers{CNIConfigs: []string{"/etc/cni/net.d/10-calico.conflist", "/etc/cni/net.d/87-podman-bridge.conflist", "/etc/cni/net.d/10-yurtadm.conf"}},
			"instead of 10-yurtadm.conflist: /etc/cni/net.d/10-calico.conflist, /etc/cni/net.d/10-yurtadm.conf\n"},
		{node, host.Leftovers{StaticPods: []string{"/etc/kubernetes/manifests/etcd.yaml.bak", "/etc/kubernetes/manifests/kube-vip.yaml"}}, "would run: /etc/kubernetes/manifests/etcd.yaml.bak\n"},
		{node, host.Leftovers{KubeletState: []string{"/var/lib/kubelet/cpu_manager_state"}}, "would load: /var/lib/kubelet/cpu_manager_state\n"},
		{node, host.Leftovers{UnitOverrides: []string{"/etc/systemd/system/kubelet.service.d/10-kubeadm.conf"}}, "kubelet.service.d/10-kubeadm.conf\n"},
		{node, host.Leftovers{UnitOverrides: []string{"/etc/systemd/system/containerd.service.d/a.conf"}}, "containerd.service.d/a.conf\n"},
		{node, host.Leftovers{YurthubState: []string{"/var/lib/yurthub/cache"}}, "would load: /var/lib/yurthub/cache\n"},
		{node, host.Leftovers{ServiceIPs: []netip.Addr{netip.MustParseAddr("10.96.0.10")}}, "KUBE-SERVICES"},
		{controlPlane, host.Leftovers{ControlPlaneFiles: []string{"/etc/kubernetes/admin.conf"}}, "/etc/kubernetes/admin.conf\n"},
	} {
		p, hosts := newPreflightFixture()
		hosts[node].Desired.Edge, hosts[c.host].Observed.Leftovers = true, c.left
		require.ErrorContains(t, p.Check(hosts), c.want)
		p.IgnoredChecks = []string{"Leftovers"}
		require.NoError(t, p.Check(hosts))
		require.Len(t, p.IgnoredCheckFailures, 1)
	}
}

func TestHarmlessLeftoversPassWithoutWarning(t *testing.T) {
	p, hosts := newPreflightFixture()
	node := hosts[nodeIndex]
	node.Desired.CRISocket = state.CRISocket
	node.Desired.Files = []image.File{{Path: "/etc/cni/net.d/00-multus.conf"}, {Path: "/etc/kubernetes/manifests/agent.yaml"}}
	node.Desired.Release.Files = []image.File{{Path: "/etc/kubernetes/kubelet.conf.d/50-pods.conf"}}
	node.Observed.Leftovers = host.Leftovers{
		CNIConfigs:        []string{"/etc/cni/net.d/00-multus.conf", "/etc/cni/net.d/10-yurtadm.conflist", "/etc/cni/net.d/87-podman-bridge.conflist"},
		StaticPods:        []string{"/etc/kubernetes/manifests/agent.yaml"},
		KubeletDropIns:    []string{"/etc/kubernetes/kubelet.conf.d/50-pods.conf"},
		ControlPlaneFiles: []string{"/etc/kubernetes/admin.conf"},
		YurthubState:      []string{"/var/lib/yurthub/cache"},
		UnitOverrides:     []string{"/etc/systemd/system/containerd.service.d/a.conf", "/etc/systemd/system/yurthub.service.d/a.conf"},
		Links:             []string{"cni0"},
		ServiceIPs:        []netip.Addr{netip.MustParseAddr("10.43.0.10")},
	}
	require.NoError(t, p.Check(hosts))
	require.Empty(t, p.LeftoverWarnings(hosts))
}

func TestLeftoversThatMayBeIntendedOnlyWarn(t *testing.T) {
	p, hosts := newPreflightFixture()
	calico := &image.Image{Applications: []image.Application{{Name: "calico", IsPodNetwork: true}}}
	require.False(t, state.HasCustomPodNetwork(calico), "bundled, but not launched")
	calico.Launch = []string{"calico"}
	p.CustomPodNetwork = state.HasCustomPodNetwork(calico)
	hosts[nodeIndex].Observed.Leftovers = host.Leftovers{
		CNIConfigs:     []string{"/etc/cni/net.d/10-calico.conflist"},
		StaticPods:     []string{"/etc/kubernetes/manifests/kube-vip.yaml"},
		KubeletDropIns: []string{"/etc/kubernetes/kubelet.conf.d/50-pods.conf"},
	}
	require.NoError(t, p.Check(hosts))
	require.Regexp(t, `^\[192.168.0.3: .*10-calico.conflist.*kube-vip.yaml.*50-pods.conf`, fmt.Sprint(p.LeftoverWarnings(hosts)))
}

func TestNetworkConflictNamesTheLeftoverInterface(t *testing.T) {
	for link, conflict := range map[string]func(*host.Facts){
		"cni0": func(f *host.Facts) {
			f.Routes = append(f.Routes, host.Route{Interface: "cni0", To: netip.MustParsePrefix("10.209.0.0/24")})
		},
		"kube-ipvs0": func(f *host.Facts) { f.Addresses = append(f.Addresses, netip.MustParseAddr("10.96.0.1")) },
		"flannel.1":  func(f *host.Facts) { f.UDPPorts = []int{8472} },
	} {
		p, hosts := newPreflightFixture()
		conflict(hosts[nodeIndex].Observed.Facts)
		require.NotContains(t, p.Check(hosts).Error(), "ip link delete")
		hosts[nodeIndex].Observed.Leftovers.Links = []string{"cni0", "flannel.1", "kube-ipvs0"}
		require.ErrorContains(t, p.Check(hosts), "sudo ip link delete "+link)
	}
}
