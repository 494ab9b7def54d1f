package remotelink

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/node/nodetest"
	"github.com/yurtadm/yurtadm/pkg/internal/node/relay"
	"github.com/yurtadm/yurtadm/pkg/internal/node/remotehost"
	"github.com/yurtadm/yurtadm/pkg/internal/node/trust"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/remote"
)

// testCluster has two control planes, and the node a with a link to the first. A Server is a control plane's
// end of a link, and an Agent is the node's.
type testCluster struct {
	*testing.T
	ca                            *nodetest.CA
	servers                       []*Server
	endpoints                     []nodeconfig.Endpoint
	stops                         []func()
	bin                           string // the node's PATH, with fake systemd tools
	isRevoked, isFirstUnreachable atomic.Bool
}

func startCluster(t *testing.T) *testCluster {
	c := &testCluster{T: t, ca: nodetest.NewCA(t), bin: nodetest.FakeSystemdPath(t)}
	for range 2 {
		server := &Server{Log: nodetest.Log(), CheckRevoked: func(*x509.Certificate) error {
			if c.isRevoked.Load() {
				return errors.New("it was removed")
			}
			return nil
		}}
		ctx, cancel := context.WithCancel(t.Context())
		mux := http.NewServeMux()
		server.Register(ctx, mux)
		endpoint, stop := c.ca.Serve("127.0.0.1:0", mux)
		c.servers, c.endpoints, c.stops = append(c.servers, server), append(c.endpoints, endpoint), append(c.stops, func() { stop(); cancel() })
	}
	go c.agent(c.ca.KubeletTransport()).Run(t.Context())
	c.await(c.endpoints[0])
	return c
}

func (c *testCluster) agent(transport http.RoundTripper) *Agent {
	first := nodetest.APIEndpointForStoreAndTunnel(c.endpoints[0])
	return &Agent{
		ControlPlanes: func() []nodeconfig.Endpoint {
			all := lists.Map(c.endpoints, nodetest.APIEndpointForStoreAndTunnel)
			if c.isFirstUnreachable.Load() {
				return []nodeconfig.Endpoint{all[1], all[0]}
			}
			return all
		},
		IsUnreachable: func(api nodeconfig.Endpoint) bool { return api == first && c.isFirstUnreachable.Load() },
		Transport:     transport, Log: nodetest.Log(),
		Handler: remotehost.Host{Path: c.bin, BootIDFile: filepath.Join(c.bin, "boot-id"), Log: nodetest.Log()}.Handler(),
	}
}

func (c *testCluster) as(user string, groups ...string) *trust.Transport {
	file := c.ca.ClientCertFile(time.Hour, user, groups...)
	return &trust.Transport{CAFile: c.ca.File, Identity: trust.KeyPairIdentity{CertFile: file, KeyFile: file}, HTTP2: true}
}

func (c *testCluster) await(servers ...nodeconfig.Endpoint) (node *Node) {
	transport := c.as(nodeconfig.KubeletClientUser)
	require.Eventually(c, func() bool {
		node, _ = Find(c.Context(), transport, servers, "a")
		return node != nil
	}, time.Minute, 10*time.Millisecond)
	return node
}

func (c *testCluster) run(request remote.Request, stdin io.Reader) (stdout, stderr string, err error) {
	var out, errOut bytes.Buffer
	err = c.await(c.endpoints...).Run(c.Context(), request, remote.Streams{Stdin: stdin, Stdout: &out, Stderr: &errOut})
	return out.String(), errOut.String(), err
}

func command(words ...string) remote.Request {
	return remote.Request{Shell: &remote.Shell{Command: words}}
}

func (c *testCluster) awaitFile(name string) {
	require.Eventually(c, func() bool {
		_, err := os.Stat(name)
		return err == nil
	}, time.Minute, 10*time.Millisecond)
}

// onWrite calls a function with each part of the output.
type onWrite func(string)

func (f onWrite) Write(p []byte) (int, error) {
	f(string(p))
	return len(p), nil
}

func TestOnlyAControlPlaneCanUseALink(t *testing.T) {
	c := startCluster(t)
	for _, transport := range []*trust.Transport{
		c.as("system:node:b", "system:nodes"), c.as("kubernetes-admin", "kubeadm:cluster-admins"), {CAFile: c.ca.File, HTTP2: true},
	} {
		_, err := Find(t.Context(), transport, c.endpoints, "a")
		require.ErrorContains(t, err, "only a control plane")
	}
	_, err := Find(t.Context(), c.as(nodeconfig.KubeletClientUser), c.endpoints, "b")
	require.ErrorIs(t, err, ErrNoLink)
}

