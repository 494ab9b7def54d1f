package host

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"strings"
	"syscall"
	"time"

	"golang.org/x/crypto/ssh"
)

// hop is one sshd on the way to a host, or the host's own.
type hop struct {
	settings
	dialer *Dialer
	login  Login
	jump   bool
	via    *link // the jump host before this one, if any
	// password is the one that was given, or else the last that worked.
	password string
}

// complete fills in defaults, and expands what depends on other settings.
func (h *hop) complete() error {
	switch h.agent {
	case "", "SSH_AUTH_SOCK":
		h.agent = os.Getenv("SSH_AUTH_SOCK")
	default:
		paths, err := h.expandPaths(os.ExpandEnv(h.agent))
		if err != nil {
			return err
		}
		h.agent = strings.Join(paths, "")
	}
	if h.key == "" && h.identities == nil {
		h.defaultKeys = true
		h.identities = []string{"~/.ssh/id_ed25519", "~/.ssh/id_ecdsa", "~/.ssh/id_rsa"}
	}
	if h.knownHosts == nil {
		h.knownHosts = []string{"~/.ssh/known_hosts", "~/.ssh/known_hosts2"}
	}
	if h.globalKnownHosts == nil {
		h.globalKnownHosts = []string{"/etc/ssh/ssh_known_hosts"}
	}
	var err error
	for _, paths := range []*[]string{&h.identities, &h.certificates, &h.knownHosts, &h.globalKnownHosts} {
		if *paths, err = h.expandPaths(*paths...); err != nil {
			return err
		}
	}
	if h.login.KnownHosts != "" {
		h.knownHosts, h.globalKnownHosts = []string{expandHome(h.login.KnownHosts)}, nil
	}
	if h.key = expandHome(h.key); h.proxyCommand == "none" {
		h.proxyCommand = ""
	}
	h.proxyCommand, err = h.expand(h.proxyCommand)
	return err
}

func (h *hop) connectAsJump(ctx context.Context) (*connection, error) {
	c, err := h.connect(ctx)
	if err != nil {
		return nil, fmt.Errorf("jump host %s: %w", h.alias, err)
	}
	return c, nil
}

func (h *hop) connectAsRoot(ctx context.Context) (*connection, error) {
	c, err := h.connect(ctx)
	if err != nil {
		return nil, err
	}
	if err := h.becomeRoot(ctx, c); err != nil {
		c.close()
		if errors.Is(err, ErrLost) {
			err = &UnreachableError{Endpoint: h.endpoint(), Cause: err}
		}
		return nil, err
	}
	return c, nil
}

// connect logs in. It starts over where sshd hangs up for no fault of the host's: after too many
// wrong keys, while the user thinks about a question, or at once because of MaxStartups.
func (h *hop) connect(ctx context.Context) (*connection, error) {
	creds, err := h.loadCredentials(ctx)
	if err != nil {
		return nil, err
	}
	defer creds.close()
	for restarts := 0; ; {
		conn, err := h.open(ctx)
		if err != nil {
			return nil, cmp.Or(ctx.Err(), err)
		}
		w := watch(conn, cmp.Or(h.dialer.Silence, 30*time.Second))
		before := creds.tries
		client, err := h.handshake(ctx, w, creds)
		if err == nil {
			h.password = cmp.Or(creds.password, h.password)
			return newConnection(client, w), nil
		}
		cause := w.failure()
		w.Close()
		refused, isRefusal := errors.AsType[*refusal](err)
		_, disagree := errors.AsType[*ssh.AlgorithmNegotiationError](err)
		switch {
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case isRefusal:
			return nil, refused
		case disagree:
			return nil, fmt.Errorf("%w\nallow a current algorithm in the host's sshd_config", err)
		// The SSH package has no type for this error.
		case strings.Contains(err.Error(), "authentication failures"):
			if creds.tries == before || !creds.remain() {
				return nil, creds.refused()
			}
		case w.paused.Load() && restarts < 2:
			restarts++
			creds.rewind()
		case creds.tries == 0 && hungUp(cause) && h.proxyCommand == "" && restarts < 3:
			time.Sleep(100 * time.Millisecond << restarts)
			restarts++
		default:
			return nil, &UnreachableError{Endpoint: h.endpoint(), Cause: cmp.Or(cause, err)}
		}
	}
}

