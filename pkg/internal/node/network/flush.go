package network

import (
	"errors"
	"syscall"
	"time"

	"github.com/google/nftables"
	"sigs.k8s.io/knftables"
)

// FlushCheckInterval is how often to look for rules that another program has flushed.
const FlushCheckInterval = 2 * time.Second

// HasRules reports whether any version of the pod network's daemon has written its rules since the last boot or flush.
func HasRules() bool { return !IsChainEmpty(NftablesTable, string(knftables.OutputHook)) }

// IsChainEmpty reports whether an nftables chain of the family ip is missing or empty. It starts no process, so it
// is cheap enough to poll.
func IsChainEmpty(table, chain string) bool {
	t := &nftables.Table{Family: nftables.TableFamilyIPv4, Name: table}
	rules, err := (&nftables.Conn{}).GetRules(t, &nftables.Chain{Table: t, Name: chain})
	// A rule that the library cannot decode still counts as a rule.
	return err == nil && len(rules) == 0 || errors.Is(err, syscall.ENOENT)
}
