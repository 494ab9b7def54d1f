package management

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestNetworkPolicyThatAppearsAfterTheConfirmationStopsTheUpgrade(t *testing.T) {
	upgrade := Upgrade{ConfirmedPolicies: []string{"a", "b"}}
	require.NoError(t, upgrade.CheckConfirmed([]string{"b"}))
	require.Equal(t, &UnconfirmedError{[]string{"b", "c"}}, upgrade.CheckConfirmed([]string{"b", "c"}))
}
