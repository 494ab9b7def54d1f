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

// death is the panic that ends a process in these tests.
type death struct{}

// machine is a host in a folder, with an init system that runs each program by reading it. A
// program that says "exits" keeps exiting, and one that says "hangs" never answers. One that says
// "isolates" cuts the host off, "silences" stops its heartbeat, and "kills" its own API server.
type machine struct {
	Switcher
	t      *testing.T
	store  string
	mirror fetch.Mirror

	running  map[string]string
	exits    int
	stopping bool
	// linkDown is asked at each attempt to reach the API.
	linkDown func() bool
	// steps lists the changes and restarts. before is called ahead of each.
	steps  []string
	before func(step string) error
}

// newMachine returns a host that runs its first release.
func newMachine(t *testing.T, nodeYAML string) (*machine, release.Release) {
	t.Helper()
	m := &machine{t: t, store: t.TempDir(), before: func(string) error { return nil }}
	m.Switcher = Switcher{Store: New(t.TempDir(), nodetest.Log()), Host: m, Cluster: m, Patience: time.Minute, Reconnect: 10 * time.Millisecond, Retry: time.Millisecond}
	m.linkDown = func() bool { return false }
	m.poll, m.Settle = time.Millisecond, time.Millisecond
	m.disk = disk{
		write: func(path string, mode fs.FileMode, data []byte) (bool, error) {
			if err := m.step("write " + filepath.Base(path)); err != nil {
				return false, err
			}
			return durable.Write(path, mode, data)
		},
		symlink: func(target, path string) error {
			if linksTo(path, target) {
				return nil
			}
			return errors.Join(m.step("link "+filepath.Base(path)), atomicfile.Symlink(target, path))
		},
		remove: func(path string) error {
			return errors.Join(m.step("remove "+filepath.Base(path)), atomicfile.Remove(path))
		},
	}
	server := httptest.NewServer(registry.Handler(nodetest.Log(), registry.Layout(m.store)))
	t.Cleanup(server.Close)
	m.mirror = fetch.Mirror{URL: server.URL, Dir: m.path(release.Dir), Log: nodetest.Log()}
	_, err := durable.Write(m.path(nodeconfig.File), 0o644, []byte(nodeYAML))
	require.NoError(t, err)

	first := m.release(nil, release.Setting{Path: "/etc/kubernetes/kubelet.conf.d/old.conf", Text: "old"})
	require.NoError(t, m.Link(first))
	require.NoError(t, m.download(t.Context(), m.mirror, first))
	m.boot()
	m.steps = nil
	return m, first
}

type programs map[string]string

// release puts a release in the store. The programs that changes does not name hold "1".
func (m *machine) release(changes programs, settings ...release.Setting) release.Release {
	all := programs{"yurt-node": "1", "containerd": "1", "runc": "1", "kubelet": "1"}
	maps.Copy(all, changes)
	encoder, err := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithEncoderLevel(zstd.SpeedFastest))
	require.NoError(m.t, err)
	r := release.Release{Format: release.Format, Settings: settings}
	for _, name := range slices.Sorted(maps.Keys(all)) {
		content := []byte(name + " " + all[name])
		plain := nodetest.PutBlob(m.t, content)
		r.Files = append(r.Files, image.File{
			Path: binDir + name, Mode: 0o755, Size: plain.Size, Digest: plain.Digest,
			Blob: nodetest.PutBlob(m.t, encoder.EncodeAll(content, nil), m.store),
		})
	}
	return r
}

// ask does what Stage does before it waits.
func (m *machine) ask(r release.Release, attemptID string) {
	m.t.Helper()
	s := New(m.root, m.log)
	require.NoError(m.t, s.download(m.t.Context(), m.mirror, r))
	require.NoError(m.t, s.locked(func(st state) error { return s.request(st, r.ID(), attemptID) }))
}

