package releases

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/release"
)

func dropIn() release.Setting {
	return release.Setting{Path: "/etc/kubernetes/kubelet.conf.d/new.conf", Text: "new"}
}

func TestASwitchChangesTheDiskInThisOrder(t *testing.T) {
	m, first := newMachine(t, "")
	next := m.release(programs{"containerd": "2", "yurthub": "is not enabled"}, dropIn())
	require.NoError(t, m.stage(next, "a"))
	require.Equal(t, []string{
		"write contact.json", "write attempts.json", "link trial", "link current", "link new.conf", "link yurthub", "remove old.conf",
		"restart containerd", "restart kubelet",
		"write attempts.json", "link previous", "link good", "remove contact.json", "remove trial", "remove wanted",
	}, m.steps)
	m.requireOn(next)
	require.True(t, linksTo(m.path(release.Good), "releases/"+next.ID()))

	m.mirror.URL = "offline"
	require.NoError(t, m.stage(next, "after a reboot"))
	require.NoError(t, m.stage(first, "b"), "the previous release needs no download")
	m.requireOn(first)
}

func TestASwitchThatDiesAtAnyStepIsFinishedOrUndone(t *testing.T) {
	for _, kubelet := range []string{"2", "exits", "isolates"} {
		for _, then := range []string{"restart", "reboot", "want the good one", "want another"} {
			if kubelet == "isolates" && then != "reboot" {
				continue // Its three trials have three times the steps.
			}
			t.Run(kubelet+"/"+then, func(t *testing.T) {
				t.Parallel()
				for n, killed := 0, true; killed; n++ {
					m, want := newMachine(t, "")
					next := m.release(programs{"containerd": "2", "kubelet": kubelet}, dropIn())
					m.ask(next, "a")
					if killed = m.killAt(n); killed {
						require.FileExists(t, m.path(release.Wanted), "nothing would start the switch again")
						require.FileExists(t, m.path(release.Good, binDir, "yurt-node"))
					} else {
						require.Greater(t, n, 10)
					}
					switch then {
					case "want another":
						want = m.release(programs{"yurt-node": "3"})
						m.ask(want, "b")
					case "want the good one":
						m.ask(want, "b")
					case "reboot":
						m.boot()
						fallthrough
					default:
						if kubelet == "2" {
							want = next
						}
					}
					require.NoError(t, m.Run(t.Context()))
					m.requireOn(want)
				}
			})
		}
	}
}

func TestABadReleaseIsRefusedOnceForEachAttempt(t *testing.T) {
	for reason, test := range map[string]struct {
		changes  programs
		patience time.Duration
		restarts []string
	}{
		"kubelet keeps exiting. Its journal ends:\nlast words of kubelet": {programs{"kubelet": "exits"}, time.Hour, []string{"kubelet", "kubelet"}},
		"kubelet is not healthy after 1s: no answer":                      {programs{"containerd": "hangs"}, time.Second, []string{"containerd", "containerd"}},
		"/usr/local/bin/runc does not run":                                {programs{"runc": "exits", "kubelet": "2"}, time.Hour, nil},
	} {
		m, first := newMachine(t, "")
		m.Patience = test.patience
		bad := m.release(test.changes, first.Settings...)
		for range 2 {
			require.ErrorContains(t, m.stage(bad, "a"), reason)
			require.Equal(t, test.restarts, m.restarts())
			m.requireOn(first)
		}
		m.steps = nil
		require.ErrorContains(t, m.stage(bad, "b"), reason)
		require.Equal(t, test.restarts, m.restarts())
	}
}

func TestARequestOvertakesATrial(t *testing.T) {
	m, first := newMachine(t, "")
	slow := m.release(programs{"kubelet": "hangs"})
	m.ask(slow, "a")
	m.before = func(step string) error {
		if step == "restart kubelet" {
			require.NoError(t, New(m.root, m.log).Link(first))
			m.ask(first, "b")
		}
		return nil
	}
	require.NoError(t, m.Run(t.Context()))
	m.requireOn(first)
	require.False(t, m.record(slow.ID()).refused())
	require.ErrorContains(t, m.await(t.Context(), slow.ID(), "a"), "was asked for another")
}

func TestAFullDiskDoesNotKeepAHostOnABadRelease(t *testing.T) {
	m, first := newMachine(t, "")
	m.before = func(step string) error {
		if step == "write attempts.json" && len(m.restarts()) > 0 {
			return syscall.ENOSPC
		}
		return nil
	}
	require.ErrorContains(t, m.stage(m.release(programs{"kubelet": "exits"}), "a"), "release")
	m.requireOn(first)
}

