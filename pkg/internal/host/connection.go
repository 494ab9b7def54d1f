package host

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pkg/sftp"
	"golang.org/x/crypto/ssh"
)

// maxSessions stays below sshd's default MaxSessions of 10, with room for SFTP.
const maxSessions = 8

// connection is one login.
type connection struct {
	client   *ssh.Client
	stream   *watched
	answered netip.Addr
	root     elevation
	// sftp is nil when the host has none, or when it would not run as root.
	sftp func() *sftp.Client

	// turns has room for the commands that may run at once, and opening for the one that is getting its sessions.
	turns, opening chan struct{}
	running        atomic.Int32
}

func newConnection(client *ssh.Client, stream *watched) *connection {
	c := &connection{client: client, stream: stream, turns: make(chan struct{}, maxSessions), opening: make(chan struct{}, 1)}
	c.sftp = sync.OnceValue(c.openSFTP)
	if remote, ok := stream.RemoteAddr().(*net.TCPAddr); ok {
		c.answered = remote.AddrPort().Addr().Unmap()
	}
	// This gives a live host something to say while a long command prints nothing.
	go func() {
		for c.answers() {
			time.Sleep(stream.limit / 6)
		}
	}()
	return c
}

func (c *connection) alive() bool { return c.stream.failure() == nil }

// answers asks the host for a sign of life, and closes the connection if none comes.
func (c *connection) answers() bool {
	_, _, err := c.client.SendRequest("keepalive@openssh.com", true, nil)
	if err != nil {
		c.stream.fail(err)
	}
	return err == nil
}

func (c *connection) close() { c.stream.Close() }

// lost gives the connection up, and returns the error for a call that failed with err.
func (c *connection) lost(err error) error {
	c.stream.fail(err)
	cause := c.stream.failure()
	if hungUp(cause) {
		cause = errors.New("the other side hung up")
	}
	// The cause stays text, as a reader would take a wrapped io.EOF for the end of its data.
	if errors.Is(err, errUnsent) {
		return fmt.Errorf("%w %w: %s", ErrLost, errUnsent, cause.Error())
	}
	return fmt.Errorf("%w: %s", ErrLost, cause.Error())
}

func (c *connection) run(ctx context.Context, cmd Command) error {
	line, err := commandLine(cmd.Args)
	if err != nil {
		return err
	}
	return c.launch(ctx, launcher, line, cmd)
}

// launch gives the login shell a constant command to run as root, with line before cmd's input.
func (c *connection) launch(ctx context.Context, command, line string, cmd Command) error {
	sessions, release, err := c.reserve(ctx)
	if err != nil {
		return err
	}
	defer release()

	session := sessions[0]
	stdin, err := session.StdinPipe()
	if err != nil {
		return err
	}
	var stderr tail
	stdout := &stopOnError{to: cmp.Or(cmd.Stdout, io.Discard), stop: session.Close}
	session.Stdout, session.Stderr = &afterMark{to: stdout}, &stderr

	// sshd confirms a close only when the command has ended, so a caller that gives up cannot wait for it.
	done := make(chan error, 1)
	unreadable := func() error { return nil }
	started := func() { unreadable = feed(stdin, strings.NewReader(c.root.input+line), cmd.Stdin) }
	go func() {
		if c.root.terminal {
			done <- runOnTerminal(session, sessions[1], c.root.prefix+command, started)
		} else if err := session.Start(c.root.prefix + command); err != nil {
			done <- err
		} else {
			started()
			done <- session.Wait()
		}
	}()
	select {
	case <-ctx.Done():
		stdout.detach()
		return ctx.Err()
	case err = <-done:
	}

	exit, exited := errors.AsType[*ssh.ExitError](err)
	switch {
	case exited && stdout.failure() == nil:
		err = &ExitError{Program: cmd.Args[0], Status: exit.ExitStatus(), Stderr: stderr.String()}
	case stdout.failure() != nil:
		err = stdout.failure()
	case err != nil && !c.answers():
		return c.lost(err)
	}
	return cmp.Or(unreadable(), err)
}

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

// newSession waits for a turn on a host that allows fewer sessions than we would use.
func (c *connection) newSession(ctx context.Context) (*ssh.Session, error) {
	const pause, patience = 100 * time.Millisecond, 30 * time.Second
	for waited := time.Duration(0); ctx.Err() == nil; waited += pause {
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

// stopOnError ends a command whose output nobody takes, which would otherwise block for ever.
type stopOnError struct {
	mu   sync.Mutex
	to   io.Writer
	stop func() error
	err  error
}

func (w *stopOnError) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	n, err := w.to.Write(p)
	if err != nil {
		w.err = err
		_ = w.stop()
	}
	return n, err
}

// detach gives the writer back to its owner.
func (w *stopOnError) detach() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.to = io.Discard
}

func (w *stopOnError) failure() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.err
}