// stage runs Stage, and the switch whenever a release is wanted, as the path unit does.
func (m *machine) stage(r release.Release, attemptID string) error {
	s, result := New(m.root, m.log), make(chan error, 1)
	s.poll = m.poll
	go func() { result <- s.Stage(m.t.Context(), m.mirror, r, attemptID) }()
	for {
		select {
		case err := <-result:
			return err
		case <-time.After(m.poll):
			if _, err := os.Stat(m.path(release.Wanted)); err == nil {
				require.NoError(m.t, m.Run(m.t.Context()))
			}
		}
	}
}

// killAt runs the switch, and ends it before its nth step. It reports whether there was such a step.
func (m *machine) killAt(n int) (killed bool) {
	m.before = func(string) error {
		if n--; n < 0 {
			panic(death{})
		}
		return nil
	}
	defer func() {
		m.before = func(string) error { return nil }
		if cause := recover(); cause != nil {
			require.Equal(m.t, death{}, cause)
			killed = true
		}
	}()
	require.NoError(m.t, m.Run(m.t.Context()))
	return false
}

// requireOn checks that the host is at rest on a release, with every unit running that.
func (m *machine) requireOn(r release.Release) {
	m.t.Helper()
	st, err := m.state()
	require.NoError(m.t, err)
	require.Equal(m.t, state{current: r.ID(), good: r.ID(), previous: st.previous}, st)
	require.NoError(m.t, m.CheckLink(r))
	for unit, running := range m.running {
		require.Equal(m.t, m.load(unit), running)
	}
}

func (m *machine) restarts() (units []string) {
	for _, step := range m.steps {
		if unit, ok := strings.CutPrefix(step, "restart "); ok {
			units = append(units, unit)
		}
	}
	return units
}

func (m *machine) step(name string) error {
	err := m.before(name)
	m.steps = append(m.steps, name)
	return err
}

func (m *machine) boot() {
	m.running = map[string]string{}
	for _, unit := range []string{"yurt-node", containerd, kubelet} {
		m.running[unit] = m.load(unit)
	}
}

// load reads what a unit reads when it starts.
func (m *machine) load(unit string) (content string) {
	files := []string{m.path(binDir, unit)}
	if unit == kubelet {
		settings, _ := filepath.Glob(m.path("/etc/kubernetes/kubelet.conf.d/*"))
		files = append(files, settings...)
	}
	for _, file := range files {
		data, _ := os.ReadFile(file)
		content += string(data) + ";"
	}
	return content
}

func (m *machine) Status(_ context.Context, unit string) (Status, error) {
	program, enabled := m.running[unit]
	if strings.Contains(program, "exits") {
		m.exits++
		return Status{Enabled: true, State: "activating", Restarts: m.exits}, nil
	}
	return Status{Enabled: enabled, State: "active"}, nil
}

func (m *machine) Restart(_ context.Context, unit string) error {
	err := m.step("restart " + unit)
	m.running[unit] = m.load(unit)
	return err
}

func (m *machine) Journal(_ context.Context, unit string) string { return "last words of " + unit }

func (m *machine) Stopping(context.Context) bool { return m.stopping }

func (m *machine) Probe(_ context.Context, url string) error {
	if url == "http://127.0.0.1:10248/healthz" && strings.Contains(m.running[kubelet]+m.running[containerd], "hangs") {
		return errors.New("no answer")
	}
	return nil
}

func (m *machine) Exec(_ context.Context, program string, _ ...string) error {
	data, err := os.ReadFile(program)
	if strings.Contains(string(data), "exits") {
		return errors.New("exit status 1")
	}
	return err
}

func (m *machine) Contact(context.Context, time.Time) (Contact, error) {
	running := strings.Join(slices.Collect(maps.Values(m.running)), "")
	if m.linkDown() || strings.Contains(running, "isolates") {
		return Contact{}, errors.New("no route")
	}
	return Contact{API: true, Heartbeat: !strings.Contains(running, "silences"), OwnAPIServer: !strings.Contains(running, "kills")}, nil
}
