package host

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/crypto/ssh"
)

// maxSessions stays below sshd's default MaxSessions of 10, with room for the spare.
const maxSessions = 8

// reserve opens the sessions for one command. If ctx is over by then, release stops what runs in them.
func (c *connection) reserve(ctx context.Context) (_ []*ssh.Session, release func(), _ error) {
	select {
	case c.turns <- struct{}{}:
	case <-ctx.Done():
		return nil, nil, ctx.Err()
	}
	var sessions []*ssh.Session
	closeAll := func() {
		defer func() { <-c.turns }()
		for _, session := range sessions {
			if ctx.Err() != nil {
				_ = session.Signal(ssh.SIGTERM)
			}
			session.Close()
		}
	}
	count := 1
	if c.root.terminal {
		// Commands that each hold one of their two sessions would wait for each other.
		count = 2
		select {
		case c.opening <- struct{}{}:
			defer func() { <-c.opening }()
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
	c.running.Add(1)
	if !c.root.terminal {
		go c.prepareSpare()
	}
	return sessions, func() {
		c.running.Add(-1)
		// Sending blocks while a host that hangs has a full queue.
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
	if !c.preparing.CompareAndSwap(false, true) {
		return
	}
	defer c.preparing.Store(false)
	if c.spare.Load() == nil {
		session, _ := c.client.NewSession() // If there is no room for one, the next command waits its turn.
		c.spare.Store(session)
	}
}

// newSession waits for a turn on a host that allows fewer sessions than we would use.
func (c *connection) newSession(ctx context.Context) (*ssh.Session, error) {
	const pause, patience = 100 * time.Millisecond, 30 * time.Second
	for waited := time.Duration(0); ctx.Err() == nil; waited += pause {
		if spare := c.spare.Swap(nil); spare != nil {
			return spare, nil
		}
		session, err := await(ctx, c.client.NewSession, func(late *ssh.Session) { late.Close() })
		if err == nil || ctx.Err() != nil {
			return session, err
		}
		if _, refused := errors.AsType[*ssh.OpenChannelError](err); !refused {
			c.stream.fail(err)
			return nil, c.lost(errUnsent)
		}
		// The cluster's lock is one command that will not end.
		if c.running.Load() > 1 {
			waited = 0
		} else if waited > patience {
			return nil, fmt.Errorf("sshd allows no further session: %w\nraise MaxSessions in its configuration to 4 or more", err)
		}
		time.Sleep(pause)
	}
	return nil, ctx.Err()
}
