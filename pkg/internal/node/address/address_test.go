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

func leased(link, address string) AssignedAddress {
	return AssignedAddress{Prefix: netip.MustParsePrefix(address + "/24"), Interface: link, MAC: "mac of " + link, Leased: true, Up: true, Broadcast: true}
}

func static(link, prefix string) AssignedAddress {
	return AssignedAddress{Prefix: netip.MustParsePrefix(prefix), Interface: link, Up: true, Broadcast: true}
}

// fakeHost is a host with a simulated clock. It always has a 4G interface too.
type fakeHost struct {
	*Watcher
	t          *testing.T
	now        time.Time
	assigned   []AssignedAddress
	restarts   int
	restartErr error
}

func newFakeHost(t *testing.T, moreSettings string) *fakeHost {
	h := &fakeHost{t: t, now: time.Unix(1, 0)}
	h.boot(t.TempDir())
	for file, text := range map[string]string{
		nodeconfig.SettingsFile: fmt.Sprintf("apiVersion: %s\nkind: %s\nname: till\naddress: %s\ncontrolPlanes: [cp]\n%s",
			nodeconfig.APIVersion, nodeconfig.SettingsKind, first, moreSettings),
		kubeletFlagsFile:           flags(first),
		nodeconfig.TunnelHostsFile: hosts(first),
	} {
		_, err := durable.Write(h.path(file), 0o644, []byte(text))
		require.NoError(t, err)
	}
	return h
}

func flags(address string) string {
	return `KUBELET_KUBEADM_ARGS="--hostname-override=till --node-ip=` + address + "\"\n"
}
func hosts(address string) string { return "127.0.0.1 localhost\n" + address + " till\n" }

func (h *fakeHost) boot(root string) {
	h.Watcher = &Watcher{
		Root: root, SettingsFile: root + nodeconfig.SettingsFile, PodNetworkStateDir: root + nodeconfig.PodNetworkStateDir, SettingsLock: &sync.Mutex{}, Log: nodetest.Log(),
		List: func() ([]AssignedAddress, error) {
			return append([]AssignedAddress{leased("wwan0", "100.64.0.7")}, h.assigned...), nil
		},
		Restart: func(context.Context, []string) error { h.restarts++; return h.restartErr },
	}
	h.load()
}

// runWith lets time pass while the host has the given addresses.
func (h *fakeHost) runWith(duration time.Duration, assigned ...AssignedAddress) {
	h.assigned = assigned
	for end := h.now.Add(duration); h.now.Before(end); h.now = h.now.Add(checkPeriod) {
		_ = h.check(h.t.Context(), h.now)
	}
}

func (h *fakeHost) requireAddress(address string, restarts int) {
	h.t.Helper()
	config, err := h.readSettings()
	require.NoError(h.t, err)
	require.Equal(h.t, address, config.Address.String())
	for file, want := range map[string]string{kubeletFlagsFile: flags(address), nodeconfig.TunnelHostsFile: hosts(address)} {
		got, err := os.ReadFile(h.path(file))
		require.NoError(h.t, err)
		require.Equal(h.t, want, string(got))
	}
	require.Equal(h.t, restarts, h.restarts)
}

const enoughToSettle = 10 * time.Second

func TestNewAddressIsAdoptedAfterABootAndKeptWhenTheOldOneReturns(t *testing.T) {
	h := newFakeHost(t, "")
	h.runWith(enoughToSettle, leased("eth0", first))
	h.boot(h.Root)
	h.runWith(enoughToSettle, leased("eth0", second))
	h.requireAddress(second, 1)
	require.Equal(t, leased("eth0", second), h.Current())
	h.runWith(enoughToSettle, leased("eth0", first), leased("eth0", second))
	h.requireAddress(second, 1)
}

