package portguard

import (
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// retryInterval is the delay after tc filters failed to install. Each attempt makes a kernel without them search
// for their modules.
const retryInterval = time.Minute

// Problem describes why the protection is incomplete. It is the zero value if the protection is complete.
type Problem struct {
	// Reason is one of the reasons of nodeconfig.PortFilterCondition.
	Reason, Cause string
}

// Guard keeps the unauthenticated loopback ports reserved for root, as far as the host allows. It uses tc filters, or
// nftables rules if those fail.
type Guard struct {
	// installFilters and installRules install the tc filters and the nftables rules. If replace is false, filters and
	// rules that already exist are not changed.
	installFilters, installRules func(s rootOnlyScope, replace bool) error
	removeRules                  func() error
	alwaysSYNCookies             func() bool
	now                          func() time.Time

	// filterScope and rulesScope are what this process has installed. triedScope, triedAt and filterErr describe the
	// last attempt to install the filters.
	filterScope, rulesScope, triedScope rootOnlyScope
	triedAt                             time.Time
	filterErr                           error
	rulesRemoved                        bool
}

// rootOnlyScope is which ends of a connection must belong to root.
type rootOnlyScope int

const (
	scopeClients rootOnlyScope = iota + 1
	scopeClientsAndServers
)

// New returns the guard of the calling thread's network namespace.
func New() *Guard {
	return &Guard{installFilters: ensureFilters, installRules: ensureRules, removeRules: removeRules, alwaysSYNCookies: alwaysSYNCookies, now: time.Now}
}

// Ensure installs the filters or rules that are missing. Call it periodically. It never breaks root's connections.
func (g *Guard) Ensure() Problem {
	wanted := scopeClientsAndServers
	if g.alwaysSYNCookies() {
		wanted = scopeClients // A SYN cookie has no socket, so its owner is unknown.
	}
	if g.filterErr == nil || g.triedScope != wanted || g.now().Sub(g.triedAt) >= retryInterval {
		g.filterErr, g.triedScope, g.triedAt = g.installFilters(wanted, g.filterScope != wanted), wanted, g.now()
	}
	if g.filterErr != nil {
		g.filterScope, g.rulesRemoved = 0, false
		if err := g.installRules(wanted, g.rulesScope != wanted); err != nil {
			return Problem{nodeconfig.FilterMissing, fmt.Sprintf("%v; write nftables rules: %v", g.filterErr, err)}
		}
		g.rulesScope = wanted
		return Problem{nodeconfig.FilterByNftables, g.filterErr.Error()}
	}
	if g.filterScope = wanted; !g.rulesRemoved {
		g.rulesScope, g.rulesRemoved = 0, g.removeRules() == nil
	}
	if wanted == scopeClients {
		return Problem{nodeconfig.FilterClientsOnly, "net.ipv4.tcp_syncookies is 2"}
	}
	return Problem{}
}

func alwaysSYNCookies() bool {
	value, _ := os.ReadFile("/proc/sys/net/ipv4/tcp_syncookies") // A kernel without it sends none.
	return strings.TrimSpace(string(value)) == "2"
}
