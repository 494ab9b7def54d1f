package releases

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// A fake program's text is a version, or a fault that it causes, such as "no-network". The last argument of stage and
// requestRelease is the attempt's ID. h.steps lists the host's file operations and restarts.

func TestReleaseThatAlwaysDisconnectsNodeIsRejected(t *testing.T) {
	for program, reason := range map[string]string{"no-network": "the Kubernetes API is unreachable: no route", "no-heartbeat": "Lease is not renewed"} {
		h, first := newFakeHost(t, "")
		bad := h.release(programs{"yurt-node": program}, first.Settings...)
		for _, attempt := range []string{"a", "b"} {
			h.steps = nil
			require.ErrorContains(t, h.stage(bad, attempt), reason)
			require.Len(t, h.restarts(), 2*maxDisconnects)
			h.requireRunning(first)
		}
	}
}

func TestRepeatedNetworkOutagesOnlyPostponeRelease(t *testing.T) {
	h, first := newFakeHost(t, "")
	next := h.release(programs{"kubelet": "2"}, first.Settings...)
	const nextKubelet = "kubelet 2;old;" // The new program, and the settings file of the first release.
	// The network goes down with each trial, and returns only after the old release has failed to reach the API too.
	h.isOffline = func() bool {
		rec := h.readConnectivityRecord(next.ID())
		return rec.Postponed <= maxDisconnects && (rec.LastError != "" || h.running[kubelet] == nextKubelet)
	}
	require.NoError(t, h.stage(next, "a"))
	require.Len(t, h.restarts(), 2*(maxDisconnects+1)+1)
	h.requireRunning(next)
}

func TestRetryWaitsForRetryDelay(t *testing.T) {
	h, first := newFakeHost(t, "")
	h.RetryDelay = time.Hour
	bad := h.release(programs{"yurt-node": "no-network"}, first.Settings...)
	h.requestRelease(bad, "a")
	done := make(chan error)
	go func() { done <- h.Run(t.Context()) }()
	for h.readConnectivityRecord(bad.ID()).Postponed == 0 {
		time.Sleep(h.pollInterval)
	}
	time.Sleep(50 * h.pollInterval)
	h.requestRelease(first, "b")
	require.NoError(t, <-done)
	require.Len(t, h.restarts(), 2)
	h.requireRunning(first)
}

func TestNodeDoesNotSwitchWhileOffline(t *testing.T) {
	h, first := newFakeHost(t, "")
	requests := 0
	h.isOffline = func() bool {
		if requests++; requests <= 3 {
			require.Empty(t, h.steps)
		}
		return requests <= 3
	}
	require.ErrorContains(t, h.stage(h.release(programs{"yurt-node": "no-network"}), "a"), "lost connectivity")
	h.requireRunning(first)
}

func TestPowerFailureDoesNotSkipConnectivityCheck(t *testing.T) {
	h, first := newFakeHost(t, "")
	bad := h.release(programs{"yurt-node": "no-network"}, first.Settings...)
	h.requestRelease(bad, "a")
	const stepsUntilSwitched = 4
	require.True(t, h.killAt(stepsUntilSwitched))
	require.Equal(t, "link current", h.steps[len(h.steps)-1])
	h.boot()
	h.isOffline = func() bool { return !slices.Contains(h.steps, "remove trial") }
	require.NoError(t, h.Run(t.Context()))
	h.requireRunning(first)
}

func TestControlPlaneNeedsOnlyTheConnectivityItHadBeforeTheSwitch(t *testing.T) {
	h, first := newFakeHost(t, "serveStore: true")
	h.HealthTimeout = time.Second
	require.ErrorContains(t, h.stage(h.release(programs{"kubelet": "no-apiserver"}), "a"), "API server is unreachable or unhealthy")
	require.Len(t, h.restarts(), 2, "a control plane does not retry")
	h.requireRunning(first)

	h.HealthTimeout, h.steps = time.Minute, nil
	failingChecks := 10 // Longer than a node would wait.
	h.isOffline = func() bool {
		failingChecks -= len(h.restarts())
		return len(h.restarts()) > 0 && failingChecks > 0
	}
	require.NoError(t, h.stage(h.release(programs{"kubelet": "2"}), "a"))

	h.isOffline = func() bool { return true }
	require.NoError(t, h.stage(h.release(programs{"kubelet": "3"}), "a"), "as in a restore")
}

func TestConnectivityIsReadFromNodeLease(t *testing.T) {
	since := time.Date(2001, 1, 1, 0, 0, 0, 0, time.UTC)
	lease := func(renewed string, seconds int) string {
		return fmt.Sprintf(`{"spec":{"renewTime":%q,"leaseDurationSeconds":%d}}`, renewed, seconds)
	}
	for _, test := range []struct {
		status int
		body   string
		want   Connectivity
	}{
		{http.StatusOK, lease("2001-01-01T00:00:00.000001Z", 40), Connectivity{API: true, Heartbeat: true}},
		{http.StatusOK, lease("2000-12-31T23:59:59.000000Z", 40), Connectivity{API: true}},
		{http.StatusOK, lease("2000-12-31T23:59:59.000000Z", 1200), Connectivity{API: true, Heartbeat: true}},
		{http.StatusNotFound, "{}", Connectivity{API: true}},
		{http.StatusUnauthorized, "{}", Connectivity{}},
	} {
		mux := http.NewServeMux()
		mux.HandleFunc("/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/till", func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(test.status)
			fmt.Fprint(w, test.body)
		})
		server := httptest.NewServer(mux)
		connectivity, err := APIChecker{URL: server.URL, LocalURL: server.URL, Node: "till", Transport: server.Client().Transport}.CheckConnectivity(t.Context(), since)
		server.Close()
		require.Equal(t, test.want, connectivity)
		require.Equal(t, test.want.API, err == nil)
	}
}
