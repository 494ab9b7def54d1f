package releases

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/atomicfile"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/node/durable"
	"github.com/yurtadm/yurtadm/pkg/internal/node/fetch"
	"github.com/yurtadm/yurtadm/pkg/internal/node/nodetest"
	"github.com/yurtadm/yurtadm/pkg/internal/node/registry"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/release"
)

// killSignal is the panic value that simulates a killed process.
type killSignal struct{}

// fakeHost is a host in a directory, with a fake init system. The text in a program's file selects its
// behaviour: "exits" keeps exiting, "hangs" fails the health probe, "no-network" disconnects the host,
// "no-heartbeat" stops the Lease renewal, and "no-apiserver" stops the local API server.
type fakeHost struct {
	Switcher
	t      *testing.T
	store  string
	mirror fetch.Mirror

	running      map[string]string
	exits        int
	shuttingDown bool
	// isOffline is called at each attempt to reach the API.
	isOffline func() bool
	// steps lists the changes and restarts. before is called before each of them.
	steps  []string
	before func(step string) error
}

// newFakeHost returns a host that runs its first release.
func newFakeHost(t *testing.T, nodeYAML string) (*fakeHost, release.Release) {
	t.Helper()
	h := &fakeHost{t: t, store: t.TempDir(), before: func(string) error { return nil }}
	h.Switcher = Switcher{Store: New(t.TempDir(), nodetest.Log()), Host: h, Cluster: h, HealthTimeout: time.Minute, ReconnectTimeout: 10 * time.Millisecond, RetryDelay: time.Millisecond}
	h.isOffline = func() bool { return false }
	// Even with no minimum duration, a release must pass only in a round of checks that finds every unit healthy.
	h.pollInterval, h.MinHealthyDuration = time.Millisecond, 0
	h.fileOps = fileOps{
		write: func(path string, mode fs.FileMode, data []byte) (bool, error) {
			if err := h.step("write " + filepath.Base(path)); err != nil {
				return false, err
			}
			return durable.Write(path, mode, data)
		},
		symlink: func(target, path string) error {
			if isLinkTo(path, target) {
				return nil
			}
			return errors.Join(h.step("link "+filepath.Base(path)), atomicfile.Symlink(target, path))
		},
		remove: func(path string) error {
			return errors.Join(h.step("remove "+filepath.Base(path)), atomicfile.Remove(path))
		},
	}
	server := httptest.NewServer(registry.Handler(nodetest.Log(), registry.OCILayout(h.store)))
	t.Cleanup(server.Close)
	h.mirror = fetch.Mirror{URL: server.URL, ReleaseRootDir: h.path(release.Dir), Log: nodetest.Log()}
	_, err := durable.Write(h.path(nodeconfig.SettingsFile), 0o644, []byte(nodeYAML))
	require.NoError(t, err)

	first := h.release(nil, release.ConfigFile{Path: "/etc/kubernetes/kubelet.conf.d/old.conf", Text: "old"})
	require.NoError(t, h.Link(first))
	require.NoError(t, h.download(t.Context(), h.mirror, first))
	h.boot()
	h.steps = nil
	return h, first
}

type programs map[string]string

// release puts a release in the image store. Programs that are not in changes have the version "1".
func (h *fakeHost) release(changes programs, settings ...release.ConfigFile) release.Release {
	all := programs{"yurt-node": "1", "containerd": "1", "runc": "1", "kubelet": "1"}
	maps.Copy(all, changes)
	encoder, err := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithEncoderLevel(zstd.SpeedFastest))
	require.NoError(h.t, err)
	r := release.Release{Format: release.Format, Settings: settings}
	for _, name := range slices.Sorted(maps.Keys(all)) {
		content := []byte(name + " " + all[name])
		plain := nodetest.PutBlob(h.t, content)
		r.Files = append(r.Files, image.File{
			Path: binDir + name, Mode: 0o755, Size: plain.Size, Digest: plain.Digest,
			Blob: nodetest.PutBlob(h.t, encoder.EncodeAll(content, nil), h.store),
		})
	}
	return r
}

// requestRelease downloads a release and requests the switch to it, like Stage, but does not wait for the result.
func (h *fakeHost) requestRelease(r release.Release, attemptID string) {
	h.t.Helper()
	s := New(h.root, h.log)
	require.NoError(h.t, s.download(h.t.Context(), h.mirror, r))
	require.NoError(h.t, s.withLock(func(st linkTargets) error { return s.requestSwitch(st, r.ID(), attemptID) }))
}

