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

	"golang.org/x/crypto/ssh"
)

// connection is one login.
type connection struct {
	client   *ssh.Client
	stream   *watched
	answered netip.Addr
	root     elevation

	// turns has room for the commands that may run at once, and opening for the one that is getting its sessions.
	turns, opening chan struct{}
	running        atomic.Int32

	// spare is a session that was opened during the last command, which saves the next a round trip.
	spare     atomic.Pointer[ssh.Session]
	preparing atomic.Bool
}

func newConnection(client *ssh.Client, stream *watched) *connection {
	c := &connection{client: client, stream: stream, turns: make(chan struct{}, maxSessions), opening: make(chan struct{}, 1)}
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
			// The spare may have outlived the link, or sshd's patience.
			done <- fmt.Errorf("the session ended %w: %s", errUnsent, err.Error())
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
