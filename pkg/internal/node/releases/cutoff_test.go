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

func TestAReleaseThatAlwaysCutsANodeOffIsRefused(t *testing.T) {
	for program, reason := range map[string]string{"isolates": "the API does not answer: no route", "silences": "Lease is not renewed"} {
		m, first := newMachine(t, "")
		bad := m.release(programs{"yurt-node": program}, first.Settings...)
		for _, attempt := range []string{"a", "b"} {
			m.steps = nil
			require.ErrorContains(t, m.stage(bad, attempt), reason)
			require.Len(t, m.restarts(), 2*maxCutOffs)
			m.requireOn(first)
		}
	}
}

func TestALinkThatDropsInManyTrialsOnlyPostponesARelease(t *testing.T) {
	m, first := newMachine(t, "")
	next := m.release(programs{"kubelet": "2"}, first.Settings...)
	// It drops with each trial, and is back only after the good release has failed to reach the API.
	m.linkDown = func() bool {
		rec := m.contactRecord(next.ID())
		return rec.Postponed <= maxCutOffs && (rec.Lost != "" || m.running[kubelet] == "kubelet 2;old;")
	}
	require.NoError(t, m.stage(next, "a"))
	require.Len(t, m.restarts(), 2*(maxCutOffs+1)+1)
	m.requireOn(next)
}

func TestTheNextTrialWaits(t *testing.T) {
	m, first := newMachine(t, "")
	m.Retry = time.Hour
	bad := m.release(programs{"yurt-node": "isolates"}, first.Settings...)
	m.ask(bad, "a")
	ended := make(chan error)
	go func() { ended <- m.Run(t.Context()) }()
	for m.contactRecord(bad.ID()).Postponed == 0 {
		time.Sleep(m.poll)
	}
	time.Sleep(50 * m.poll)
	m.ask(first, "b")
	require.NoError(t, <-ended)
	require.Len(t, m.restarts(), 2)
	m.requireOn(first)
}

func TestANodeTriesNothingWhileItsLinkIsDown(t *testing.T) {
	m, first := newMachine(t, "")
	asked := 0
	m.linkDown = func() bool {
		if asked++; asked <= 3 {
			require.Empty(t, m.steps)
		}
		return asked <= 3
	}
	require.ErrorContains(t, m.stage(m.release(programs{"yurt-node": "isolates"}), "a"), "lost contact")
	m.requireOn(first)
}

func TestAPowerCutDoesNotLetAReleasePassWithoutALink(t *testing.T) {
	m, first := newMachine(t, "")
	bad := m.release(programs{"yurt-node": "isolates"}, first.Settings...)
	m.ask(bad, "a")
	require.True(t, m.killAt(4))
	require.Equal(t, "link current", m.steps[len(m.steps)-1])
	m.boot()
	m.linkDown = func() bool { return !slices.Contains(m.steps, "remove trial") }
	require.NoError(t, m.Run(t.Context()))
	m.requireOn(first)
}

func TestAControlPlaneNeedsOnlyTheContactThatItHad(t *testing.T) {
	m, first := newMachine(t, "serveStore: true")
	m.Patience = time.Second
	require.ErrorContains(t, m.stage(m.release(programs{"kubelet": "kills"}), "a"), "API server does not answer")
	require.Len(t, m.restarts(), 2, "the operator is told at once")
	m.requireOn(first)

	m.Patience, m.steps = time.Minute, nil
	restarting := 10 // Longer than a node would wait.
	m.linkDown = func() bool {
		restarting -= len(m.restarts())
		return len(m.restarts()) > 0 && restarting > 0
	}
	require.NoError(t, m.stage(m.release(programs{"kubelet": "2"}), "a"))

	m.linkDown = func() bool { return true }
	require.NoError(t, m.stage(m.release(programs{"kubelet": "3"}), "a"), "as in a restore")
}

func TestContactIsReadFromTheNodesLease(t *testing.T) {
	since := time.Date(2001, 1, 1, 0, 0, 0, 0, time.UTC)
	lease := func(renewed string, seconds int) string {
		return fmt.Sprintf(`{"spec":{"renewTime":%q,"leaseDurationSeconds":%d}}`, renewed, seconds)
	}
	for _, test := range []struct {
		status int
		body   string
		want   Contact
	}{
		{http.StatusOK, lease("2001-01-01T00:00:00.000001Z", 40), Contact{API: true, Heartbeat: true}},
		{http.StatusOK, lease("2000-12-31T23:59:59.000000Z", 40), Contact{API: true}},
		{http.StatusOK, lease("2000-12-31T23:59:59.000000Z", 1200), Contact{API: true, Heartbeat: true}},
		{http.StatusNotFound, "{}", Contact{API: true}},
		{http.StatusUnauthorized, "{}", Contact{}},
	} {
		mux := http.NewServeMux()
		mux.HandleFunc("/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/till", func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(test.status)
			fmt.Fprint(w, test.body)
		})
		server := httptest.NewServer(mux)
		contact, err := API{URL: server.URL, OwnURL: server.URL, Node: "till", Transport: server.Client().Transport}.Contact(t.Context(), since)
		server.Close()
		require.Equal(t, test.want, contact)
		require.Equal(t, test.want.API, err == nil)
	}
}
