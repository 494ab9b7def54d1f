package cni

import (
	"context"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/node/network"
	"github.com/yurtadm/yurtadm/pkg/internal/node/nodetest"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

func newInstaller(t *testing.T) Installer {
	t.Helper()
	in := Installer{Source: t.TempDir(), BinDir: t.TempDir(), ConfDir: t.TempDir(), StateDir: t.TempDir(), Resync: 5 * time.Millisecond, Log: nodetest.Log()}
	in.IPAMProgram = filepath.Join(t.TempDir(), "yurt-node")
	require.NoError(t, os.WriteFile(in.IPAMProgram, []byte("yurt-node"), 0o755))
	for _, name := range []string{"bridge", "host-local", "loopback", "portmap"} {
		require.NoError(t, os.WriteFile(filepath.Join(in.Source, name), []byte(name), 0o755))
	}
	return in
}

func writeNetworkState(t *testing.T, in Installer, podCIDR string) {
	t.Helper()
	require.NoError(t, network.WriteState(in.StateDir, network.State{PodCIDR: netip.MustParsePrefix(podCIDR), MTU: 1450}))
}

func waitForContent(t *testing.T, path, want string) {
	t.Helper()
	require.Eventually(t, func() bool { got, _ := os.ReadFile(path); return strings.Contains(string(got), want) },
		20*time.Second, 5*time.Millisecond, "%s never contained %q", path, want)
}

func TestFilesAreInstalledRepairedAndKeptOnExit(t *testing.T) {
	in := newInstaller(t)
	config, bridge := filepath.Join(in.ConfDir, nodeconfig.CNIConfigName), filepath.Join(in.BinDir, "bridge")
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	ready, done := make(chan struct{}, 1), make(chan error)
	go func() { done <- in.Run(ctx, func() error { ready <- struct{}{}; return nil }) }()

	waitForContent(t, filepath.Join(in.BinDir, "portmap"), "portmap")
	require.NoFileExists(t, config)
	require.Empty(t, ready)
	writeNetworkState(t, in, "10.244.1.0/24")
	<-ready
	require.FileExists(t, config)

	require.NoError(t, os.WriteFile(bridge, []byte("BRIDGE"), 0o755))
	waitForContent(t, bridge, "bridge")
	require.NoError(t, os.Remove(config))
	waitForContent(t, config, `"mtu": 1450`)
	writeNetworkState(t, in, "10.244.2.0/24")
	waitForContent(t, config, "10.244.2.0/24")

	stop()
	require.NoError(t, <-done)
	require.FileExists(t, config)
	require.FileExists(t, bridge)
}

func TestPluginsOnlyWritesNoConfiguration(t *testing.T) {
	in := newInstaller(t)
	in.PluginsOnly = true
	ctx, stop := context.WithTimeout(t.Context(), 20*time.Second)
	defer stop()
	require.NoError(t, in.Run(ctx, func() error { stop(); return nil }))
	require.ErrorIs(t, ctx.Err(), context.Canceled, "it never became ready")
	require.FileExists(t, filepath.Join(in.BinDir, "portmap"))
	require.NoFileExists(t, filepath.Join(in.ConfDir, nodeconfig.CNIConfigName))
}

func TestNoConfigurationIsWrittenWhileBinaryIsMissing(t *testing.T) {
	for want, corrupt := range map[string]func(Installer) error{
		"missing the required CNI plugin portmap": func(in Installer) error { return os.Remove(filepath.Join(in.Source, "portmap")) },
		"portmap: file exists":                    func(in Installer) error { return os.Mkdir(filepath.Join(in.BinDir, "portmap"), 0o755) },
	} {
		in := newInstaller(t)
		writeNetworkState(t, in, "10.244.1.0/24")
		require.NoError(t, corrupt(in))
		require.ErrorContains(t, in.Run(t.Context(), nil), want)
		require.NoFileExists(t, filepath.Join(in.ConfDir, nodeconfig.CNIConfigName))
	}
}

func TestKeepPluginsKeepsExistingPluginsButNotTemporaryFiles(t *testing.T) {
	in := newInstaller(t)
	writeNetworkState(t, in, "10.244.1.0/24")
	require.NoError(t, os.WriteFile(filepath.Join(in.StateDir, "keep-plugins"), nil, 0o644))
	for _, name := range []string{"bridge", "yurt-ipam", ".bridge.partial-1", ".bridge.partial-1.lock"} {
		require.NoError(t, os.WriteFile(filepath.Join(in.BinDir, name), []byte("existing"), 0o755))
	}
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	require.NoError(t, in.Run(ctx, func() error { stop(); return nil }))
	for name, want := range map[string]string{"bridge": "existing", "portmap": "portmap", "yurt-ipam": "yurt-node"} {
		waitForContent(t, filepath.Join(in.BinDir, name), want)
	}
	waitForContent(t, filepath.Join(in.ConfDir, nodeconfig.CNIConfigName), `"type": "yurt-ipam"`)
	require.NoFileExists(t, filepath.Join(in.BinDir, ".bridge.partial-1"))
}
