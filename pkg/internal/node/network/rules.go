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

// NftablesTable is the nftables table, of the family ip, that the pod network owns.
const NftablesTable = "yurtadm"

// ensureRules replaces the rules in one transaction. Open connections keep their NAT mapping.
// peers are the other nodes of this node's site.
func (d Daemon) ensureRules(ctx context.Context, nft knftables.Interface, self Node, peers []Node) error {
	tx := nft.NewTransaction()
	tx.Add(&knftables.Table{})
	addresses := &knftables.Set{Name: "peers", Type: "ipv4_addr"}
	tx.Add(addresses)
	tx.Flush(addresses)
	for _, peer := range peers {
		tx.Add(&knftables.Element{Set: addresses.Name, Key: []string{peer.Address.String()}})
	}
	replaceChain := func(chain *knftables.Chain, rules ...string) {
		tx.Add(chain)
		tx.Flush(chain)
		for _, rule := range rules {
			tx.Add(&knftables.Rule{Chain: chain.Name, Rule: rule})
		}
	}
	replaceNATChain := func(hook knftables.BaseChainHook, priority knftables.BaseChainPriority, rules ...string) {
		replaceChain(&knftables.Chain{Name: string(hook), Type: new(knftables.NATType), Hook: &hook, Priority: &priority}, rules...)
	}
	pods := d.PodSubnet.Masked()
	replaceChain(&knftables.Chain{Name: "raw-prerouting", Type: new(knftables.FilterType), Hook: new(knftables.PreroutingHook), Priority: new(knftables.RawPriority)},
		// portmap sets route_localnet for a hostPort, which would open the host's loopback to pods (CVE-2020-8558).
		`iifname != "lo" ip daddr 127.0.0.0/8 drop`,
		fmt.Sprintf("iifname %q ip saddr != %s drop", VXLANDevice, pods),
	)
	replaceNATChain(knftables.PostroutingHook, knftables.SNATPriority,
		fmt.Sprintf("ip saddr %s ip daddr != %[1]s ip daddr != 224.0.0.0/4 masquerade fully-random", pods),
		// Without this, the reply to an address outside the pod subnet would leave the pod's node by
		// another route.
		fmt.Sprintf("ip saddr != %s oifname %q masquerade fully-random", pods, VXLANDevice),
	)
	// kube-proxy would send traffic for the Service "kubernetes" to the control planes' own addresses,
	// which a site behind NAT cannot reach. The first chain that translates a connection wins.
	const beforeKubeProxy = knftables.DNATPriority + "-5"
	toBalancer := fmt.Sprintf("ip daddr %s tcp dport 443 dnat to %s",
		d.ServiceSubnet.Masked().Addr().Next(), netip.AddrPortFrom(self.PodCIDR.Addr(), nodeconfig.BalancerPort))
	// The next rules go in the prerouting chain, which every version of this daemon rewrites. In a separate chain, the
	// VXLAN rules would remain after a rollback, and block the peers that join later.
	vxlan := fmt.Sprint("udp dport ", nodeconfig.VXLANPort)
	// The NetworkPolicy chains apply only to the protocols in this set, and these rules add each connection's protocol.
	enableNetworkPolicies := d.addEnforcedProtocolsSet(tx)
	replaceNATChain(knftables.PreroutingHook, beforeKubeProxy, append(enableNetworkPolicies,
		fmt.Sprintf("%s iifname != %q ip saddr @peers ip daddr %s accept", vxlan, nodeconfig.PodBridge, self.Address),
		vxlan+" fib daddr type != unicast drop",
		// After masquerading, a pod's packet would appear to come from this node.
		fmt.Sprintf("%s ip saddr %s ip daddr @peers drop", vxlan, pods),
		fmt.Sprintf("%s iifname %q ip daddr @peers drop", vxlan, nodeconfig.PodBridge),
		toBalancer,
	)...)
	replaceNATChain(knftables.OutputHook, beforeKubeProxy, toBalancer)
	return nft.Run(ctx, tx)
}

// deleteNonPeerFlows deletes the conntrack entries of VXLAN traffic from outside the site, so that the
// new rules apply to it. A NAT chain sees only the first packet of a flow.
func deleteNonPeerFlows(site []Node) error {
	_, err := netlink.ConntrackDeleteFilters(netlink.ConntrackTable, netlink.FAMILY_V4, nonPeerFilter(site))
	return err
}

// nonPeerFilter matches the VXLAN flows that none of these nodes started.
type nonPeerFilter []Node

// MatchConntrackFlow implements netlink.CustomConntrackFilter.
func (site nonPeerFilter) MatchConntrackFlow(flow *netlink.ConntrackFlow) bool {
	return flow.Forward.Protocol == syscall.IPPROTO_UDP && flow.Forward.DstPort == nodeconfig.VXLANPort &&
		!slices.ContainsFunc(site, func(node Node) bool { return flow.Forward.SrcIP.Equal(node.Address.AsSlice()) })
}
