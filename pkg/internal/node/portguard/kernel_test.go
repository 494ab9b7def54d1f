//go:build e2e

package portguard

import (
	"fmt"
	"net"
	"os"
	"runtime"
	"testing"
	"time"

	"github.com/google/nftables"
	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

const root, otherUser = 0, 1000

// enterNewNetns moves the test's thread to a new network namespace, which ends with the thread.
func enterNewNetns(t *testing.T) netlink.Link {
	runtime.LockOSThread()
	require.NoError(t, unix.Unshare(unix.CLONE_NEWNET), "this test needs root")
	link, err := netlink.LinkByName(loopback)
	require.NoError(t, err)
	require.NoError(t, netlink.LinkSetUp(link))
	return link
}

// canConnect reports whether one user's client connects to another's server.
func canConnect(t *testing.T, client, server int, port uint16) bool {
	address := fmt.Sprint("127.0.0.1:", port)
	defer func() { require.NoError(t, unix.Setfsuid(root)) }()
	require.NoError(t, unix.Setfsuid(server))
	listener, err := net.Listen("tcp4", address)
	require.NoError(t, err)
	defer listener.Close()
	require.NoError(t, unix.Setfsuid(client))
	conn, err := net.DialTimeout("tcp4", address, 200*time.Millisecond)
	return err == nil && conn.Close() == nil
}

func TestOnlyRootCanConnectWithEveryFallback(t *testing.T) {
	for _, test := range []struct {
		tcFilterFails, alwaysSYNCookies bool
		reason                          string
	}{
		{false, false, ""}, {false, true, nodeconfig.FilterClientsOnly}, {true, false, nodeconfig.FilterByNftables}, {true, true, nodeconfig.FilterByNftables},
	} {
		t.Run(fmt.Sprintf("%+v", test), func(t *testing.T) {
			link, g := enterNewNetns(t), New()
			// This qdisc conflicts with the filter's.
			ingress := &netlink.Ingress{QdiscAttrs: netlink.QdiscAttrs{LinkIndex: link.Attrs().Index, Parent: netlink.HANDLE_INGRESS}}
			if test.tcFilterFails {
				require.NoError(t, netlink.QdiscAdd(ingress))
			}
			g.Ensure()
			if test.alwaysSYNCookies {
				require.NoError(t, os.WriteFile("/proc/sys/net/ipv4/tcp_syncookies", []byte("2"), 0))
			}
			check := func() {
				problem := g.Ensure()
				require.Equal(t, test.reason, problem.Reason, problem.Cause)
				require.True(t, canConnect(t, root, root, nodeconfig.YurthubPort))
				require.False(t, canConnect(t, otherUser, root, nodeconfig.APIViewPort))
				require.Equal(t, test.alwaysSYNCookies, canConnect(t, root, otherUser, nodeconfig.MirrorPort))
				require.True(t, canConnect(t, otherUser, otherUser, nodeconfig.BalancerPort))
			}
			check()
			if !test.tcFilterFails {
				return
			}
			nft := &nftables.Conn{}
			nft.FlushRuleset()
			require.NoError(t, nft.Flush())
			check()

			require.NoError(t, netlink.QdiscDel(ingress))
			require.NotEqual(t, nodeconfig.FilterByNftables, New().Ensure().Reason)
			left, err := nft.ListChains()
			require.NoError(t, err)
			require.Empty(t, left)
		})
	}
}