func TestAShutdownIsNoVerdictUnlessItHappensEveryTime(t *testing.T) {
	m, first := newMachine(t, "")
	bad := m.release(programs{"kubelet": "exits"})
	m.ask(bad, "a")
	m.stopping = true
	for range maxTrials {
		require.ErrorContains(t, m.Run(t.Context()), "interrupted")
		m.boot()
	}
	m.stopping = false
	require.ErrorContains(t, m.stage(bad, "a"), "went down during each of 5 trials")
	m.requireOn(first)
}

func TestADamagedReleaseIsNeverRun(t *testing.T) {
	m, first := newMachine(t, "")
	next := m.release(programs{"kubelet": "2"})
	m.ask(next, "a")
	require.NoError(t, os.WriteFile(m.path(next.Folder(), binDir, "kubelet"), []byte("kubelet 3"), 0o755))
	require.NoError(t, m.Run(t.Context()))
	require.ErrorContains(t, m.stage(next, "a"), "kubelet is missing or damaged")
	require.Empty(t, m.restarts())
	m.requireOn(first)
	require.NoError(t, m.stage(next, "b"))
}

func TestOnlyThePreviousReleaseAndOneBeingStagedAreKept(t *testing.T) {
	m, first := newMachine(t, "")
	staging, err := lockDir(m.path(first.Folder()), syscall.LOCK_SH)
	require.NoError(t, err)
	defer staging.Close()
	var folders []string
	for i := range 3 {
		r := m.release(programs{"kubelet": fmt.Sprint(i + 2)})
		require.NoError(t, m.stage(r, "a"))
		folders = append(folders, m.path(r.Folder()))
	}
	require.DirExists(t, staging.Name())
	require.NoDirExists(t, folders[0])
	require.DirExists(t, folders[1])
}

func TestAHostsOwnRuntimeIsLeftAlone(t *testing.T) {
	m, _ := newMachine(t, "criSocket: unix:///run/crio/crio.sock\nfromALaterVersion: true")
	require.NoError(t, os.WriteFile(m.path(binDir, "containerd"), []byte("theirs"), 0o755))
	require.NoError(t, m.stage(m.release(programs{"containerd": "2", "runc": "exits"}), "a"))
	require.Equal(t, []string{"kubelet"}, m.restarts())
	require.Equal(t, "theirs;", m.load(containerd))
	require.NoFileExists(t, m.path(binDir, "runc"))
}

func TestLinkMendsWhatCheckFindsAndNeverSwitches(t *testing.T) {
	m, first := newMachine(t, "")
	empty := New(t.TempDir(), m.log)
	require.Error(t, empty.CheckLink(first))
	require.NoDirExists(t, empty.path("/opt"))
	for _, path := range []string{binDir + "kubelet", release.Good, release.Current, first.Folder() + first.Settings[0].Path} {
		require.NoError(t, os.Remove(m.path(path)))
		require.ErrorContains(t, m.CheckLink(first), path)
		require.NoFileExists(t, m.path(path))
		require.NoError(t, m.Link(first))
		m.requireOn(first)
	}
	require.NoError(t, m.Link(m.release(programs{"kubelet": "2"}, dropIn())))
	m.requireOn(first)
}

func TestAReleaseThatCouldStrandTheHostIsRefused(t *testing.T) {
	m, first := newMachine(t, "")
	for path, want := range map[string]string{
		"/etc/../x": "clean", binDir + "kubelet": "listed once", release.Good: "beneath /opt/yurtadm", "/release.json": "directly in /",
	} {
		require.ErrorContains(t, m.Link(m.release(nil, release.Setting{Path: path})), want)
	}
	first.Files = slices.Delete(first.Files, len(first.Files)-1, len(first.Files))
	require.ErrorContains(t, m.stage(first, "a"), "lacks /usr/local/bin/yurt-node")
}

func TestAProbeReportsWhatTheUnitSays(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/ok" {
			http.Error(w, "syncloop failed", http.StatusInternalServerError)
		}
	}))
	defer server.Close()
	require.NoError(t, Systemd{}.Probe(t.Context(), server.URL+"/ok"))
	require.ErrorContains(t, Systemd{}.Probe(t.Context(), server.URL), "500 Internal Server Error: syncloop failed")
}
