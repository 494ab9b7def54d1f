package network

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"syscall"

	"github.com/vishvananda/netlink"
	"sigs.k8s.io/knftables"

	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// Table is the nftables table, of the family ip, that the pod network owns.
const Table = "yurtadm"

// ensureRules replaces the rules in one transaction. Open connections keep their translation.
func (d Daemon) ensureRules(ctx context.Context, nft knftables.Interface, self Node, peers []Node) error {
	tx := nft.NewTransaction()
	tx.Add(&knftables.Table{})
	addresses := &knftables.Set{Name: "peers", Type: "ipv4_addr"}
	tx.Add(addresses)
	tx.Flush(addresses)
	for _, peer := range peers {
		tx.Add(&knftables.Element{Set: addresses.Name, Key: []string{peer.Address.String()}})
	}
	fill := func(chain *knftables.Chain, rules ...string) {
		tx.Add(chain)
		tx.Flush(chain)
		for _, rule := range rules {
			tx.Add(&knftables.Rule{Chain: chain.Name, Rule: rule})
		}
	}
	chain := func(hook knftables.BaseChainHook, priority knftables.BaseChainPriority, rules ...string) {
		fill(&knftables.Chain{Name: string(hook), Type: new(knftables.NATType), Hook: &hook, Priority: &priority}, rules...)
	}
	pods := d.PodSubnet.Masked()
	fill(&knftables.Chain{Name: "raw-prerouting", Type: new(knftables.FilterType), Hook: new(knftables.PreroutingHook), Priority: new(knftables.RawPriority)},
		// portmap sets route_localnet for a hostPort, which would open the host's loopback to pods (CVE-2020-8558).
		`iifname != "lo" ip daddr 127.0.0.0/8 drop`,
		fmt.Sprintf("iifname %q ip saddr != %s drop", Device, pods),
	)
	chain(knftables.PostroutingHook, knftables.SNATPriority,
		fmt.Sprintf("ip saddr %s ip daddr != %[1]s ip daddr != 224.0.0.0/4 masquerade fully-random", pods),
		// The answer to an outside address would leave the pod's node by another way.
		fmt.Sprintf("ip saddr != %s oifname %q masquerade fully-random", pods, Device),
	)
	// kube-proxy would send the Service kubernetes to the control planes' own addresses, which a site
	// behind NAT cannot reach. The first chain that translates a connection wins.
	const beforeKubeProxy = knftables.DNATPriority + "-5"
	toBalancer := fmt.Sprintf("ip daddr %s tcp dport 443 dnat to %s",
		d.ServiceSubnet.Masked().Addr().Next(), netip.AddrPortFrom(self.PodCIDR.Addr(), nodeconfig.BalancerPort))
	// Every version of this daemon rewrites this chain. In one of their own, these rules would outlast
	// a rollback, and shut out the peers that join after it.
	vxlan := fmt.Sprint("udp dport ", nodeconfig.VXLANPort)
	chain(knftables.PreroutingHook, beforeKubeProxy,
		fmt.Sprintf("%s iifname != %q ip saddr @peers ip daddr %s accept", vxlan, nodeconfig.PodBridge, self.Address),
		vxlan+" fib daddr type != unicast drop",
		// Masqueraded, a pod's packet would pass for this node's.
		fmt.Sprintf("%s ip saddr %s ip daddr @peers drop", vxlan, pods),
		fmt.Sprintf("%s iifname %q ip daddr @peers drop", vxlan, nodeconfig.PodBridge),
		toBalancer,
	)
	chain(knftables.OutputHook, beforeKubeProxy, toBalancer)
	return nft.Run(ctx, tx)
}

// forgetStrangers has the rules judge VXLAN from outside the site anew, as a NAT chain sees only a flow's first packet.
func forgetStrangers(site []Node) error {
	_, err := netlink.ConntrackDeleteFilters(netlink.ConntrackTable, netlink.FAMILY_V4, strangers(site))
	return err
}

// strangers matches the VXLAN flows that none of these nodes began.
type strangers []Node

// MatchConntrackFlow implements netlink.CustomConntrackFilter.
func (site strangers) MatchConntrackFlow(flow *netlink.ConntrackFlow) bool {
	return flow.Forward.Protocol == syscall.IPPROTO_UDP && flow.Forward.DstPort == nodeconfig.VXLANPort &&
		!slices.ContainsFunc(site, func(node Node) bool { return flow.Forward.SrcIP.Equal(node.Address.AsSlice()) })
}
