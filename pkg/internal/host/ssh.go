package host

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pkg/sftp"
	"golang.org/x/crypto/ssh"
)

// maxSessions stays below sshd's default MaxSessions of 10, with room for SFTP.
const maxSessions = 8

// sshHost is a Host behind one SSH connection.
type sshHost struct {
	client   *ssh.Client
	sessions chan struct{}
	running  atomic.Int32
	root     elevation
	// sftp is nil when the host has none, or when it would not run as root.
	sftp func() *sftp.Client
}

// elevation is how a login becomes root: the launcher's prefix, and the input that it reads.
type elevation struct{ prefix, input string }

func newSSHHost(ctx context.Context, client *ssh.Client, login Login) (*sshHost, error) {
	h := &sshHost{client: client, sessions: make(chan struct{}, maxSessions)}
	h.sftp = sync.OnceValue(h.openSFTP)
	uid, err := Output(ctx, h, Cmd("id", "-u"))
	if err != nil {
		return nil, fmt.Errorf("logged in as %s, but cannot run a command: %w", client.User(), err)
	}
	if strings.TrimSpace(string(uid)) == "0" {
		return h, nil
	}

	// -k ignores a remembered password, so that sudo either always reads ours or never does.
	ways := []elevation{{prefix: "sudo -k -n "}}
	if login.Password != "" {
		ways = append(ways, elevation{prefix: "sudo -k -S -p '' ", input: login.Password + "\n"})
	}
	for _, h.root = range ways {
		if err = h.Run(ctx, Cmd("true")); err == nil {
			return h, nil
		}
	}
	if exit, ok := errors.AsType[*ExitError](err); ok {
		err = errors.New(exit.Stderr)
	}
	return nil, fmt.Errorf("%s cannot become root: %w\nlog in as root with --ssh-user, or let that user run sudo", client.User(), err)
}

func (h *sshHost) Run(ctx context.Context, cmd Command) error {
	line, err := commandLine(cmd.Args)
	if err != nil {
		return err
	}
	select {
	case h.sessions <- struct{}{}:
		defer func() { <-h.sessions }()
	case <-ctx.Done():
		return ctx.Err()
	}
	session, err := h.newSession(ctx)
	if err != nil {
		return err
	}
	defer h.running.Add(-1)
	defer session.Close()

	var stderr tail
	session.Stdin = strings.NewReader(h.root.input + line)
	if cmd.Stdin != nil {
		session.Stdin = io.MultiReader(session.Stdin, cmd.Stdin)
	}
	stdout := &stopOnError{to: cmp.Or(cmd.Stdout, io.Discard), stop: session.Close}
	session.Stdout = &afterMark{to: stdout}
	session.Stderr = &stderr

	// sshd confirms a close only when the command has ended, so a caller that gives up cannot wait for it.
	done := make(chan error, 1)
	go func() {
		if err := session.Start(h.root.prefix + launcher); err != nil {
			done <- connectionLost(err)
		} else if err := session.Wait(); errors.Is(err, io.EOF) {
			done <- nil // The command succeeded without reading all its input.
		} else {
			done <- err
		}
	}()
	select {
	case <-ctx.Done():
		stdout.detach()
		_ = session.Signal(ssh.SIGTERM)
		return ctx.Err()
	case err = <-done:
	}
	if exit, ok := errors.AsType[*ssh.ExitError](err); ok {
		return &ExitError{Program: cmd.Args[0], Status: exit.ExitStatus(), Stderr: stderr.String()}
	}
	if _, ok := errors.AsType[*ssh.ExitMissingError](err); ok {
		return connectionLost(err)
	}
	return err
}

// newSession waits for a turn on a host that allows fewer sessions than sshd's default.
func (h *sshHost) newSession(ctx context.Context) (*ssh.Session, error) {
	const pause, patience = 100 * time.Millisecond, 30 * time.Second
	for waited := time.Duration(0); ; waited += pause {
		session, err := h.client.NewSession()
		if err == nil {
			h.running.Add(1)
			return session, nil
		}
		if _, refused := errors.AsType[*ssh.OpenChannelError](err); !refused {
			return nil, connectionLost(err)
		}
		// The cluster's lock is one session that will not end.
		if h.running.Load() > 1 {
			waited = 0
		} else if waited > patience {
			return nil, fmt.Errorf("sshd allows no further session: %w\nraise MaxSessions in its configuration to 4 or more", err)
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(pause):
		}
	}
}

// stopOnError ends a command whose output nobody takes, which would otherwise block for ever.
type stopOnError struct {
	mu   sync.Mutex
	to   io.Writer
	stop func() error
}

func (w *stopOnError) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	n, err := w.to.Write(p)
	if err != nil {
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

func connectionLost(err error) error {
	return fmt.Errorf("the SSH connection was lost: %w", err)
}

func (h *sshHost) Dial(ctx context.Context, address string) (net.Conn, error) {
	return h.client.DialContext(ctx, "tcp", address)
}

func (h *sshHost) Close() error { return h.client.Close() }
