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

// firewall is how one kind is opened. Its rules bear our name, so reset can tell them from the owner's.
// Both scripts get the host's link, and then the pod network's.
type firewall struct {
	files       *steps.FileSet
	check, open string
}

// firewallOf lets in some ports, and all that comes on the pod network's links.
func firewallOf(h *session.Host) firewall {
	ports := templates.Ports{TCP: []uint16{constants.KubeletPort}, UDP: nodeconfig.VXLANPort}
	if h.ControlPlane {
		ports.TCP = append(ports.TCP, planePorts(true)...)
	}
	files := &steps.FileSet{}
	if h.Has.Facts.Firewall == host.UFW {
		files.AddTemplate("/etc/ufw/applications.d/yurtadm", templates.UFWProfile(ports))
		const rules = `shift; rules() { echo "allow yurtadm"; for link; do echo "allow in on $link"; echo "route allow in on $link"; done; }
`
		return firewall{
			files: files,
			check: rules + `added=$(ufw show added); rules "$@" | while read -r rule; do echo "$added" | grep -qxF "ufw $rule"; done`,
			open:  rules + `rules "$@" | while read -r rule; do ufw $rule; done; ufw app update yurtadm; sync /etc/ufw /etc/ufw/*.rules`,
		}
	}
	files.AddTemplate("/etc/firewalld/services/yurtadm.xml", templates.FirewalldService(ports))
	files.AddTemplate("/etc/firewalld/zones/yurtadm.xml", templates.FirewalldZone{Links: []string{nodeconfig.PodBridge, nodeconfig.PodTunnel}})
	const zone = `zone=$(firewall-cmd --get-zone-of-interface="$1" 2>/dev/null) || zone=$(firewall-cmd --get-default-zone)
`
	return firewall{
		files: files,
		check: zone + `firewall-cmd -q --zone="$zone" --query-service=yurtadm`,
		open: zone + `firewall-cmd -q --reload; firewall-cmd -q --permanent --zone="$zone" --add-service=yurtadm
sync /etc/firewalld/zones /etc/firewalld/zones/*; firewall-cmd -q --reload`,
	}
}

func openFirewall(on []*session.Host) *steps.Step {
	files := func(h *session.Host) *steps.FileSet { return firewallOf(h).files }
	links := func(h *session.Host) []string {
		own := "none"
		if i := slices.IndexFunc(h.Has.Facts.Routes, func(route host.Route) bool { return route.To.Bits() > 0 && route.To.Contains(h.Has.IP) }); i >= 0 {
			own = h.Has.Facts.Routes[i].Interface
		}
		return []string{own, nodeconfig.PodBridge, nodeconfig.PodTunnel}
	}
	return steps.ThenRun(steps.WriteFiles(stepid.OpenFirewallPorts.Named("open firewall ports"), lists.Filter(on, func(h *session.Host) bool { return h.Has.Facts.Firewall != "" }), files),
		func(h *session.Host) host.Command { return host.Script(firewallOf(h).check, links(h)...) },
		func(h *session.Host) host.Command { return host.Script(firewallOf(h).open, links(h)...) })
}

// excludeFromNetworkManager keeps it from taking the pod network's links, whose addresses and routes it would drop.
func excludeFromNetworkManager(on []*session.Host) *steps.Step {
	step := steps.WriteFiles(stepid.ConfigureNetworkManager.Named("exclude pod network from NetworkManager"), lists.Filter(on, func(h *session.Host) bool { return h.Has.Facts.NetworkManager }), func(*session.Host) *steps.FileSet {
		var set steps.FileSet
		set.AddTemplate("/etc/NetworkManager/conf.d/90-yurtadm.conf", templates.NetworkManager{Bridge: nodeconfig.PodBridge, Tunnel: nodeconfig.PodTunnel})
		return &set
	})
	return steps.ThenRun(step, nil, func(*session.Host) host.Command {
		return host.Script(`! systemctl -q is-active NetworkManager || systemctl reload NetworkManager`)
	})
}
