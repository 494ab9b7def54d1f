package network

import (
	"context"
	"fmt"
	"net/netip"

	"sigs.k8s.io/knftables"
)

// Table is the nftables table, of the family ip, that the pod network owns.
const Table = "yurtadm"

// masquerade replaces the rules in one transaction. Open connections keep their translation.
func masquerade(ctx context.Context, nft knftables.Interface, pods netip.Prefix) error {
	chain := &knftables.Chain{
		Name:     "postrouting",
		Type:     new(knftables.NATType),
		Hook:     new(knftables.PostroutingHook),
		Priority: new(knftables.SNATPriority),
	}
	tx := nft.NewTransaction()
	tx.Add(&knftables.Table{})
	tx.Add(chain)
	tx.Flush(chain)
	for _, match := range []string{
		fmt.Sprintf("ip saddr %s ip daddr != %[1]s ip daddr != 224.0.0.0/4", pods.Masked()),
		// The answer to an outside address would leave the pod's node by another way.
		fmt.Sprintf("ip saddr != %s oifname %q", pods.Masked(), Device),
	} {
		tx.Add(&knftables.Rule{Chain: chain.Name, Rule: match + " masquerade fully-random"})
	}
	return nft.Run(ctx, tx)
}
