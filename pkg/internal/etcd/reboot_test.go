package etcd

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestARebootKeepsQuorum(t *testing.T) {
	const withForce, withoutForce = true, false
	members := []Member{{ID: 1, Name: "a"}, {ID: 2, Name: "b"}, {ID: 3, Name: "c"}}
	require.NoError(t, Health{Members: members, HealthyIDs: []uint64{1, 2, 3}}.CheckReboot("a", withoutForce))

	degraded := Health{Members: members, HealthyIDs: []uint64{1, 2}}
	require.ErrorContains(t, degraded.CheckReboot("a", withForce), "would lose quorum")
	require.NoError(t, degraded.CheckReboot("c", withoutForce), "the broken member may be rebooted")

	for size := 1; size <= 2; size++ {
		small := Health{Members: members[:size], HealthyIDs: []uint64{1, 2}}
		require.ErrorContains(t, small.CheckReboot("a", withoutForce), "--force")
		require.NoError(t, small.CheckReboot("a", withForce))
	}
}
