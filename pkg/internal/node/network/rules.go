package network

import (
	"context"
	"fmt"
	"net/netip"

	"sigs.k8s.io/knftables"

	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// Table is the nftables table, of the family ip, that the pod network owns.
const Table = "yurtadm"

// ensureRules replaces the rules in one transaction. Open connections keep their translation.
func (d Daemon) ensureRules(ctx context.Context, nft knftables.Interface, self Node) error {
	tx := nft.NewTransaction()
	tx.Add(&knftables.Table{})
	chain := func(hook knftables.BaseChainHook, priority knftables.BaseChainPriority, rules ...string) {
		chain := &knftables.Chain{Name: string(hook), Type: new(knftables.NATType), Hook: &hook, Priority: &priority}
		tx.Add(chain)
		tx.Flush(chain)
		for _, rule := range rules {
			tx.Add(&knftables.Rule{Chain: chain.Name, Rule: rule})
		}
	}
	pods := d.PodSubnet.Masked()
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
	chain(knftables.PreroutingHook, beforeKubeProxy, toBalancer)
	chain(knftables.OutputHook, beforeKubeProxy, toBalancer)
	return nft.Run(ctx, tx)
}
