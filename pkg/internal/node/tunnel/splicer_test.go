package tunnel

import (
	"io"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/node/grpcwire"
)

// spliceFixture acts as konnectivity-server in the tunnel where a connection starts (origin), and as the agent in a
// node's tunnel.
type spliceFixture struct {
	splicer
	t                   *testing.T
	origin, node        *tunnel
	forServer, forAgent io.Reader
}

const originDialID, agentConnID = 7, 1

func newSpliceFixture(t *testing.T) *spliceFixture {
	origin, _, forServer := newTunnel()
	node, forAgent, _ := newTunnel()
	t.Cleanup(func() { _, _ = forServer.Close(), forAgent.Close() })
	return &spliceFixture{t: t, origin: origin, node: node, forServer: forServer, forAgent: forAgent}
}

func (f *spliceFixture) read(stream io.Reader) packet {
	frame, err := grpcwire.ReadFrame(stream)
	require.NoError(f.t, err)
	p, ok := parsePacket(frame)
	require.True(f.t, ok)
	return p
}

// startDial returns the response that the agent would send, and the dial's result.
func (f *spliceFixture) startDial(timeout time.Duration) (packet, <-chan error) {
	result := make(chan error, 1)
	go func() { result <- f.dial(connectionHalf{f.origin, originDialID}, f.node, "10.244.1.5:443", timeout) }()
	request := f.read(f.forAgent)
	require.NotEqualValues(f.t, originDialID, request.dialID)
	return packet{packetType: dialResponse, dialID: request.dialID, connID: agentConnID}, result
}

func (f *spliceFixture) connect() (originConnID uint64) {
	response, result := f.startDial(time.Minute)
	go f.fromNode(f.node, response)
	forwarded := f.read(f.forServer)
	require.NoError(f.t, <-result)
	require.EqualValues(f.t, originDialID, forwarded.dialID)
	return forwarded.connID
}

func TestPacketsOfOtherTunnelsAreNotSpliced(t *testing.T) {
	f := newSpliceFixture(t)
	other, _, _ := newTunnel()
	originConnID := f.connect()
	require.False(t, f.fromNode(other, packet{packetType: data, connID: agentConnID}))
	require.False(t, f.fromNode(f.node, packet{packetType: data, connID: originConnID}))
	require.False(t, f.fromOrigin(f.origin, packet{packetType: data, connID: agentConnID}))
	response, _ := f.startDial(time.Second)
	require.False(t, f.fromNode(other, response))
}

func TestLateDialResponseIsLeftToKonnectivity(t *testing.T) {
	f := newSpliceFixture(t)
	response, result := f.startDial(time.Millisecond)
	require.ErrorContains(t, <-result, "no response")
	require.False(t, f.fromNode(f.node, response))
}

func TestDialFailureIsShortValidText(t *testing.T) {
	f := newSpliceFixture(t)
	response, result := f.startDial(time.Minute)
	response.failure = strings.Repeat("\xff", 100_000)
	require.True(t, f.fromNode(f.node, response))
	text := (<-result).Error()
	require.True(t, utf8.ValidString(text))
	require.Less(t, len(text), 1000)
}

func TestPodClosingItsConnectionClosesTheOrigin(t *testing.T) {
	f := newSpliceFixture(t)
	originConnID := f.connect()
	require.True(t, f.fromNode(f.node, packet{packetType: closeResponse, connID: agentConnID}))
	require.Equal(t, packet{packetType: closeResponse, connID: originConnID}, f.read(f.forServer))
	require.Empty(t, f.toNode)
	require.Empty(t, f.toOrigin)
}

func TestFullBacklogClosesConnectionWithoutBlocking(t *testing.T) {
	f := newSpliceFixture(t)
	chunk := packet{packetType: data, connID: f.connect(), data: strings.Repeat("x", 32<<10)}
	var sent int
	for f.fromOrigin(f.origin, chunk) {
		sent += len(chunk.data)
		require.LessOrEqual(t, sent, maxBacklog)
	}
	require.Greater(t, sent, maxBacklog*9/10)
	require.Equal(t, packet{packetType: closeResponse, connID: chunk.connID}, f.read(f.forServer))
}
