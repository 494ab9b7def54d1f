package nodeconfig

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestRemovedNameAcceptsOnlyTheNewNodesLatestCredentials(t *testing.T) {
	// Each value lists the IDs of the credentials that are still accepted for that node name.
	removed := RevokedNodes{"a": ""}
	require.True(t, removed.IsRevoked("a", "old"))
	require.True(t, removed.IsRevoked("a", ""))
	for _, id := range []string{"1", "2", "3", "4", "4"} {
		removed.Allow("a", id)
		removed.Allow("b", id)
	}
	require.Equal(t, RevokedNodes{"a": "2 3 4"}, removed)
	require.False(t, removed.IsRevoked("a", "2"))
	require.False(t, removed.IsRevoked("b", "old"))
}

func TestTokenScopeKeepsItsPoolAndNodeToReplace(t *testing.T) {
	scope := NewTokenScope("shops", "till.example")
	require.Equal(t, "shops", scope.Pool())
	require.Equal(t, "till.example", scope.NodeToReplace())
	require.Empty(t, NewTokenScope("shops", "").NodeToReplace())
}
