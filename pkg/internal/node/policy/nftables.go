package policy

import (
	"fmt"
	"math"
	"net/netip"
	"strings"

	"sigs.k8s.io/knftables"

	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/netpol/siterules"
	"github.com/yurtadm/yurtadm/pkg/internal/node/network"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

const (
	forwardChain = "policy-forward"
	ingressChain = "policy-ingress"
	egressChain  = "policy-egress"
)

// chains returns the chain that jumps to the others first. The hook forward comes after a Service's address was
// translated and before masquerading, and br_netfilter also calls it between two pods of the bridge. Traffic between a
// pod and its own node does not pass it.
func chains() []*knftables.Chain {
	return []*knftables.Chain{
		{Name: forwardChain, Type: new(knftables.FilterType), Hook: new(knftables.ForwardHook), Priority: new(knftables.FilterPriority)},
		{Name: ingressChain}, {Name: egressChain},
	}
}

func emptyChains(tx *knftables.Transaction) {
	tx.Add(&knftables.Table{})
	for _, chain := range chains() {
		tx.Add(chain)
		tx.Flush(chain)
	}
}

func deleteChains(tx *knftables.Transaction) {
	emptyChains(tx)
	for _, chain := range chains() {
		tx.Delete(&knftables.Chain{Name: chain.Name})
	}
}

// replaceChains uses anonymous sets, which the kernel deletes together with their rules.
func replaceChains(tx *knftables.Transaction, filter siterules.Filter) {
	emptyChains(tx)
	// A prerouting rule adds each new connection's protocol to this set. After a rollback to a pod network that
	// does not know these chains, the set is empty, which turns them off.
	enforcedProtocols := network.EnforcedProtocolsSet()
	tx.Add(enforcedProtocols)
	add := func(chain, rule string) { tx.Add(&knftables.Rule{Chain: chain, Rule: rule}) }
	add(forwardChain, "ct state established,related accept")
	add(forwardChain, "ct state new ip protocol != @"+enforcedProtocols.Name+" accept")
	if len(filter.Local) > 0 { // Each of the node's pods may connect to itself.
		pairs := lists.Map(filter.Local, func(a netip.Addr) string { return a.String() + " . " + a.String() })
		add(forwardChain, fmt.Sprintf("iifname %q ip saddr . ip daddr { %s } accept", nodeconfig.PodBridge, strings.Join(pairs, ", ")))
	}
	add(forwardChain, fmt.Sprintf("iifname %q jump %s", nodeconfig.PodBridge, egressChain))
	add(forwardChain, fmt.Sprintf("oifname %q jump %s", nodeconfig.PodBridge, ingressChain))

	addAllowlist := func(chain, ownField string, list siterules.Allowlist) {
		if len(list.Open) > 0 { // These are the pods that no policy isolates.
			add(chain, matchAddresses(ownField, list.Open)+"return")
		}
		for _, flow := range list.Flows {
			rule := matchAddresses("saddr", flow.Sources) + matchAddresses("daddr", flow.Destinations)
			if flow.Protocol != "" {
				rule += strings.ToLower(string(flow.Protocol)) + " dport " + formatSet(flow.Ports, func(port uint32) string { return fmt.Sprint(port) })
			}
			add(chain, rule+"return")
		}
		add(chain, "counter drop")
	}
	addAllowlist(ingressChain, "daddr", filter.Ingress)
	addAllowlist(egressChain, "saddr", filter.Egress)
}

func matchAddresses(field string, addresses siterules.Ranges) string {
	if addresses[0] == (siterules.Range{Last: math.MaxUint32}) {
		return ""
	}
	return "ip " + field + " " + formatSet(addresses, func(number uint32) string { return siterules.Address(number).String() })
}

func formatSet(ranges siterules.Ranges, format func(uint32) string) string {
	return "{ " + strings.Join(lists.Map(ranges, func(r siterules.Range) string {
		if r.First == r.Last {
			return format(r.First)
		}
		return format(r.First) + "-" + format(r.Last)
	}), ", ") + " } "
}