// stage runs Stage, and runs the Switcher whenever a switch is requested, as the unit yurt-switch.path does.
func (h *fakeHost) stage(r release.Release, attemptID string) error {
	s, result := New(h.root, h.log), make(chan error, 1)
	s.pollInterval = h.pollInterval
	go func() { result <- s.Stage(h.t.Context(), h.mirror, r, attemptID) }()
	for {
		select {
		case err := <-result:
			return err
		case <-time.After(h.pollInterval):
			if _, err := os.Stat(h.path(release.WantedLink)); err == nil {
				require.NoError(h.t, h.Run(h.t.Context()))
			}
		}
	}
}

// killAt runs the Switcher, and kills it before its nth step. It reports whether there was such a step.
func (h *fakeHost) killAt(n int) (killed bool) {
	h.before = func(string) error {
		if n--; n < 0 {
			panic(killSignal{})
		}
		return nil
	}
	defer func() {
		h.before = func(string) error { return nil }
		if cause := recover(); cause != nil {
			require.Equal(h.t, killSignal{}, cause)
			killed = true
		}
	}()
	require.NoError(h.t, h.Run(h.t.Context()))
	return false
}

// requireRunning checks that no switch is in progress, and that every unit runs the release.
func (h *fakeHost) requireRunning(r release.Release) {
	h.t.Helper()
	st, err := h.readLinkTargets()
	require.NoError(h.t, err)
	require.Equal(h.t, linkTargets{current: r.ID(), lastGood: r.ID(), previous: st.previous}, st)
	require.NoError(h.t, h.CheckLink(r))
	for unit, running := range h.running {
		require.Equal(h.t, h.load(unit), running)
	}
}

func (h *fakeHost) restarts() (units []string) {
	for _, step := range h.steps {
		if unit, ok := strings.CutPrefix(step, "restart "); ok {
			units = append(units, unit)
		}
	}
	return units
}

func (h *fakeHost) step(name string) error {
	err := h.before(name)
	h.steps = append(h.steps, name)
	return err
}

func (h *fakeHost) boot() {
	h.running = map[string]string{}
	for _, unit := range []string{"yurt-node", containerd, kubelet} {
		h.running[unit] = h.load(unit)
	}
}

// load reads what a unit reads when it starts.
func (h *fakeHost) load(unit string) (content string) {
	files := []string{h.path(binDir, unit)}
	if unit == kubelet {
		settings, _ := filepath.Glob(h.path("/etc/kubernetes/kubelet.conf.d/*"))
		files = append(files, settings...)
	}
	for _, file := range files {
		data, _ := os.ReadFile(file)
		content += string(data) + ";"
	}
	return content
}

func (h *fakeHost) Status(_ context.Context, unit string) (UnitStatus, error) {
	program, enabled := h.running[unit]
	if strings.Contains(program, "exits") {
		h.exits++
		return UnitStatus{Enabled: true, State: "activating", Restarts: h.exits}, nil
	}
	return UnitStatus{Enabled: enabled, State: "active"}, nil
}

func (h *fakeHost) Restart(_ context.Context, unit string) error {
	err := h.step("restart " + unit)
	h.running[unit] = h.load(unit)
	return err
}

func (h *fakeHost) Journal(_ context.Context, unit string) string { return "journal of " + unit }

func (h *fakeHost) IsShuttingDown(context.Context) bool { return h.shuttingDown }

func (h *fakeHost) Probe(_ context.Context, url string) error {
	if url == "http://127.0.0.1:10248/healthz" && strings.Contains(h.running[kubelet]+h.running[containerd], "hangs") {
		return errors.New("timeout")
	}
	return nil
}

func (h *fakeHost) Exec(_ context.Context, program string, _ ...string) error {
	data, err := os.ReadFile(program)
	if strings.Contains(string(data), "exits") {
		return errors.New("exit status 1")
	}
	return err
}

func (h *fakeHost) CheckConnectivity(context.Context, time.Time) (Connectivity, error) {
	running := strings.Join(slices.Collect(maps.Values(h.running)), "")
	if h.isOffline() || strings.Contains(running, "no-network") {
		return Connectivity{}, errors.New("no route")
	}
	return Connectivity{API: true, Heartbeat: !strings.Contains(running, "no-heartbeat"), LocalAPIServer: !strings.Contains(running, "no-apiserver")}, nil
}
