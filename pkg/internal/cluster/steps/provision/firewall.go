package provision

import (
	"slices"

	"k8s.io/kubernetes/cmd/kubeadm/app/constants"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
	"github.com/yurtadm/yurtadm/templates"
)

// firewall has the files and scripts that open ports in one kind of firewall. The rules are named yurtadm, so
// reset can distinguish them from the user's. Both scripts get the host's network interface, and then the pod
// network's interfaces.
type firewall struct {
	files                   *steps.FileSet
	checkScript, openScript string
}

// firewallFor allows the required ports, and all traffic on the pod network's interfaces.
func firewallFor(h *session.Host) firewall {
	ports := templates.Ports{TCP: []uint16{constants.KubeletPort}, UDP: []uint16{nodeconfig.VXLANPort}}
	if h.ControlPlane {
		const withEtcd = true
		ports.TCP = append(ports.TCP, controlPlanePorts(withEtcd)...)
	} else { // Only nodes in a site use these ports, but any node may get a site later.
		ports.TCP, ports.UDP = append(ports.TCP, nodeconfig.SitePorts()...), append(nodeconfig.SitePorts(), ports.UDP...)
	}
	files := &steps.FileSet{}
	if h.Observed.Facts.Firewall == host.UFW {
		files.AddTemplate("/etc/ufw/applications.d/yurtadm", templates.UFWProfile(ports))
		const rules = `shift; rules() { echo "allow yurtadm"; for link; do echo "allow in on $link"; echo "route allow in on $link"; done; }
`
		return firewall{
			files:       files,
			checkScript: rules + `added=$(ufw show added); rules "$@" | while read -r rule; do echo "$added" | grep -qxF "ufw $rule"; done`,
			openScript:  rules + `rules "$@" | while read -r rule; do ufw $rule; done; ufw app update yurtadm; sync /etc/ufw /etc/ufw/*.rules`,
		}
	}
	files.AddTemplate("/etc/firewalld/services/yurtadm.xml", templates.FirewalldService(ports))
	files.AddTemplate("/etc/firewalld/zones/yurtadm.xml", templates.FirewalldZone{Links: []string{nodeconfig.PodBridge, nodeconfig.VXLANInterface}})
	const zone = `zone=$(firewall-cmd --get-zone-of-interface="$1" 2>/dev/null) || zone=$(firewall-cmd --get-default-zone)
`
	return firewall{
		files:       files,
		checkScript: zone + `firewall-cmd -q --zone="$zone" --query-service=yurtadm`,
		openScript: zone + `firewall-cmd -q --reload; firewall-cmd -q --permanent --zone="$zone" --add-service=yurtadm
sync /etc/firewalld/zones /etc/firewalld/zones/*; firewall-cmd -q --reload`,
	}
}

func openFirewall(hosts []*session.Host) *steps.Step {
	files := func(h *session.Host) *steps.FileSet { return firewallFor(h).files }
	interfaces := func(h *session.Host) []string {
		hostInterface := "none"
		if i := slices.IndexFunc(h.Observed.Facts.Routes, func(route host.Route) bool { return route.To.Bits() > 0 && route.To.Contains(h.Observed.IP) }); i >= 0 {
			hostInterface = h.Observed.Facts.Routes[i].Interface
		}
		return []string{hostInterface, nodeconfig.PodBridge, nodeconfig.VXLANInterface}
	}
	return steps.ThenRun(steps.WriteFiles(stepid.OpenFirewallPorts.Named("open firewall ports"), lists.Filter(hosts, func(h *session.Host) bool { return h.Observed.Facts.Firewall != "" }), files),
		func(h *session.Host) host.Command { return host.Script(firewallFor(h).checkScript, interfaces(h)...) },
		func(h *session.Host) host.Command { return host.Script(firewallFor(h).openScript, interfaces(h)...) })
}

// excludeFromNetworkManager prevents NetworkManager from managing the pod network's interfaces, whose
// addresses and routes it would remove.
func excludeFromNetworkManager(hosts []*session.Host) *steps.Step {
	step := steps.WriteFiles(stepid.ConfigureNetworkManager.Named("exclude pod network from NetworkManager"), lists.Filter(hosts, func(h *session.Host) bool { return h.Observed.Facts.NetworkManager }), func(*session.Host) *steps.FileSet {
		var set steps.FileSet
		// Tunnel is the VXLAN interface here, and not the konnectivity tunnel.
		set.AddTemplate("/etc/NetworkManager/conf.d/90-yurtadm.conf", templates.NetworkManager{Bridge: nodeconfig.PodBridge, Tunnel: nodeconfig.VXLANInterface})
		return &set
	})
	var noCheck func(*session.Host) host.Command
	return steps.ThenRun(step, noCheck, func(*session.Host) host.Command {
		return host.Script(`! systemctl -q is-active NetworkManager || systemctl reload NetworkManager`)
	})
}
