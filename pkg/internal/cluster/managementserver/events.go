package managementserver

import (
	"encoding/json"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/management"
)

// heartbeatInterval keeps proxies and NAT from closing the connection during a long soak.
const heartbeatInterval = 5 * time.Second

// eventStream writes a command's output as management.Events.
type eventStream struct {
	mu sync.Mutex
	// w is nil once the handler may have returned.
	w http.ResponseWriter
}

func newEventStream(w http.ResponseWriter) *eventStream {
	w.Header().Set("Content-Type", "application/jsonl")
	events := &eventStream{w: w}
	events.send(management.Event{})
	return events
}

// send ignores errors, because a lost connection cancels the request's context.
func (e *eventStream) send(event management.Event) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.w == nil {
		return
	}
	controller := http.NewResponseController(e.w)
	// A client that stops reading must not block a command that holds the cluster lock.
	_ = controller.SetWriteDeadline(time.Now().Add(time.Minute))
	_ = json.NewEncoder(e.w).Encode(event)
	_ = controller.Flush()
	_ = controller.SetWriteDeadline(time.Time{})
}

// Write takes whole lines, as ui.Progress writes them.
func (e *eventStream) Write(p []byte) (int, error) {
	e.send(management.Event{Output: strings.TrimSuffix(string(p), "\n")})
	return len(p), nil
}

// sendHeartbeats calls onBeat with each.
func (e *eventStream) sendHeartbeats(onBeat func()) (stop func()) {
	return repeat(heartbeatInterval, func() {
		e.send(management.Event{})
		onBeat()
	})
}

func (e *eventStream) close(result management.Result) {
	e.send(management.Event{Result: &result})
	e.mu.Lock()
	defer e.mu.Unlock()
	e.w = nil
}
