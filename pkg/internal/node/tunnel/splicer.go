package tunnel

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"
)

// firstSplicedID is a connID that an agent, which counts from 1, never reaches.
const firstSplicedID = 1 << 62

// splicer joins a connection that konnectivity-server has sent down one tunnel, the origin, to a connection in a node's
// tunnel. The server never sees the node's half. That half has its own IDs, so the node learns none with which it could
// answer for another connection.
type splicer struct {
	mu               sync.Mutex
	count            uint64
	dials            map[connectionHalf]pendingDial // by the node's half
	toNode, toOrigin map[connectionHalf]connectionHalf
}

// connectionHalf is a dial or a connection in one tunnel.
type connectionHalf struct {
	tunnel *tunnel
	id     uint64
}

type pendingDial struct {
	origin connectionHalf
	result chan error
}

// dial asks the node's agent to connect to address. If it succeeds, the origin has got its response.
func (s *splicer) dial(origin connectionHalf, node *tunnel, address string, timeout time.Duration) error {
	key, pending := connectionHalf{node, rand.Uint64() >> 1}, pendingDial{origin, make(chan error, 1)}
	s.mu.Lock()
	if s.dials == nil {
		s.dials, s.toNode, s.toOrigin = map[connectionHalf]pendingDial{}, map[connectionHalf]connectionHalf{}, map[connectionHalf]connectionHalf{}
	}
	s.dials[key] = pending
	s.mu.Unlock()

	err := errors.New("its tunnel is congested")
	if node.queueForAgent(packet{packetType: dialRequest, dialID: key.id, protocol: "tcp", address: address}) {
		select {
		case result := <-pending.result:
			return result
		case <-node.closed:
			err = errors.New("its tunnel was closed")
		case <-time.After(timeout):
			err = fmt.Errorf("no response within %s", timeout)
		}
	}
	// A later response goes to konnectivity-server, which knows no such dial, and tells the agent to close it.
	if _, waiting := s.takeDial(key); !waiting {
		return <-pending.result
	}
	return err
}

func (s *splicer) takeDial(key connectionHalf) (pendingDial, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	pending, found := s.dials[key]
	delete(s.dials, key)
	return pending, found
}

// fromNode forwards a packet of a node's agent, if it belongs to a spliced connection.
func (s *splicer) fromNode(t *tunnel, p packet) (forwarded bool) {
	node := connectionHalf{t, p.connID}
	if p.packetType == dialResponse {
		pending, found := s.takeDial(connectionHalf{t, p.dialID})
		if found {
			pending.result <- s.establish(pending.origin, node, p.failure)
		}
		return found
	}
	s.mu.Lock()
	origin, found := s.toOrigin[node]
	s.mu.Unlock()
	switch {
	case found && p.packetType == data:
		origin.tunnel.sendToServer(packet{packetType: data, connID: origin.id, data: p.data})
	case found && p.packetType == closeResponse:
		s.close(origin)
	}
	return found
}

// establish responds to the origin's dial. It runs before the node's next packet is read, so no data overtakes it.
func (s *splicer) establish(dial, node connectionHalf, failure string) error {
	if failure != "" {
		return fmt.Errorf("%.200q", failure) // Text that is not UTF-8 would close the origin's tunnel.
	}
	s.mu.Lock()
	if _, inUse := s.toOrigin[node]; inUse {
		s.mu.Unlock()
		return errors.New("its agent has reused a connection's ID")
	}
	s.count++
	origin := connectionHalf{dial.tunnel, firstSplicedID + s.count}
	s.toNode[origin], s.toOrigin[node] = node, origin
	s.mu.Unlock()
	if !dial.tunnel.sendToServer(packet{packetType: dialResponse, dialID: dial.id, connID: origin.id}) {
		s.close(origin)
	}
	return nil
}

// fromOrigin forwards a packet of konnectivity-server, if it belongs to a spliced connection. It never blocks.
func (s *splicer) fromOrigin(t *tunnel, p packet) (forwarded bool) {
	origin := connectionHalf{t, p.connID}
	s.mu.Lock()
	node, found := s.toNode[origin]
	s.mu.Unlock()
	if found && (p.packetType != data || !node.tunnel.queueForAgent(packet{packetType: data, connID: node.id, data: p.data})) {
		s.close(origin)
	}
	return found
}

// close closes both halves of a connection. An agent tolerates the request to close one that it has closed itself.
func (s *splicer) close(origin connectionHalf) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closeLocked(origin)
}

func (s *splicer) closeLocked(origin connectionHalf) {
	node, found := s.toNode[origin]
	if !found {
		return
	}
	delete(s.toNode, origin)
	delete(s.toOrigin, node)
	node.tunnel.queueForAgent(packet{packetType: closeRequest, connID: node.id})
	go origin.tunnel.sendToServer(packet{packetType: closeResponse, connID: origin.id})
}

// closeAll closes the connections that have a half in a tunnel.
func (s *splicer) closeAll(t *tunnel) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for origin, node := range s.toNode {
		if origin.tunnel == t || node.tunnel == t {
			s.closeLocked(origin)
		}
	}
}