func TestUnsuitableAddressesAreNotAdoptedAndTheLossIsReported(t *testing.T) {
	down, maintenance := leased("eth0", second), static("eth0", "172.16.0.1/24")
	down.Up = false
	for name, assigned := range map[string][]AssignedAddress{
		"only 4G": nil, "link-local": {static("eth0", "169.254.3.4/16")}, "no carrier": {down},
		"virtual IP": {static("eth0", "192.168.1.200/32")}, "static address beside the lease": {maintenance},
	} {
		t.Run(name, func(t *testing.T) {
			h := newFakeHost(t, "")
			h.runWith(enoughToSettle, leased("eth0", first), maintenance)
			h.runWith(enoughToSettle, assigned...)
			require.Zero(t, h.Problem())
			h.runWith(reportAfter, assigned...)
			require.Equal(t, nodeconfig.AddressLost, h.Problem().Reason)
			h.runWith(enoughToSettle, leased("eth0", first))
			require.Zero(t, h.Problem())
			h.requireAddress(first, 0)
		})
	}
}

func TestWithoutARememberedInterfaceOnlyTheSameSubnetIsAdopted(t *testing.T) {
	h := newFakeHost(t, "")
	h.runWith(enoughToSettle, leased("eth0", second))
	h.requireAddress(first, 0)
	h.runWith(enoughToSettle, leased("eth0", "192.168.1.11"))
	h.requireAddress("192.168.1.11", 1)
}

func TestFlappingAddressesSlowTheChangesDown(t *testing.T) {
	h := newFakeHost(t, "")
	h.runWith(enoughToSettle, leased("eth0", first))
	h.runWith(2*checkPeriod, leased("eth0", second))
	h.requireAddress(first, 0)
	for i := range 8 {
		h.runWith(enoughToSettle, leased("eth0", fmt.Sprint("10.0.0.", i+1)))
	}
	h.requireAddress("10.0.0.3", changesUntilFlapping)
	h.runWith(flapSettleTime, leased("eth0", "10.0.0.8"))
	h.requireAddress("10.0.0.8", changesUntilFlapping+1)
}

func TestInterruptedChangeIsFinishedByTheNextProcess(t *testing.T) {
	h := newFakeHost(t, "")
	h.runWith(enoughToSettle, leased("eth0", first))
	h.restartErr = errors.New("killed")
	h.runWith(enoughToSettle, leased("eth0", second))
	require.Equal(t, nodeconfig.AddressChangeFailed, h.Problem().Reason)
	h.restartErr, h.restarts = nil, 0
	h.boot(h.Root)
	h.runWith(enoughToSettle, leased("eth0", second))
	h.requireAddress(second, 1)
}

func TestControlPlaneKeepsItsAddress(t *testing.T) {
	h := newFakeHost(t, "serveStore: true") // Only a control plane serves the image store.
	h.runWith(enoughToSettle, leased("eth0", first))
	h.runWith(enoughToSettle, leased("eth0", second))
	h.requireAddress(first, 0)
}

func TestKubeProxyRestartsOnceWhenTheNodeHasTheNewAddress(t *testing.T) {
	h, reported, restarts := newFakeHost(t, ""), make(chan string, 1), 0
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"status": {"addresses": [{"type": "InternalIP", "address": %q}]}}`, <-reported)
	}))
	defer server.Close()
	h.runWith(enoughToSettle, leased("eth0", first))
	h.runWith(enoughToSettle, leased("eth0", second))
	for i, address := range []string{first, second, second} {
		reported <- address
		_, err := h.updateKubeProxy(t.Context(), watch.Client{URL: server.URL, Transport: server.Client().Transport}, "till", func(context.Context) error { restarts++; return nil })
		require.NoError(t, err)
		require.Equal(t, min(i, 1), restarts)
	}
}

func TestListAssignedFindsLoopback(t *testing.T) {
	all, err := ListAssigned()
	require.NoError(t, err)
	require.True(t, slices.ContainsFunc(all, func(a AssignedAddress) bool {
		return a.Prefix.String() == "127.0.0.1/8" && a.Interface == "lo" && a.Up && !a.Leased && !a.Broadcast
	}), "%+v", all)
}
