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

// link is the two directions of a tunnel, into which packets can be inserted. A pipe never interleaves two writes.
type link struct {
	toAgent, toServer *io.PipeWriter
	// closed is closed when the agent sends no more.
	closed chan struct{}

	mu          sync.Mutex
	backlog     [][]byte
	backlogSize int
}

// newLink also returns what is to be sent to the agent, and to konnectivity-server.
func newLink() (l *link, forAgent, forServer *io.PipeReader) {
	l = &link{closed: make(chan struct{})}
	forAgent, l.toAgent = io.Pipe()
	forServer, l.toServer = io.Pipe()
	return l, forAgent, forServer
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
func (l *link) sendToServer(p packet) bool {
	_, err := l.toServer.Write(p.frame())
	return err == nil
}

// queueForAgent does not block. It reports false if the backlog is full, except for a closeRequest.
func (l *link) queueForAgent(p packet) bool {
	frame := p.frame()
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.backlogSize+len(frame) > maxBacklog && p.packetType != closeRequest {
		return false
	}
	if l.backlogSize == 0 {
		go l.sendBacklog()
	}
	l.backlog = append(l.backlog, frame)
	l.backlogSize += len(frame)
	return true
}

func (l *link) sendBacklog() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for len(l.backlog) > 0 {
		frame := l.backlog[0]
		l.backlog[0], l.backlog = nil, l.backlog[1:]
		l.mu.Unlock()
		_, _ = l.toAgent.Write(frame) // If the tunnel is closed, so are its connections.
		l.mu.Lock()
		l.backlogSize -= len(frame)
	}
}