func TestALinkNeedsANodeAndAControlPlaneOfTheSameCluster(t *testing.T) {
	c := startCluster(t)
	user := c.as("system:node:a")
	user.HTTP2 = false
	require.ErrorContains(t, c.agent(user).serveAny(t.Context()), "requires a kubelet's client certificate")
	require.ErrorContains(t, c.agent(nodetest.NewCA(t).KubeletTransport()).serveAny(t.Context()), "unknown authority")
}

func TestRevocationEndsSessionsAndRefusesNewLinks(t *testing.T) {
	c := startCluster(t)
	revoke := onWrite(func(string) {
		c.isRevoked.Store(true)
		c.servers[0].CloseRevoked()
	})
	err := c.await(c.endpoints...).Run(t.Context(), command("sh", "-c", "echo started; sleep 60"), remote.Streams{Stdout: revoke})
	require.ErrorIs(t, err, remote.ErrConnectionLost)
	require.ErrorContains(t, c.agent(c.ca.KubeletTransport()).serveAny(t.Context()), "it was removed")
}

func TestTheLinkMovesToAnotherControlPlane(t *testing.T) {
	t.Run("when its own stops", func(t *testing.T) {
		c := startCluster(t)
		c.stops[0]()
		c.await(c.endpoints[1])
	})
	t.Run("when its own is silent", func(t *testing.T) {
		c := startCluster(t)
		c.isFirstUnreachable.Store(true)
		c.await(c.endpoints[1])
	})
}

// natConn counts the bytes that it forwards, and drops them once its mapping is lost.
type natConn struct {
	net.Conn
	forwarded *atomic.Int64
	isLost    *atomic.Bool
}

func (c natConn) Write(p []byte) (int, error) {
	if c.isLost.Load() {
		return len(p), nil
	}
	c.forwarded.Add(int64(len(p)))
	return c.Conn.Write(p)
}

func TestAnIdleLinkOnlyPingsAndIsReopenedAfterANATTimeout(t *testing.T) {
	c := startCluster(t)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	var forwarded atomic.Int64
	mappings := make(chan *atomic.Bool, 100)
	go relay.Accept(t.Context(), listener, nodetest.Log(), func(node net.Conn) {
		if server, err := net.Dial("tcp", c.endpoints[1].String()); err == nil {
			isLost := &atomic.Bool{}
			mappings <- isLost
			relay.CopyBothWays(t.Context(), natConn{node, &forwarded, isLost}, natConn{server, &forwarded, isLost})
		}
	})
	agent := c.agent(c.ca.KubeletTransport())
	agent.pingEvery = 500 * time.Millisecond
	agent.ControlPlanes = func() []nodeconfig.Endpoint {
		return []nodeconfig.Endpoint{nodetest.APIEndpointForStoreAndTunnel(nodetest.Endpoint(listener.Addr()))}
	}
	go agent.Run(t.Context())
	c.await(c.endpoints[1])

	before, start := forwarded.Load(), time.Now()
	time.Sleep(agent.pingEvery * 5 / 2)
	idle, pings := forwarded.Load()-before, int64(time.Since(start)/agent.pingEvery)
	t.Logf("%d bytes of TLS in %d pings", idle, pings)
	require.Positive(t, idle)
	require.Less(t, idle, 100*(pings+1))

	(<-mappings).Store(true)
	<-mappings
	c.await(c.endpoints[1])
}

func TestACommandGetsItsArgumentsAndInputAsTheyAre(t *testing.T) {
	c := startCluster(t)
	words := []string{"", "a b", "$HOME", "${HOME}", "`x`", "it's", "%n", "*", "end\n"}
	stdout, _, err := c.run(command(append([]string{"printf", "[%s]"}, words...)...), nil)
	require.NoError(t, err)
	require.Equal(t, "["+strings.Join(words, "][")+"]", stdout)

	input := make([]byte, 3<<20)
	_, _ = rand.Read(input)
	stdout, stderr, err := c.run(command("sh", "-c", "cat; echo problem >&2; exit 7"), bytes.NewReader(input))
	require.Equal(t, &remote.ExitError{Status: 7}, err)
	require.True(t, stdout == string(input), "%d bytes were returned", len(stdout))
	require.Equal(t, "problem\n", stderr)

	stdout, _, err = c.run(command("head", "-c", "5"), rand.Reader)
	require.NoError(t, err, "a command need not read all its input")
	require.Len(t, stdout, 5)

	_, _, err = c.run(command("missing"), nil)
	require.Equal(t, &remote.ExitError{Status: 127}, err)
	_, _, err = c.run(command("sh", "-c", "kill -9 $$"), nil)
	require.Equal(t, &remote.ExitError{Status: 137}, err)
}

