package provision

import (
	"context"
	"io"
	"log/slog"
	"net/netip"
	"os"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/node/address"
	"github.com/yurtadm/yurtadm/pkg/internal/node/durable"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// memoryHost starts with no files, and keeps the content of those that are written to it.
type memoryHost struct {
	emptyHost
	content map[string]string
}

func (h memoryHost) Write(_ context.Context, files ...host.File) error {
	for _, file := range files {
		reader, err := file.Open()
		if err != nil {
			return err
		}
		data, err := io.ReadAll(reader)
		if err != nil {
			return err
		}
		h.content[file.Path] = string(data)
	}
	return nil
}

func TestNodeWhoseAddressChangesHasTheFilesThatApplyWouldWrite(t *testing.T) {
	for _, edge := range []bool{true, false} {
		render := func(ip string) map[string]string {
			conn := memoryHost{content: map[string]string{}}
			h := &session.Host{Conn: conn, Host: state.Host{
				Observed: state.ObservedHost{Facts: &host.Facts{Hostname: "till"}, IP: netip.MustParseAddr(ip)}, Desired: state.DesiredHost{Edge: edge},
			}}
			b, one := Builder{Desired: &state.Desired{}, Session: &session.Session{}}, []*session.Host{h}
			b.Desired.SharedNodeConfig.ControlPlanes = []nodeconfig.Endpoint{{Host: "cp1", Port: nodeconfig.APIServerPort}}
			require.NoError(t, b.WriteHostConfig(one).Do(t.Context(), h))
			require.NoError(t, b.StartKubelet(one).Do(t.Context(), h))
			require.NoError(t, b.StartTunnelAgent(one).Do(t.Context(), h))
			return conn.content
		}
		root := t.TempDir()
		for path, text := range render("10.0.0.1") {
			_, err := durable.Write(root+path, 0o644, []byte(text))
			require.NoError(t, err)
		}
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			(&address.Watcher{
				Root: root, SettingsFile: root + nodeconfig.SettingsFile, PodNetworkStateDir: root, SettingsLock: &sync.Mutex{}, Log: slog.New(slog.DiscardHandler),
				List: func() ([]address.AssignedAddress, error) {
					return []address.AssignedAddress{{Prefix: netip.MustParsePrefix("10.0.0.2/24"), Interface: "eth0", Up: true}}, nil
				},
				Restart: func(context.Context, []string) error { return nil },
			}).Run(ctx)
		})
		for path, want := range render("10.0.0.2") {
			got, err := os.ReadFile(root + path)
			require.NoError(t, err)
			require.Equal(t, want, string(got), path)
		}
	}
}