func hungUp(cause error) bool {
	return errors.Is(cause, io.EOF) || errors.Is(cause, syscall.ECONNRESET)
}

func (h *hop) handshake(ctx context.Context, w *watched, creds *credentials) (*ssh.Client, error) {
	defer context.AfterFunc(ctx, func() { w.Close() })()
	config := &ssh.ClientConfig{User: h.loginUser(), AuthCallback: creds.over(ctx, w)}
	if err := h.checkHostKeys(ctx, config, w); err != nil {
		return nil, err
	}
	transport, channels, requests, err := ssh.NewClientConn(w, h.endpoint(), config)
	if err != nil {
		return nil, err
	}
	return ssh.NewClient(transport, channels, requests), nil
}

// refusal ends a handshake for a reason that trying again would not change.
type refusal struct{ error }

func refuse(format string, args ...any) error { return &refusal{fmt.Errorf(format, args...)} }

// open returns a stream to the sshd.
func (h *hop) open(ctx context.Context) (net.Conn, error) {
	if h.proxyCommand != "" {
		return startProxy(ctx, h.proxyCommand)
	}
	limit := min(dialTimeout, cmp.Or(h.dialer.Silence, dialTimeout))
	if h.via == nil {
		conn, err := (&net.Dialer{Timeout: limit}).DialContext(ctx, "tcp", h.endpoint())
		if err != nil {
			return nil, &UnreachableError{Endpoint: h.endpoint(), Cause: err}
		}
		return conn, nil
	}

	jump, err := h.via.get(ctx)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	channel, err := jump.client.DialContext(ctx, "tcp", h.endpoint())
	if refused, ok := errors.AsType[*ssh.OpenChannelError](err); ok && refused.Reason == ssh.Prohibited {
		return nil, fmt.Errorf("the jump host does not forward to %s\ncheck AllowTcpForwarding and PermitOpen in its sshd_config", h.endpoint())
	}
	if errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("no answer within %s", limit)
	}
	if err != nil {
		return nil, &UnreachableError{Endpoint: h.endpoint(), Cause: fmt.Errorf("from the jump host: %w", err)}
	}
	return relay(channel, channel, func() { channel.Close() }), nil
}

// relay makes a connection of two streams. Unlike theirs, its Close never waits for the other side.
func relay(from io.Reader, to io.Writer, end func()) net.Conn {
	near, far := net.Pipe()
	go func() {
		defer far.Close()
		_, _ = io.Copy(far, from)
	}()
	go func() { _, _ = io.Copy(to, far) }()
	return relayed{near, end}
}

type relayed struct {
	net.Conn
	end func()
}

func (c relayed) Close() error {
	go c.end()
	return c.Conn.Close()
}

// startProxy runs a ProxyCommand, which may have things to tell the user, as it does under ssh.
func startProxy(ctx context.Context, command string) (net.Conn, error) {
	process := userShell(ctx, "exec "+command)
	process.Stderr = os.Stderr
	stdin, err := process.StdinPipe()
	if err != nil {
		return nil, err
	}
	stdout, err := process.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := process.Start(); err != nil {
		return nil, fmt.Errorf("cannot start the ProxyCommand: %w", err)
	}
	return relay(stdout, stdin, func() {
		_ = process.Process.Kill()
		_ = process.Wait()
	}), nil
}

// parseIP returns the zero address for anything that is not one.
func parseIP(text string) netip.Addr {
	ip, _ := netip.ParseAddr(text)
	return ip.Unmap()
}
