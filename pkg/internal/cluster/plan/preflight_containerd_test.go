package plan

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
)

// runContainerd starts containerd with a configuration in new namespaces. There, /etc, /run and /opt are empty
// except for a _default/hosts.toml. It returns the preflight findings, and whether a CRI pull uses the mirror.
func runContainerd(t *testing.T, program, config string) (found findings, mirrored bool) {
	var mirrorUsed atomic.Bool
	mirror := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		mirrorUsed.Store(true)
		http.NotFound(w, r)
	}))
	defer mirror.Close()
	registry := httptest.NewServer(http.NotFoundHandler())
	defer registry.Close()

	dir, err := os.MkdirTemp("", "containerd") //nolint:usetesting // a socket's path must be short
	require.NoError(t, err)
	defer os.RemoveAll(dir)
	socket, file := filepath.Join(dir, "socket"), filepath.Join(dir, "config.toml")
	require.NoError(t, os.WriteFile(file, []byte(config), 0o600))
	ctx, stop := context.WithTimeout(t.Context(), time.Minute)
	daemon := exec.CommandContext(ctx, "unshare", "--map-root-user", "--mount", "sh", "-euc", `
		for dir in /etc /run /opt; do mount -t tmpfs none $dir; done
		mkdir -p "${1%/*}"; printf '[host."%s"]\ncapabilities = ["pull", "resolve"]\n' "$2" >"$1"; shift 2; exec "$@"`,
		"sh", state.ContainerdDefaultHosts, mirror.URL, program, "--config", file, "--address", socket, "--root", dir+"/root", "--state", dir+"/state")
	var log strings.Builder
	daemon.Stderr = &log
	require.NoError(t, daemon.Start())
	defer func() {
		stop()
		if _ = daemon.Wait(); t.Failed() {
			t.Log(log.String())
		}
	}()

	conn, err := grpc.NewClient("unix://"+socket, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithDefaultCallOptions(grpc.WaitForReady(true)))
	require.NoError(t, err)
	defer conn.Close()
	pull := &cri.PullImageRequest{Image: &cri.ImageSpec{Image: registry.Listener.Addr().String() + "/app:1"}}
	for {
		_, err = cri.NewImageServiceClient(conn).PullImage(ctx, pull)
		require.Error(t, err)
		require.NoError(t, ctx.Err())
		if !strings.Contains(err.Error(), "not initialized") {
			break
		}
		time.Sleep(50 * time.Millisecond)
	}

	if config == "" {
		require.NoError(t, os.Remove(file)) // containerd starts without a file only at its default path.
	}
	h := &state.Host{Desired: state.DesiredHost{CRISocket: "unix://" + socket}, Observed: state.ObservedHost{Facts: &host.Facts{}}}
	h.Observed.Facts.Containerd, err = host.InspectContainerd(ctx, host.Local(), socket)
	require.NoError(t, err)
	require.NotNil(t, h.Observed.Facts.Containerd)
	checkContainerd(h, &found)
	return found, mirrorUsed.Load()
}

func TestPreflightRejectsContainerdOnlyIfItIgnoresTheMirror(t *testing.T) {
	built, err := exec.CommandContext(t.Context(), "../../../../scripts/build-upstream.sh", "containerd").Output()
	require.NoError(t, err)
	program := filepath.Join(strings.TrimSpace(string(built)), "containerd")
	images := func(lines string) string { return "version = 3\n[plugins.'io.containerd.cri.v1.images']\n" + lines }
	path := func(value string) string { return fmt.Sprintf("registry.config_path = %q\n", value) }
	for name, test := range map[string]struct {
		config   string
		mirrored bool
		// appendFix is true if the lines that preflight suggests can be appended to the file.
		appendFix bool
	}{
		"no file":               {appendFix: true},
		"format 1":              {config: "oom_score = 0\n", appendFix: true},
		"format 2":              {config: "version = 2\n", appendFix: true},
		"format 3":              {config: "version = 3\n", appendFix: true},
		"format 4":              {config: "version = 4\n", appendFix: true},
		"a list":                {config: images(path("/etc/containerd/certs.d:/etc/docker/certs.d"))},
		"another directory":     {config: images(path("/etc/certs.d"))},
		"old mirrors":           {config: images(`registry.mirrors."docker.io".endpoint = ["http://127.0.0.1:9"]`)},
		"CRI disabled":          {config: "disabled_plugins = ['cri']\n[plugins.cri.registry]\nconfig_path = '/etc/containerd/certs.d'"},
		"a local pull":          {config: images("use_local_image_pull = true"), mirrored: true},
		"an implied local pull": {config: images("discard_unpacked_layers = true\n" + path("/etc/docker/certs.d:/etc/containerd/certs.d/")), mirrored: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			found, mirrored := runContainerd(t, program, test.config)
			require.Equal(t, test.mirrored, mirrored)
			require.Equal(t, mirrored, len(found) == 0, "%v", found)
			if test.appendFix {
				_, lines, _ := strings.Cut(found[0].text, "restart containerd:\n")
				found, mirrored = runContainerd(t, program, test.config+lines)
				require.Empty(t, found)
				require.True(t, mirrored, lines)
			}
		})
	}
}

func TestPreflightSuggestsFixForExistingDefaultMirror(t *testing.T) {
	p, hosts := newPreflightFixture()
	hosts[2].Desired.CRISocket = state.CRISocket
	hosts[2].Observed.Facts.Containerd = &host.Containerd{HostsDirs: []string{state.ContainerdHostsDir}, HasCustomDefaultHosts: true}
	require.ErrorContains(t, p.Check(hosts), `[host."http://127.0.0.1:`)
}
