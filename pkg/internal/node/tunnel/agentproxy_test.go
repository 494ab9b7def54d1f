package tunnel

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/node/nodetest"
	"github.com/yurtadm/yurtadm/pkg/internal/node/relay"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

const waitTimeout, pollInterval = 20 * time.Second, 5 * time.Millisecond

// startControlPlane starts a server that sends its name, or refuses connections if the name is "".
func startControlPlane(t *testing.T, name string) nodeconfig.Endpoint {
	t.Helper()
	if name == "" {
		return nodetest.APIEndpointForStoreAndTunnel(nodeconfig.Endpoint{Host: "127.0.0.1", Port: nodetest.FreePort(t)})
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	go relay.Accept(t.Context(), listener, nodetest.Log(), func(conn net.Conn) {
		fmt.Fprintln(conn, name)
		_, _ = io.Copy(io.Discard, conn)
	})
	return nodetest.APIEndpointForStoreAndTunnel(nodetest.Endpoint(listener.Addr()))
}

// startAgentProxy also returns a dial function, which returns the name of the control plane that it
// reached, if any.
func startAgentProxy(t *testing.T, endpoints ...nodeconfig.Endpoint) (*AgentProxy, func() (net.Conn, string)) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	proxy := &AgentProxy{IsUnreachable: func(nodeconfig.Endpoint) bool { return false }, Log: nodetest.Log()}
	proxy.SetControlPlanes(endpoints)
	go proxy.Serve(t.Context(), listener)
	return proxy, func() (net.Conn, string) {
		conn, err := net.Dial("tcp", listener.Addr().String())
		require.NoError(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		require.NoError(t, conn.SetDeadline(time.Now().Add(waitTimeout)))
		name, _ := bufio.NewReader(conn).ReadString('\n')
		return conn, strings.TrimSpace(name)
	}
}

func TestEachReachableControlPlaneGetsOneTunnelUntilTheListChanges(t *testing.T) {
	a, b := startControlPlane(t, "a"), startControlPlane(t, "b")
	proxy, dial := startAgentProxy(t, startControlPlane(t, ""), a, b)
	var conns []net.Conn
	for _, want := range []string{"a", "b", ""} {
		conn, got := dial()
		require.Equal(t, want, got)
		conns = append(conns, conn)
	}
	proxy.SetControlPlanes([]nodeconfig.Endpoint{b, a})
	for _, conn := range conns {
		_, err := conn.Read(make([]byte, 1))
		require.ErrorIs(t, err, io.EOF)
	}
	_, got := dial()
	require.Equal(t, "b", got)
}

// "external" stands for a user's load balancer, which may lead to several control planes. The agent closes a duplicate,
// a second tunnel to the same one, at once.
func TestOnlyReachableEndpointGetsSeveralTunnelsButBacksOffAfterDuplicates(t *testing.T) {
	proxy, dial := startAgentProxy(t, startControlPlane(t, ""), startControlPlane(t, "external"))
	for range 3 {
		_, got := dial()
		require.Equal(t, "external", got)
	}
	require.Eventually(t, func() bool {
		conn, got := dial()
		return conn.Close() == nil && got == ""
	}, waitTimeout, pollInterval)
	require.Len(t, proxy.candidates(time.Now().Add(maxBackoff)), 2)
}

func TestControlPlaneThatRejectsTunnelsDoesNotBlockOthers(t *testing.T) {
	_, dial := startAgentProxy(t, startControlPlane(t, "rejecting"), startControlPlane(t, "b"))
	require.Eventually(t, func() bool {
		conn, got := dial()
		return conn.Close() == nil && got == "b"
	}, waitTimeout, pollInterval)
}