func TestAShellWorksWithoutSystemd(t *testing.T) {
	c := startCluster(t)
	require.NoError(t, os.Remove(filepath.Join(c.bin, "systemd-run")))
	stdout, stderr, err := c.run(command("printf", "works"), nil)
	require.NoError(t, err)
	require.Equal(t, "works", stdout)
	require.Contains(t, stderr, "systemd-run --scope failed")
}

func TestADisconnectHangsUpTheCommandButNotItsDaemon(t *testing.T) {
	// Under nohup, the command would inherit an ignored SIGHUP.
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	defer signal.Stop(hangups)
	c := startCluster(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	const script = `cd "$1"; exec 2>/dev/null; trap ': >hung-up' HUP
		setsid sh -c 'echo started; for i in 1 2 3 4 5 6 7 8 9; do [ -e hung-up ] && : >survived && exit; sleep 0.5; done' & sleep 60`
	// The input that nothing reads must not hide the disconnect.
	disconnect := onWrite(func(string) { time.AfterFunc(300*time.Millisecond, cancel) })
	dir := t.TempDir()
	require.Error(t, c.await(c.endpoints...).Run(ctx, command("sh", "-c", script, "sh", dir), remote.Streams{Stdin: rand.Reader, Stdout: disconnect, Stderr: io.Discard}))
	c.awaitFile(filepath.Join(dir, "survived"))
}

func TestATerminalFollowsTheWindowAndEndsWithItsShell(t *testing.T) {
	c := startCluster(t)
	request := command("sh", "-c", `trap 'stty size; exit 3' WINCH; setsid sleep 5 & echo "$TERM $(stty size)"; while :; do sleep 0.05; done`)
	request.Shell.Terminal = &remote.Terminal{Type: "vt100", Size: remote.WindowSize{Columns: 80, Rows: 24}}
	var screen string
	keys, _ := io.Pipe()
	defer keys.Close()
	resizes := make(chan remote.WindowSize, 10)
	err := c.await(c.endpoints...).Run(t.Context(), request, remote.Streams{Stdin: keys, Resizes: resizes, Stdout: onWrite(func(text string) {
		screen += text
		resizes <- remote.WindowSize{Columns: 132, Rows: 50}
	})})
	require.Equal(t, &remote.ExitError{Status: 3}, err)
	require.Equal(t, "vt100 24 80\r\n50 132\r\n", screen)
}

func TestTheJournalIsFilteredAndFollowed(t *testing.T) {
	c := startCluster(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var line string
	request := remote.Request{Journal: &remote.Journal{Units: []string{"kubelet", "yurt*"}, Since: time.Hour, Follow: true}}
	require.Error(t, c.await(c.endpoints...).Run(ctx, request, remote.Streams{Stdout: onWrite(func(text string) { line = text; cancel() })}))
	require.Equal(t, "journal --quiet --no-pager --output=short-iso --lines=all --unit=kubelet --unit=yurt* --since=-3600s --follow\n", line)

	_, _, err := c.run(remote.Request{Journal: &remote.Journal{Units: []string{"a b"}}}, nil)
	require.ErrorContains(t, err, "is not the name of a systemd unit")
}

func TestRebootAndDiagnostics(t *testing.T) {
	c := startCluster(t)
	_, _, err := c.run(remote.Request{Reboot: &remote.Reboot{}}, nil)
	require.NoError(t, err)
	node := c.await(c.endpoints...)
	// The fake systemd-run writes its command to the boot ID file.
	require.Contains(t, node.BootID, "systemctl reboot")

	files, err := node.Diagnostics(t.Context())
	require.NoError(t, err)
	require.Contains(t, files, remote.File{Name: "kubelet.log", Text: "journal -q --no-pager -o short-iso -n 3000 -u kubelet\n"})
}
