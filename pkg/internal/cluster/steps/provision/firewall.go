package provision

import (
	"slices"

	"k8s.io/kubernetes/cmd/kubeadm/app/constants"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// openings are what a host's firewall must let in: some ports, and all that comes on the pod network's links.
type openings struct {
	TCP   []uint16
	UDP   uint16
	Links []string
}

// firewall is how one kind is opened. Its rules bear our name, so reset can tell them from the owner's.
// Both scripts get the host's link, and then the pod network's.
type firewall struct {
	files       []firewallFile
	check, open string
}

// firewallFile is made from a template, which is given the openings.
type firewallFile struct{ path, template string }

func firewallOf(h *session.Host) firewall {
	if h.Has.Facts.Firewall == host.UFW {
		const rules = `shift; rules() { echo "allow yurtadm"; for link; do echo "allow in on $link"; echo "route allow in on $link"; done; }
`
		return firewall{
			files: []firewallFile{{"/etc/ufw/applications.d/yurtadm", "ufw.ini"}},
			check: rules + `added=$(ufw show added); rules "$@" | while read -r rule; do echo "$added" | grep -qxF "ufw $rule"; done`,
			open:  rules + `rules "$@" | while read -r rule; do ufw $rule; done; ufw app update yurtadm; sync /etc/ufw /etc/ufw/*.rules`,
		}
	}
	const zone = `zone=$(firewall-cmd --get-zone-of-interface="$1" 2>/dev/null) || zone=$(firewall-cmd --get-default-zone)
`
	return firewall{
		files: []firewallFile{{"/etc/firewalld/services/yurtadm.xml", "firewalld-service.xml"}, {"/etc/firewalld/zones/yurtadm.xml", "firewalld-zone.xml"}},
		check: zone + `firewall-cmd -q --zone="$zone" --query-service=yurtadm`,
		open: zone + `firewall-cmd -q --reload; firewall-cmd -q --permanent --zone="$zone" --add-service=yurtadm
sync /etc/firewalld/zones /etc/firewalld/zones/*; firewall-cmd -q --reload`,
	}
}

func openFirewall(on []*session.Host) *steps.Step {
	files := func(h *session.Host) *steps.FileSet {
		open := openings{TCP: []uint16{constants.KubeletPort}, UDP: nodeconfig.VXLANPort, Links: []string{nodeconfig.PodBridge, nodeconfig.PodTunnel}}
		if h.ControlPlane {
			open.TCP = append(open.TCP, planePorts(true)...)
		}
		var set steps.FileSet
		for _, file := range firewallOf(h).files {
			steps.AddTemplate(&set, file.path, file.template, open)
		}
		return &set
	}
	links := func(h *session.Host) []string {
		own := "none"
		if i := slices.IndexFunc(h.Has.Facts.Routes, func(route host.Route) bool { return route.To.Bits() > 0 && route.To.Contains(h.Has.IP) }); i >= 0 {
			own = h.Has.Facts.Routes[i].Interface
		}
		return []string{own, nodeconfig.PodBridge, nodeconfig.PodTunnel}
	}
	return steps.ThenRun(steps.WriteFiles("open the firewall", lists.Filter(on, func(h *session.Host) bool { return h.Has.Facts.Firewall != "" }), files),
		func(h *session.Host) host.Command { return host.Script(firewallOf(h).check, links(h)...) },
		func(h *session.Host) host.Command { return host.Script(firewallOf(h).open, links(h)...) })
}

// excludeFromNetworkManager keeps it from taking the pod network's links, whose addresses and routes it would drop.
func excludeFromNetworkManager(on []*session.Host) *steps.Step {
	step := steps.WriteFiles("keep NetworkManager off the pod network", lists.Filter(on, func(h *session.Host) bool { return h.Has.Facts.NetworkManager }), func(*session.Host) *steps.FileSet {
		var set steps.FileSet
		set.AddLines("/etc/NetworkManager/conf.d/90-yurtadm.conf", "[device-yurtadm]", "match-device=interface-name:"+nodeconfig.PodBridge+";interface-name:"+nodeconfig.PodTunnel, "managed=0")
		return &set
	})
	return steps.ThenRun(step, nil, func(*session.Host) host.Command {
		return host.Script(`! systemctl -q is-active NetworkManager || systemctl reload NetworkManager`)
	})
}
