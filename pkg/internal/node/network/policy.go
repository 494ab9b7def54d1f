package network

import (
	"context"
	"time"

	"sigs.k8s.io/knftables"
)

// PolicyEnforcer keeps the NetworkPolicy chains of NftablesTable up to date.
type PolicyEnforcer interface {
	// Sync is called before the pod network's daemon writes its own rules, under the file lock that the daemon's old
	// and new pod share during an upgrade. rewrite is true if the table may have been changed by others. A failure
	// must not stop the pod network, so Sync reports it by itself.
	Sync(ctx context.Context, nft knftables.Interface, self Node, rewrite bool)
	// Changed receives a value when Sync has something to do.
	Changed() <-chan struct{}
}

// EnforcedProtocolsSet returns the set that must have a packet's protocol for the NetworkPolicy chains to apply to
// it. The first packet of each connection adds its protocol, in the prerouting chain. An earlier version of this daemon
// rewrites that chain, but does not know the NetworkPolicy chains. Without this set, they would deny every new pod after
// a rollback.
func EnforcedProtocolsSet() *knftables.Set {
	return &knftables.Set{
		Name: "policy-switch", Type: "inet_proto", Flags: []knftables.SetFlag{knftables.DynamicFlag, knftables.TimeoutFlag}, Timeout: new(5 * time.Second),
	}
}

// addEnforcedProtocolsSet returns the rules that must come first in the prerouting chain.
func (d Daemon) addEnforcedProtocolsSet(tx *knftables.Transaction) []string {
	if d.Policy == nil {
		return nil
	}
	set := EnforcedProtocolsSet()
	tx.Add(set)
	return []string{"update @" + set.Name + " { ip protocol }"}
}
