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

// connection is one authenticated SSH connection.
type connection struct {
	client     *ssh.Client
	stream     *timeoutConn
	remoteAddr netip.Addr
	sudo       sudoConfig

	// sessionSlots limits how many commands run at once. openLock lets one command at a time open its SSH sessions.
	sessionSlots, openLock chan struct{}
	runningCommands        atomic.Int32

	// spareSession is an SSH session that was opened during the last command, which saves the next a round trip.
	spareSession   atomic.Pointer[ssh.Session]
	preparingSpare atomic.Bool
}

func newConnection(client *ssh.Client, stream *timeoutConn) *connection {
	c := &connection{client: client, stream: stream, sessionSlots: make(chan struct{}, maxSessions), openLock: make(chan struct{}, 1)}
	if remote, ok := stream.RemoteAddr().(*net.TCPAddr); ok {
		c.remoteAddr = remote.AddrPort().Addr().Unmap()
	}
	// Keepalives prevent a read timeout while a long command prints nothing.
	go func() {
		for c.ping() {
			time.Sleep(stream.timeout / 6)
		}
	}()
	return c
}

func (c *connection) isAlive() bool { return c.stream.failure() == nil }

// ping sends a keepalive request, and closes the connection if there is no reply.
func (c *connection) ping() bool {
	_, _, err := c.client.SendRequest("keepalive@openssh.com", true, nil)
	if err != nil {
		c.stream.fail(err)
	}
	return err == nil
}

func (c *connection) close() { c.stream.Close() }

// markLost closes the connection, and returns the error for a call that failed with err.
func (c *connection) markLost(err error) error {
	c.stream.fail(err)
	cause := c.stream.failure()
	if isClosedByPeer(cause) {
		cause = errors.New("connection closed by the remote host")
	}
	// The cause is not wrapped, because a reader would mistake a wrapped io.EOF for the end of its data.
	if errors.Is(err, errNotSent) {
		return fmt.Errorf("%w %w: %s", ErrConnectionLost, errNotSent, cause.Error())
	}
	return fmt.Errorf("%w: %s", ErrConnectionLost, cause.Error())
}

// run runs cmd through the launcher, a constant shell command that reads the real command from its input.
func (c *connection) run(ctx context.Context, cmd Command) error {
	line, err := commandLine(cmd.Args)
	if err != nil {
		return err
	}
	return c.runAsRoot(ctx, readAndRunShellCommand, line, cmd)
}

// runAsRoot runs a constant command as root through the login shell. It sends line before cmd's input.
func (c *connection) runAsRoot(ctx context.Context, command, line string, cmd Command) error {
	sessions, release, err := c.reserveSessions(ctx)
	if err != nil {
		return err
	}
	defer release()

	session := sessions[0]
	stdin, err := session.StdinPipe()
	if err != nil {
		return err
	}
	var stderr tailBuffer
	stdout := &stopOnError{to: cmp.Or(cmd.Stdout, io.Discard), stop: session.Close}
	session.Stdout, session.Stderr = &shellStartupOutputFilter{to: stdout}, &stderr

	// sshd confirms a close only after the command has exited, so a caller that cancels cannot wait for that.
	done := make(chan error, 1)
	inputErr := func() error { return nil }
	started := func() { inputErr = copyInput(stdin, strings.NewReader(c.sudo.input+line), cmd.Stdin) }
	go func() {
		if c.sudo.terminal { // sudo's requiretty needs a second SSH session, which has the terminal.
			done <- runOnTerminal(session, sessions[1], c.sudo.prefix+command, started)
		} else if err := session.Start(c.sudo.prefix + command); err != nil {
			// The spare session is invalid if the connection broke or sshd timed it out.
			done <- fmt.Errorf("the session ended %w: %s", errNotSent, err.Error())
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
	case err != nil && !c.ping():
		return c.markLost(err)
	}
	return cmp.Or(inputErr(), err)
}

// stopOnError stops a command whose output cannot be written. The command would otherwise block forever.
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

// detach discards further output, so that the caller can use its writer again.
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
