package host

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/crypto/ssh"
)

// maxSessions stays below sshd's default MaxSessions of 10, with room for the spare session, which is opened in
// advance to save the next command a round trip.
const maxSessions = 8

// reserveSessions opens the SSH sessions for one command. If ctx is done when release is called, release terminates
// the command.
func (c *connection) reserveSessions(ctx context.Context) (_ []*ssh.Session, release func(), _ error) {
	select {
	case c.sessionSlots <- struct{}{}:
	case <-ctx.Done():
		return nil, nil, ctx.Err()
	}
	var sessions []*ssh.Session
	closeAll := func() {
		defer func() { <-c.sessionSlots }()
		for _, session := range sessions {
			if ctx.Err() != nil {
				_ = session.Signal(ssh.SIGTERM)
			}
			session.Close()
		}
	}
	count := 1
	if c.sudo.terminal {
		// With sudo's requiretty, a command needs two SSH sessions. Only one command at a time opens them, because
		// commands that each got one session would deadlock.
		count = 2
		select {
		case c.openLock <- struct{}{}:
			defer func() { <-c.openLock }()
		case <-ctx.Done():
		}
	}
	for range count {
		session, err := c.newSession(ctx)
		if err != nil {
			go closeAll()
			return nil, nil, err
		}
		sessions = append(sessions, session)
	}
	c.runningCommands.Add(1)
	if !c.sudo.terminal {
		go c.prepareSpare()
	}
	return sessions, func() {
		c.runningCommands.Add(-1)
		// Sending blocks while the send queue to a hung host is full.
		closed := make(chan struct{})
		go func() {
			defer close(closed)
			closeAll()
		}()
		select {
		case <-closed:
		case <-time.After(time.Second):
		}
	}, nil
}

func (c *connection) prepareSpare() {
	if !c.preparingSpare.CompareAndSwap(false, true) {
		return
	}
	defer c.preparingSpare.Store(false)
	if c.spareSession.Load() == nil {
		session, _ := c.client.NewSession() // If sshd refuses it, the next command waits for a free session.
		c.spareSession.Store(session)
	}
}

// newSession waits for a free session on a host whose MaxSessions is low.
func (c *connection) newSession(ctx context.Context) (*ssh.Session, error) {
	const retryDelay, timeout = 100 * time.Millisecond, 30 * time.Second
	for waited := time.Duration(0); ctx.Err() == nil; waited += retryDelay {
		if spare := c.spareSession.Swap(nil); spare != nil {
			return spare, nil
		}
		session, err := await(ctx, c.client.NewSession, func(late *ssh.Session) { late.Close() })
		if err == nil || ctx.Err() != nil {
			return session, err
		}
		if _, refused := errors.AsType[*ssh.OpenChannelError](err); !refused {
			c.stream.fail(err)
			return nil, c.markLost(errNotSent)
		}
		// Keep waiting while another command may free its session. One command does not count: it holds the cluster
		// lock, and never exits.
		if c.runningCommands.Load() > 1 {
			waited = 0
		} else if waited > timeout {
			return nil, fmt.Errorf("sshd refuses to open another session: %w\nset MaxSessions to 4 or more in sshd_config", err)
		}
		time.Sleep(retryDelay)
	}
	return nil, ctx.Err()
}
