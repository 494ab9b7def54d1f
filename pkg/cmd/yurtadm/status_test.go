package yurtadm

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/status"
)

func TestStatusStartsWithProblemsAndEndsWithVersions(t *testing.T) {
	done := status.DaemonStatus{Name: "cni", Version: "v1", Phase: apps.PhaseDone, Running: []status.RunningVersion{{Version: "v1", Pods: 3, Ready: 3}}}
	progressing := status.DaemonStatus{Name: "agent", Version: "2", Phase: apps.PhaseProgressing, Running: []status.RunningVersion{
		{Version: "1", Pods: 2, Ready: 2}, {Version: "2", Pods: 1},
	}}
	var out strings.Builder
	require.NoError(t, printStatus(&out, &status.Status{Problems: []string{"1 node offline: till"}, Pools: []status.PoolStatus{
		{Name: "north", Nodes: 3, Ready: 3, Daemons: []status.DaemonStatus{done, progressing}},
		{Name: "south", Nodes: 3, Ready: 2, Daemons: []status.DaemonStatus{done}},
	}}))
	require.Equal(t, `Problem: 1 node offline: till

POOL    READY   IMAGE   LABELS
north   3/3     -       -
south   2/3     -       -

POOL    agent                                cni
north   2 (Progressing, 2 on 1, 0/1 ready)   v1
south   -                                    v1
`, out.String())
}

func TestAnEtcdMemberThatWasNotQueriedIsNotShownAsUnhealthy(t *testing.T) {
	require.Equal(t, [][]string{
		{"cp1", "leader", "3.6.5", "healthy"},
		{"cp2", "voter", "", "unhealthy"},
		{"cp3", "voter", "", "unknown"},
	}, etcdRows(&status.Status{Etcd: []status.EtcdMemberStatus{
		{Name: "cp1", Voting: true, Leader: true, Healthy: true, Version: "3.6.5"},
		{Name: "cp2", Voting: true},
		{Name: "cp3", Voting: true, Unknown: true},
	}})[1:])
}

func TestNothingIsWrongOnlyIfNothingWasFound(t *testing.T) {
	for want, found := range map[string]*status.Status{
		"Nothing is wrong.\n": {},
		"Warning: soon\n":     {Warnings: []string{"soon"}},
		"Waiting: just now\n": {Transient: []string{"just now"}},
	} {
		var out strings.Builder
		require.NoError(t, printStatus(&out, found))
		require.Equal(t, want, out.String())
	}
}

func TestPoolRowsListDaemonsThatDifferFromTheImage(t *testing.T) {
	require.Equal(t, [][]string{{"POOL", "READY", "IMAGE", "LABELS", "OWN VERSIONS"}, {"north", "0/0", "v2", "", "hello 1"}},
		poolRows([]status.PoolStatus{{Name: "north", Image: &status.ImageStatus{Name: "v2"}, Daemons: []status.DaemonStatus{
			{Name: "cni", Version: "2"}, {Name: "hello", Version: "1", OwnVersion: true},
		}}}))
}
