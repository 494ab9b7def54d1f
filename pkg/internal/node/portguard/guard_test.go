package portguard

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// A rootOnlyScope is which ends of a connection must belong to root. It is 0 while nothing is installed.
func TestGuardFallsBackToNftablesAndReturnsToTCFilters(t *testing.T) {
	var (
		filterScope, rulesScope rootOnlyScope
		filterErr, rulesErr     error
		cookies                 bool
		now                     time.Time
	)
	install := func(has *rootOnlyScope, fault *error) func(rootOnlyScope, bool) error {
		return func(s rootOnlyScope, replace bool) error {
			if *fault != nil {
				*has = 0
			} else if replace || *has == 0 {
				*has = s
			}
			return *fault
		}
	}
	g := &Guard{
		installFilters: install(&filterScope, &filterErr), installRules: install(&rulesScope, &rulesErr), removeRules: func() error { rulesScope = 0; return nil },
		alwaysSYNCookies: func() bool { return cookies }, now: func() time.Time { return now },
	}
	expect := func(reason string, filters, rules rootOnlyScope) {
		t.Helper()
		require.Equal(t, reason, g.Ensure().Reason)
		require.Equal(t, []rootOnlyScope{filters, rules}, []rootOnlyScope{filterScope, rulesScope})
	}
	rulesScope = scopeClients // of an earlier process
	expect("", scopeClientsAndServers, 0)
	cookies = true
	expect(nodeconfig.FilterClientsOnly, scopeClients, 0)
	filterErr = errors.New("no tc")
	expect(nodeconfig.FilterByNftables, 0, scopeClients)
	cookies = false
	expect(nodeconfig.FilterByNftables, 0, scopeClientsAndServers)
	rulesErr = errors.New("no nft")
	require.Equal(t, Problem{nodeconfig.FilterMissing, "no tc; write nftables rules: no nft"}, g.Ensure())
	filterErr, rulesErr = nil, nil
	expect(nodeconfig.FilterByNftables, 0, scopeClientsAndServers)
	now = now.Add(retryInterval)
	expect("", scopeClientsAndServers, 0)
}
