package portguard

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

func TestGuardFallsBackToNftablesAndReturnsToTCFilters(t *testing.T) {
	var (
		filterScope, rulesScope scope
		filterErr, rulesErr     error
		cookies                 bool
		now                     time.Time
	)
	install := func(has *scope, fault *error) func(scope, bool) error {
		return func(s scope, replace bool) error {
			if *fault != nil {
				*has = 0
			} else if replace || *has == 0 {
				*has = s
			}
			return *fault
		}
	}
	g := &Guard{
		filters: install(&filterScope, &filterErr), rules: install(&rulesScope, &rulesErr), removeRules: func() error { rulesScope = 0; return nil },
		alwaysSYNCookies: func() bool { return cookies }, now: func() time.Time { return now },
	}
	expect := func(reason string, filters, rules scope) {
		t.Helper()
		require.Equal(t, reason, g.Ensure().Reason)
		require.Equal(t, []scope{filters, rules}, []scope{filterScope, rulesScope})
	}
	rulesScope = clients // of an earlier process
	expect("", clientsAndServers, 0)
	cookies = true
	expect(nodeconfig.FilterClientsOnly, clients, 0)
	filterErr = errors.New("no tc")
	expect(nodeconfig.FilterByNftables, 0, clients)
	cookies = false
	expect(nodeconfig.FilterByNftables, 0, clientsAndServers)
	rulesErr = errors.New("no nft")
	require.Equal(t, Problem{nodeconfig.FilterMissing, "no tc; write nftables rules: no nft"}, g.Ensure())
	filterErr, rulesErr = nil, nil
	expect(nodeconfig.FilterByNftables, 0, clientsAndServers)
	now = now.Add(retryInterval)
	expect("", clientsAndServers, 0)
}
