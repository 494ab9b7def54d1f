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

	"github.com/pkg/sftp"
	"golang.org/x/crypto/ssh"
)

// maxSessions stays below sshd's default MaxSessions of 10, with room for SFTP.
const maxSessions = 8

// sshHost is a Host behind one SSH connection.
type sshHost struct {
	client   *ssh.Client
	sessions chan struct{}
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
	session, err := h.client.NewSession()
	if err != nil {
		return connectionLost(err)
	}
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
	go func() { done <- session.Run(h.root.prefix + launcher) }()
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
	if errors.Is(err, io.EOF) {
		return nil // The command succeeded without reading all its input.
	}
	return err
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
