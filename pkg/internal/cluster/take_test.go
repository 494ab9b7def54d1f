package cluster

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/runbook"
)

// rehearse takes the steps of init one at a time, with other work in place of theirs.
func rehearse(ctx context.Context, work func(name string, m *machine) error) runbook.Result[*machine] {
	p, machines := bareHosts()
	steps := (&run{Cluster: &Cluster{record: p.record}, hosts: machines}).steps()
	for _, s := range steps {
		s.Done, s.Do = neverDone, func(_ context.Context, m *machine) error { return work(s.Name, m) }
	}
	return runbook.Run(ctx, steps, 1, func(*step, int) {})
}

func TestNoNodeTakesATurnToWaitForTheStore(t *testing.T) {
	var stores, fetches int
	rehearse(t.Context(), func(name string, m *machine) error {
		if name == "start yurt-node" && m.ControlPlane {
			stores++
		} else if name == "install programs" && !m.ControlPlane && stores == 2 {
			fetches++
		}
		return nil
	})
	require.Equal(t, 1, fetches)
}

func TestAFailedNodeStopsNoControlPlaneAndWhatWaitsIsNamed(t *testing.T) {
	ready := 0
	result := rehearse(t.Context(), func(name string, m *machine) error {
		if m != nil && !m.ControlPlane {
			return errors.New("no")
		}
		if name == "start the node and its daemons" {
			ready++
		}
		return nil
	})
	require.Equal(t, 2, ready)
	require.ErrorContains(t, new(UnfinishedError).noting(result.Blocked), "waiting  cluster: install applications")
}

func TestApplyGoesOnAfterFailedNodesAndStillFails(t *testing.T) {
	plan, failed, wentOn := newPlan("shops"), &UnfinishedError{}, false
	plan.then(func(context.Context) error { return plan.goOnAfter(failed) })
	plan.then(func(context.Context) error {
		wentOn = true
		return nil
	})
	require.ErrorIs(t, plan.carryOut(t.Context()), failed)
	require.True(t, wentOn)
	require.ErrorIs(t, plan.goOnAfter(context.Canceled), context.Canceled)
}

func TestACheckThatHangsIsGivenUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		_, err := isDone(t.Context(), func(ctx context.Context, _ *machine) (bool, error) {
			<-ctx.Done()
			return false, ctx.Err()
		}, nil)
		require.ErrorContains(t, err, "has hung for 3m0s")
		require.Equal(t, lookLimit, time.Since(began))
	})
}

func TestAHostKeepsItsAddressAndElseHasTheOneThatNamesIt(t *testing.T) {
	_, machines := bareHosts()
	m, management := machines[0], netip.MustParseAddr("172.16.0.1")
	m.facts.Addresses = slices.Insert(m.facts.Addresses, 0, management)
	require.Equal(t, m.Address, m.pickAddress(management).String())
	m.Address = "till"
	require.Equal(t, management, m.pickAddress(management))
	m.own = &nodeconfig.Config{Address: m.ip}
	require.Equal(t, m.ip, m.pickAddress(netip.IPv6Loopback()))
}
