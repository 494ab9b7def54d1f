package portguard

import (
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// retryPause spares a kernel that has no tc filters from looking for their modules every second.
const retryPause = time.Minute

// Problem says how the protection falls short. It is zero if it does not.
type Problem struct {
	// Reason is one of those of nodeconfig.PortFilterCondition.
	Reason, Cause string
}

// Guard keeps the ports reserved, as far as the host allows.
type Guard struct {
	// filters and rules put the tc filters and the nftables rules in place. Without replace
	// they leave those that are there.
	filters, rules func(s scope, replace bool) error
	removeRules    func() error
	alwaysCookies  func() bool
	now            func() time.Time

	// filtered and ruled are what this process has installed, and tried is what it last asked of the filters.
	filtered, ruled, tried scope
	triedAt                time.Time
	filterErr              error
	rulesRemoved           bool
}

// scope says which ends of a connection must be root's.
type scope int

const (
	clients scope = iota + 1
	clientsAndServers
)

// New returns the guard of the calling thread's network.
func New() *Guard {
	return &Guard{filters: ensureFilters, rules: ensureRules, removeRules: removeRules, alwaysCookies: alwaysCookies, now: time.Now}
}

// Ensure is for calling often. It puts back what is missing, and leaves root's connections working in any case.
func (g *Guard) Ensure() Problem {
	wanted := clientsAndServers
	if g.alwaysCookies() {
		wanted = clients // A SYN cookie has no socket, so root's cannot be told from another user's.
	}
	if g.filterErr == nil || g.tried != wanted || g.now().Sub(g.triedAt) >= retryPause {
		g.filterErr, g.tried, g.triedAt = g.filters(wanted, g.filtered != wanted), wanted, g.now()
	}
	if g.filterErr != nil {
		g.filtered, g.rulesRemoved = 0, false
		if err := g.rules(wanted, g.ruled != wanted); err != nil {
			return Problem{nodeconfig.FilterMissing, fmt.Sprintf("%v; write nftables rules: %v", g.filterErr, err)}
		}
		g.ruled = wanted
		return Problem{nodeconfig.FilterByNftables, g.filterErr.Error()}
	}
	if g.filtered = wanted; !g.rulesRemoved {
		g.ruled, g.rulesRemoved = 0, g.removeRules() == nil
	}
	if wanted == clients {
		return Problem{nodeconfig.FilterClientsOnly, "net.ipv4.tcp_syncookies is 2"}
	}
	return Problem{}
}

func alwaysCookies() bool {
	value, _ := os.ReadFile("/proc/sys/net/ipv4/tcp_syncookies") // A kernel without it sends none.
	return strings.TrimSpace(string(value)) == "2"
}
