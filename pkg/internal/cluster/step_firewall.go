package cluster

import (
	"slices"

	"k8s.io/kubernetes/cmd/kubeadm/app/constants"

	"github.com/yurtadm/yurtadm/pkg/internal/host"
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

func firewallOf(m *machine) firewall {
	if m.facts.Firewall == host.UFW {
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

func openFirewall(on []*machine) *step {
	files := func(m *machine) *fileSet {
		open := openings{TCP: []uint16{constants.KubeletPort}, UDP: nodeconfig.VXLANPort, Links: []string{nodeconfig.PodBridge, nodeconfig.PodTunnel}}
		if m.ControlPlane {
			open.TCP = append(open.TCP, planePorts(true)...)
		}
		var set fileSet
		for _, file := range firewallOf(m).files {
			addTemplate(&set, file.path, file.template, open)
		}
		return &set
	}
	links := func(m *machine) []string {
		own := "none"
		if i := slices.IndexFunc(m.facts.Routes, func(route host.Route) bool { return route.To.Bits() > 0 && route.To.Contains(m.ip) }); i >= 0 {
			own = m.facts.Routes[i].Interface
		}
		return []string{own, nodeconfig.PodBridge, nodeconfig.PodTunnel}
	}
	return thenRun(writeFiles("open the firewall", filter(on, func(m *machine) bool { return m.facts.Firewall != "" }), files),
		func(m *machine) host.Command { return host.Script(firewallOf(m).check, links(m)...) },
		func(m *machine) host.Command { return host.Script(firewallOf(m).open, links(m)...) })
}

// fenceNetworkManager keeps it from taking the pod network's links, whose addresses and routes it would drop.
func fenceNetworkManager(on []*machine) *step {
	s := writeFiles("keep NetworkManager off the pod network", filter(on, func(m *machine) bool { return m.facts.NetworkManager }), func(*machine) *fileSet {
		var set fileSet
		set.text("/etc/NetworkManager/conf.d/90-yurtadm.conf", "[device-yurtadm]", "match-device=interface-name:"+nodeconfig.PodBridge+";interface-name:"+nodeconfig.PodTunnel, "managed=0")
		return &set
	})
	return thenRun(s, nil, func(*machine) host.Command {
		return host.Script(`! systemctl -q is-active NetworkManager || systemctl reload NetworkManager`)
	})
}
