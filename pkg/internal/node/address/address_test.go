package address

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/node/durable"
	"github.com/yurtadm/yurtadm/pkg/internal/node/nodetest"
	"github.com/yurtadm/yurtadm/pkg/internal/node/watch"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

const first, second = "192.168.1.10", "10.0.0.20"

func leased(link, address string) Assigned {
	return Assigned{Prefix: netip.MustParsePrefix(address + "/24"), Interface: link, MAC: "mac of " + link, Leased: true, Up: true, Broadcast: true}
}

func static(link, prefix string) Assigned {
	return Assigned{Prefix: netip.MustParsePrefix(prefix), Interface: link, Up: true, Broadcast: true}
}

// box is a host with a simulated clock. It always has a 4G interface too.
type box struct {
	*Follower
	t          *testing.T
	now        time.Time
	assigned   []Assigned
	restarts   int
	restartErr error
}

func newBox(t *testing.T, moreSettings string) *box {
	b := &box{t: t, now: time.Unix(1, 0)}
	b.boot(t.TempDir())
	for file, text := range map[string]string{
		nodeconfig.SettingsFile: fmt.Sprintf("apiVersion: %s\nkind: %s\nname: till\naddress: %s\ncontrolPlanes: [cp]\n%s",
			nodeconfig.APIVersion, nodeconfig.SettingsKind, first, moreSettings),
		kubeletFlagsFile:           flags(first),
		nodeconfig.TunnelHostsFile: hosts(first),
	} {
		_, err := durable.Write(b.path(file), 0o644, []byte(text))
		require.NoError(t, err)
	}
	return b
}

func flags(address string) string {
	return `KUBELET_KUBEADM_ARGS="--hostname-override=till --node-ip=` + address + "\"\n"
}
func hosts(address string) string { return "127.0.0.1 localhost\n" + address + " till\n" }

func (b *box) boot(root string) {
	b.Follower = &Follower{
		Root: root, SettingsFile: root + nodeconfig.SettingsFile, NetworkDir: root + nodeconfig.NetworkDir, SettingsLock: &sync.Mutex{}, Log: nodetest.Log(),
		List: func() ([]Assigned, error) {
			return append([]Assigned{leased("wwan0", "100.64.0.7")}, b.assigned...), nil
		},
		Restart: func(context.Context, []string) error { b.restarts++; return b.restartErr },
	}
	b.load()
}

func (b *box) have(duration time.Duration, assigned ...Assigned) {
	b.assigned = assigned
	for end := b.now.Add(duration); b.now.Before(end); b.now = b.now.Add(checkPeriod) {
		_ = b.check(b.t.Context(), b.now)
	}
}

func (b *box) requireAddress(address string, restarts int) {
	b.t.Helper()
	config, err := b.readSettings()
	require.NoError(b.t, err)
	require.Equal(b.t, address, config.Address.String())
	for file, want := range map[string]string{kubeletFlagsFile: flags(address), nodeconfig.TunnelHostsFile: hosts(address)} {
		got, err := os.ReadFile(b.path(file))
		require.NoError(b.t, err)
		require.Equal(b.t, want, string(got))
	}
	require.Equal(b.t, restarts, b.restarts)
}

const while = 10 * time.Second

func TestNewAddressIsAdoptedAfterABootAndKeptWhenTheOldOneReturns(t *testing.T) {
	b := newBox(t, "")
	b.have(while, leased("eth0", first))
	b.boot(b.Root)
	b.have(while, leased("eth0", second))
	b.requireAddress(second, 1)
	require.Equal(t, leased("eth0", second), b.Current())
	b.have(while, leased("eth0", first), leased("eth0", second))
	b.requireAddress(second, 1)
}

func TestUnsuitableAddressesAreNotAdoptedAndTheLossIsReported(t *testing.T) {
	down, maintenance := leased("eth0", second), static("eth0", "172.16.0.1/24")
	down.Up = false
	for name, assigned := range map[string][]Assigned{
		"only 4G": nil, "link-local": {static("eth0", "169.254.3.4/16")}, "no carrier": {down},
		"virtual IP": {static("eth0", "192.168.1.200/32")}, "static address beside the lease": {maintenance},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBox(t, "")
			b.have(while, leased("eth0", first), maintenance)
			b.have(while, assigned...)
			require.Zero(t, b.Problem())
			b.have(reportAfter, assigned...)
			require.Equal(t, nodeconfig.AddressLost, b.Problem().Reason)
			b.have(while, leased("eth0", first))
			require.Zero(t, b.Problem())
			b.requireAddress(first, 0)
		})
	}
}

func TestWithoutARememberedInterfaceOnlyTheSameSubnetIsAdopted(t *testing.T) {
	b := newBox(t, "")
	b.have(while, leased("eth0", second))
	b.requireAddress(first, 0)
	b.have(while, leased("eth0", "192.168.1.11"))
	b.requireAddress("192.168.1.11", 1)
}

func TestFlappingAddressesSlowTheChangesDown(t *testing.T) {
	b := newBox(t, "")
	b.have(while, leased("eth0", first))
	b.have(2*checkPeriod, leased("eth0", second))
	b.requireAddress(first, 0)
	for i := range 8 {
		b.have(while, leased("eth0", fmt.Sprint("10.0.0.", i+1)))
	}
	b.requireAddress("10.0.0.3", flapChanges)
	b.have(flapSettleTime, leased("eth0", "10.0.0.8"))
	b.requireAddress("10.0.0.8", flapChanges+1)
}

func TestInterruptedChangeIsFinishedByTheNextProcess(t *testing.T) {
	b := newBox(t, "")
	b.have(while, leased("eth0", first))
	b.restartErr = errors.New("killed")
	b.have(while, leased("eth0", second))
	require.Equal(t, nodeconfig.AddressChangeFailed, b.Problem().Reason)
	b.restartErr, b.restarts = nil, 0
	b.boot(b.Root)
	b.have(while, leased("eth0", second))
	b.requireAddress(second, 1)
}

func TestControlPlaneKeepsItsAddress(t *testing.T) {
	b := newBox(t, "serveStore: true")
	b.have(while, leased("eth0", first))
	b.have(while, leased("eth0", second))
	b.requireAddress(first, 0)
}

func TestKubeProxyRestartsOnceWhenTheNodeHasTheNewAddress(t *testing.T) {
	b, reported, restarts := newBox(t, ""), make(chan string, 1), 0
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"status": {"addresses": [{"type": "InternalIP", "address": %q}]}}`, <-reported)
	}))
	defer server.Close()
	b.have(while, leased("eth0", first))
	b.have(while, leased("eth0", second))
	for i, address := range []string{first, second, second} {
		reported <- address
		_, err := b.updateKubeProxy(t.Context(), watch.Client{URL: server.URL, Transport: server.Client().Transport}, "till", func(context.Context) error { restarts++; return nil })
		require.NoError(t, err)
		require.Equal(t, min(i, 1), restarts)
	}
}

func TestListAssignedFindsLoopback(t *testing.T) {
	all, err := ListAssigned()
	require.NoError(t, err)
	require.True(t, slices.ContainsFunc(all, func(a Assigned) bool {
		return a.Prefix.String() == "127.0.0.1/8" && a.Interface == "lo" && a.Up && !a.Leased && !a.Broadcast
	}), "%+v", all)
}
