package network

import (
	"errors"
	"syscall"
	"time"

	"github.com/google/nftables"
)

// FlushCheckInterval is how often to look for rules that another program has flushed.
const FlushCheckInterval = 2 * time.Second

// IsFlushed reports whether an nftables chain of the family ip is missing or empty. It starts no process, so it
// is cheap enough to poll.
func IsFlushed(table, chain string) bool {
	t := &nftables.Table{Family: nftables.TableFamilyIPv4, Name: table}
	rules, err := (&nftables.Conn{}).GetRules(t, &nftables.Chain{Table: t, Name: chain})
	// A rule that the library cannot decode still counts as a rule.
	return err == nil && len(rules) == 0 || errors.Is(err, syscall.ENOENT)
}
