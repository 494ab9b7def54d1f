package provision

import (
	"context"
	"flag"
	"fmt"
	"net/netip"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
)

var update = flag.Bool("update", false, "write testdata/files.sum")

// emptyHost has no files, and lists those that are written to it.
type emptyHost struct {
	host.Host
	name    string
	written *strings.Builder
}

func (emptyHost) Run(context.Context, host.Command) error { return nil }

func (h emptyHost) Write(_ context.Context, files ...host.File) error {
	for _, file := range files {
		fmt.Fprintf(h.written, "%.16s %o %s:%s\n", file.SHA256, file.Mode, h.name, file.Path)
	}
	return nil
}

// Even a changed comment in a unit or a setting restarts its service on every existing host.
func TestUnitsAndSettingsChangeOnlyOnPurpose(t *testing.T) {
	const golden = "testdata/files.sum"
	var written strings.Builder
	b := Builder{Desired: &state.Desired{SharedNodeConfig: state.SharedNodeConfig{Sandbox: "yurtadm.local/pause:1"}}}
	for _, c := range []struct {
		listed clusterfile.Host
		facts  host.Facts
		want   state.DesiredHost
	}{
		{clusterfile.Host{ControlPlane: true}, host.Facts{Hostname: "cp1", CPUs: 16, Firewall: host.UFW, CanRaiseLimits: true}, state.DesiredHost{}},
		{clusterfile.Host{Pool: "north"}, host.Facts{Hostname: "edge1", CPUs: 2, Firewall: host.Firewalld, NetworkManager: true}, state.DesiredHost{Edge: true}},
		{clusterfile.Host{}, host.Facts{Hostname: "cloud1", CPUs: 8}, state.DesiredHost{CRISocket: "unix:///run/own.sock"}},
	} {
		h := &session.Host{
			Host: state.Host{Host: c.listed, Observed: state.ObservedHost{Facts: &c.facts, IP: netip.MustParseAddr("10.0.0.1")}, Desired: c.want},
			Conn: emptyHost{name: c.facts.Hostname, written: &written},
		}
		one := []*session.Host{h}
		for _, step := range []*steps.Step{
			b.configureKernel(one), openFirewall(one), excludeFromNetworkManager(one), b.StartYurtNode(one), b.EnableReleaseSwitchUnits(one), b.startYurthub(one),
			b.StartTunnelServer(session.ControlPlanes(one)), b.StartTunnelAgent(one), b.configureMirror(one), b.StartContainerd(one), b.StartKubelet(one),
		} {
			for _, target := range step.Targets {
				require.NoError(t, step.Do(t.Context(), target))
			}
		}
	}
	if *update {
		require.NoError(t, os.WriteFile(golden, []byte(written.String()), 0o644))
	}
	want, err := os.ReadFile(golden)
	require.NoError(t, err)
	require.Equal(t, string(want), written.String(), "if the restart is intended, name it in CHANGELOG.md and run this test with -update")
}
