package releases

import (
	"context"
	"errors"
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

// In these tests, programs maps a program to its version, or to a fault of fakeHost such as "exits". The last argument
// of stage and requestRelease is the ID of the attempt. The last argument of newFakeHost is the host's node.yaml.

func dropIn() release.ConfigFile {
	return release.ConfigFile{Path: "/etc/kubernetes/kubelet.conf.d/new.conf", Text: "new"}
}

func TestSwitchChangesDiskInFixedOrder(t *testing.T) {
	h, first := newFakeHost(t, "")
	next := h.release(programs{"containerd": "2", "yurthub": "is not enabled"}, dropIn())
	require.NoError(t, h.stage(next, "a"))
	require.Equal(t, []string{
		// contact.json has whether the host reached its cluster. "good" is the last release to pass its trial.
		"write contact.json", "write attempts.json", "link trial", "link current", "link new.conf", "link yurthub", "remove old.conf",
		"restart containerd", "restart kubelet",
		"write attempts.json", "link previous", "link good", "remove contact.json", "remove trial", "remove wanted",
	}, h.steps)
	h.requireRunning(next)
	require.True(t, isLinkTo(h.path(release.LastGoodLink), "releases/"+next.ID()))

	h.mirror.URL = "offline"
	require.NoError(t, h.stage(next, "after a reboot"))
	require.NoError(t, h.stage(first, "b"), "the previous release needs no download")
	h.requireRunning(first)
}

func TestSwitchKilledAtAnyStepIsFinishedOrRolledBack(t *testing.T) {
	for _, kubelet := range []string{"2", "exits", "no-network"} {
		for _, then := range []string{"restart", "reboot", "request the good release", "request another release"} {
			if kubelet == "no-network" && then != "reboot" {
				continue // Its three trials have three times the steps.
			}
			t.Run(kubelet+"/"+then, func(t *testing.T) {
				t.Parallel()
				for n, killed := 0, true; killed; n++ {
					h, want := newFakeHost(t, "")
					next := h.release(programs{"containerd": "2", "kubelet": kubelet}, dropIn())
					h.requestRelease(next, "a")
					if killed = h.killAt(n); killed {
						require.FileExists(t, h.path(release.WantedLink), "nothing would start the switch again")
						require.FileExists(t, h.path(release.LastGoodLink, binDir, "yurt-node"))
					} else {
						require.Greater(t, n, 10)
					}
					switch then {
					case "request another release":
						want = h.release(programs{"yurt-node": "3"})
						h.requestRelease(want, "b")
					case "request the good release":
						h.requestRelease(want, "b")
					case "reboot":
						h.boot()
						fallthrough
					default:
						if kubelet == "2" {
							want = next
						}
					}
					require.NoError(t, h.Run(t.Context()))
					h.requireRunning(want)
				}
			})
		}
	}
}

func TestBadReleaseIsRejectedOncePerAttempt(t *testing.T) {
	for reason, test := range map[string]struct {
		changes  programs
		timeout  time.Duration
		restarts []string
	}{
		"kubelet keeps exiting. Last lines of its journal:\njournal of kubelet": {programs{"kubelet": "exits"}, time.Hour, []string{"kubelet", "kubelet"}},
		"kubelet is not healthy after 1s: timeout":                              {programs{"containerd": "hangs"}, time.Second, []string{"containerd", "containerd"}},
		"/usr/local/bin/runc failed to run":                                     {programs{"runc": "exits", "kubelet": "2"}, time.Hour, nil},
	} {
		h, first := newFakeHost(t, "")
		h.HealthTimeout = test.timeout
		bad := h.release(test.changes, first.Settings...)
		for range 2 {
			require.ErrorContains(t, h.stage(bad, "a"), reason)
			require.Equal(t, test.restarts, h.restarts())
			h.requireRunning(first)
		}
		h.steps = nil
		require.ErrorContains(t, h.stage(bad, "b"), reason)
		require.Equal(t, test.restarts, h.restarts())
	}
}

func TestReleaseWhoseSettingsCannotBeAppliedIsRolledBack(t *testing.T) {
	h, first := newFakeHost(t, "")
	bad := h.release(programs{"kubelet": "2"}, first.Settings...)
	var applied []bool
	h.ApplySettings = func(context.Context) error {
		isBad := isLinkTo(h.path(release.CurrentLink), "releases/"+bad.ID())
		if applied = append(applied, isBad); isBad {
			return errors.New("read-only file system")
		}
		return nil
	}
	require.ErrorContains(t, h.stage(bad, "a"), "read-only file system")
	require.Equal(t, []bool{true, false}, applied)
	h.requireRunning(first)
}

func TestNewRequestSupersedesTrial(t *testing.T) {
	h, first := newFakeHost(t, "")
	slow := h.release(programs{"kubelet": "hangs"})
	h.requestRelease(slow, "a")
	h.before = func(step string) error {
		if step == "restart kubelet" {
			require.NoError(t, New(h.root, h.log).Link(first))
			h.requestRelease(first, "b")
		}
		return nil
	}
	require.NoError(t, h.Run(t.Context()))
	h.requireRunning(first)
	require.False(t, h.readAttempts(slow.ID()).isRejected())
	require.ErrorContains(t, h.waitForOutcome(t.Context(), slow.ID(), "a"), "another release was requested")
}

func TestFullDiskDoesNotPreventRollback(t *testing.T) {
	h, first := newFakeHost(t, "")
	h.before = func(step string) error {
		if step == "write attempts.json" && len(h.restarts()) > 0 {
			return syscall.ENOSPC
		}
		return nil
	}
	require.ErrorContains(t, h.stage(h.release(programs{"kubelet": "exits"}), "a"), "release")
	h.requireRunning(first)
}

func TestShutdownRejectsReleaseOnlyIfItInterruptsEveryTrial(t *testing.T) {
	h, first := newFakeHost(t, "")
	bad := h.release(programs{"kubelet": "exits"})
	h.requestRelease(bad, "a")
	h.shuttingDown = true
	for range maxTrials {
		require.ErrorContains(t, h.Run(t.Context()), "interrupted")
		h.boot()
	}
	h.shuttingDown = false
	require.ErrorContains(t, h.stage(bad, "a"), "went down during each of 5 trials")
	h.requireRunning(first)
}

func TestCorruptReleaseIsNeverRun(t *testing.T) {
	h, first := newFakeHost(t, "")
	next := h.release(programs{"kubelet": "2"})
	h.requestRelease(next, "a")
	require.NoError(t, os.WriteFile(h.path(next.Dir(), binDir, "kubelet"), []byte("kubelet 3"), 0o755))
	require.NoError(t, h.Run(t.Context()))
	require.ErrorContains(t, h.stage(next, "a"), "kubelet is missing or corrupt")
	require.Empty(t, h.restarts())
	h.requireRunning(first)
	require.NoError(t, h.stage(next, "b"))
}

func TestOnlyPreviousReleaseAndReleaseBeingStagedAreKept(t *testing.T) {
	h, first := newFakeHost(t, "")
	staging, err := lockDir(h.path(first.Dir()), syscall.LOCK_SH)
	require.NoError(t, err)
	defer staging.Close()
	var dirs []string
	for i := range 3 {
		r := h.release(programs{"kubelet": fmt.Sprint(i + 2)})
		require.NoError(t, h.stage(r, "a"))
		dirs = append(dirs, h.path(r.Dir()))
	}
	require.DirExists(t, staging.Name())
	require.NoDirExists(t, dirs[0])
	require.DirExists(t, dirs[1])
}

func TestExternalRuntimeIsNotChanged(t *testing.T) {
	h, _ := newFakeHost(t, "criSocket: unix:///run/crio/crio.sock\nfromALaterVersion: true")
	require.NoError(t, os.WriteFile(h.path(binDir, "containerd"), []byte("external"), 0o755))
	require.NoError(t, h.stage(h.release(programs{"containerd": "2", "runc": "exits"}), "a"))
	require.Equal(t, []string{"kubelet"}, h.restarts())
	require.Equal(t, "external;", h.load(containerd)) // load returns the unit's files, each followed by ";".
	require.NoFileExists(t, h.path(binDir, "runc"))
}

func TestLinkRepairsWhatCheckLinkFindsAndNeverSwitches(t *testing.T) {
	h, first := newFakeHost(t, "")
	empty := New(t.TempDir(), h.log)
	require.Error(t, empty.CheckLink(first))
	require.NoDirExists(t, empty.path("/opt"))
	for _, path := range []string{binDir + "kubelet", release.LastGoodLink, release.CurrentLink, first.Dir() + first.Settings[0].Path} {
		require.NoError(t, os.Remove(h.path(path)))
		require.ErrorContains(t, h.CheckLink(first), path)
		require.NoFileExists(t, h.path(path))
		require.NoError(t, h.Link(first))
		h.requireRunning(first)
	}
	require.NoError(t, h.Link(h.release(programs{"kubelet": "2"}, dropIn())))
	h.requireRunning(first)
}

func TestInvalidReleaseIsRejected(t *testing.T) {
	h, first := newFakeHost(t, "")
	for path, want := range map[string]string{
		"/etc/../x": "clean", binDir + "kubelet": "listed once", release.LastGoodLink: "under /opt/yurtadm", "/release.json": "directly in /",
	} {
		require.ErrorContains(t, h.Link(h.release(nil, release.ConfigFile{Path: path})), want)
	}
	first.Files = slices.Delete(first.Files, len(first.Files)-1, len(first.Files))
	require.ErrorContains(t, h.stage(first, "a"), "is missing /usr/local/bin/yurt-node")
}

func TestProbeErrorIncludesResponseBody(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/ok" {
			http.Error(w, "syncloop failed", http.StatusInternalServerError)
		}
	}))
	defer server.Close()
	require.NoError(t, Systemd{}.Probe(t.Context(), server.URL+"/ok"))
	require.ErrorContains(t, Systemd{}.Probe(t.Context(), server.URL), "500 Internal Server Error: syncloop failed")
}
