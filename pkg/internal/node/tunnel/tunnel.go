package tunnel

import (
	"io"
	"sync"

	"github.com/yurtadm/yurtadm/pkg/internal/node/grpcwire"
)

// maxBacklog limits the bytes that wait for one node's network. Konnectivity has no flow control for a single
// connection, so without a backlog one slow site would delay the API server's connections to all others. The largest
// AdmissionReview has two objects of 3 MiB.
const maxBacklog = 16 << 20

// tunnel has a pipe for each direction, into which packets can be inserted. A pipe never interleaves two writes.
type tunnel struct {
	toAgent, toServer *io.PipeWriter
	// closed is closed when the agent sends no more.
	closed chan struct{}

	mu          sync.Mutex
	backlog     [][]byte
	backlogSize int
}

// newTunnel also returns what is to be sent to the agent, and to konnectivity-server.
func newTunnel() (t *tunnel, forAgent, forServer *io.PipeReader) {
	t = &tunnel{closed: make(chan struct{})}
	forAgent, t.toAgent = io.Pipe()
	forServer, t.toServer = io.Pipe()
	return t, forAgent, forServer
}

// copyPackets copies frames until either side fails, and then closes to. It skips the packets that divert accepts.
func copyPackets(to *io.PipeWriter, from io.Reader, divert func(packet) bool) {
	for {
		frame, err := grpcwire.ReadFrame(from)
		if err == nil {
			if p, ok := parsePacket(frame); !ok || !divert(p) {
				_, err = to.Write(frame)
			}
		}
		if err != nil {
			_ = to.CloseWithError(err)
			return
		}
	}
}

// sendToServer reports false if the tunnel is closed.
func (t *tunnel) sendToServer(p packet) bool {
	_, err := t.toServer.Write(p.frame())
	return err == nil
}

// queueForAgent does not block. It reports false if the backlog is full, except for a closeRequest.
func (t *tunnel) queueForAgent(p packet) bool {
	frame := p.frame()
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.backlogSize+len(frame) > maxBacklog && p.packetType != closeRequest {
		return false
	}
	if t.backlogSize == 0 {
		go t.sendBacklog()
	}
	t.backlog = append(t.backlog, frame)
	t.backlogSize += len(frame)
	return true
}

func (t *tunnel) sendBacklog() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for len(t.backlog) > 0 {
		frame := t.backlog[0]
		t.backlog[0], t.backlog = nil, t.backlog[1:]
		t.mu.Unlock()
		_, _ = t.toAgent.Write(frame) // If the tunnel is closed, so are its connections.
		t.mu.Lock()
		t.backlogSize -= len(frame)
	}
}
