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

// hop is one SSH server on the route to a host: a jump host, or the host itself.
type hop struct {
	settings
	dialer     *Dialer
	login      Login
	isJumpHost bool
	via        *reconnector // the jump host before this one, if any
	// password starts as Login.Password, except on a jump host. It is then the last one that worked on this server.
	password string
}

// setDefaults fills in defaults, and expands what depends on other settings.
func (h *hop) setDefaults() error {
	switch h.agentSocket {
	case "", "SSH_AUTH_SOCK":
		h.agentSocket = os.Getenv("SSH_AUTH_SOCK")
	default:
		paths, err := h.expandPaths(os.ExpandEnv(h.agentSocket))
		if err != nil {
			return err
		}
		h.agentSocket = strings.Join(paths, "")
	}
	if h.key == "" && h.identities == nil { // Neither Login.Key nor an IdentityFile names a key file.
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

// connectAsRoot logs in to the host itself, and sets up sudo if the user is not root.
func (h *hop) connectAsRoot(ctx context.Context) (*connection, error) {
	c, err := h.connect(ctx)
	if err != nil {
		return nil, err
	}
	if err := h.setUpRoot(ctx, c); err != nil {
		c.close()
		if errors.Is(err, ErrConnectionLost) {
			err = &UnreachableError{Endpoint: h.endpoint(), Cause: err}
		}
		return nil, err
	}
	return c, nil
}

// connect logs in. It retries when sshd of a healthy host disconnects: after too many wrong keys, while a
// prompt waits for the user, or immediately because of MaxStartups.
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
		w := newTimeoutConn(conn, cmp.Or(h.dialer.ReadTimeout, 30*time.Second))
		attemptsBefore := creds.attempts
		client, err := h.handshake(ctx, w, creds)
		if err == nil {
			h.password = cmp.Or(creds.password, h.password)
			return newConnection(client, w), nil
		}
		cause := w.failure()
		w.Close()
		permanent, isPermanent := errors.AsType[*permanentError](err)
		_, noCommonAlgorithm := errors.AsType[*ssh.AlgorithmNegotiationError](err)
		switch {
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case isPermanent:
			return nil, permanent
		case noCommonAlgorithm:
			return nil, fmt.Errorf("%w\nenable a modern algorithm in the host's sshd_config", err)
		// The SSH package has no type for this error.
		case strings.Contains(err.Error(), "authentication failures"):
			if creds.attempts == attemptsBefore || !creds.hasMore() {
				return nil, creds.authError()
			}
		case w.wasPaused.Load() && restarts < 2: // A prompt for the user may have exceeded sshd's LoginGraceTime.
			restarts++
			creds.reset()
		case creds.attempts == 0 && isClosedByPeer(cause) && h.proxyCommand == "" && restarts < 3:
			time.Sleep(100 * time.Millisecond << restarts)
			restarts++
		default:
			return nil, &UnreachableError{Endpoint: h.endpoint(), Cause: cmp.Or(cause, err)}
		}
	}
}

func isClosedByPeer(cause error) bool {
	return errors.Is(cause, io.EOF) || errors.Is(cause, syscall.ECONNRESET)
}

func (h *hop) handshake(ctx context.Context, w *timeoutConn, creds *credentials) (*ssh.Client, error) {
	defer context.AfterFunc(ctx, func() { w.Close() })()
	config := &ssh.ClientConfig{User: h.loginUser(), AuthCallback: creds.authCallback(ctx, w)}
	if err := h.configureHostKeyCheck(ctx, config, w); err != nil {
		return nil, err
	}
	transport, channels, requests, err := ssh.NewClientConn(w, h.endpoint(), config)
	if err != nil {
		return nil, err
	}
	return ssh.NewClient(transport, channels, requests), nil
}

// permanentError ends a handshake for a reason that a retry would not fix.
type permanentError struct{ error }

func permanentErrorf(format string, args ...any) error {
	return &permanentError{fmt.Errorf(format, args...)}
}

// open returns a stream to the sshd.
func (h *hop) open(ctx context.Context) (net.Conn, error) {
	if h.proxyCommand != "" {
		return startProxy(ctx, h.proxyCommand)
	}
	timeout := min(dialTimeout, cmp.Or(h.dialer.ReadTimeout, dialTimeout))
	if h.via == nil {
		conn, err := (&net.Dialer{Timeout: timeout}).DialContext(ctx, "tcp", h.endpoint())
		if err != nil {
			return nil, &UnreachableError{Endpoint: h.endpoint(), Cause: err}
		}
		return conn, nil
	}

	jump, err := h.via.get(ctx)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	channel, err := jump.client.DialContext(ctx, "tcp", h.endpoint())
	if refused, ok := errors.AsType[*ssh.OpenChannelError](err); ok && refused.Reason == ssh.Prohibited {
		return nil, fmt.Errorf("the jump host does not forward to %s\ncheck AllowTcpForwarding and PermitOpen in its sshd_config", h.endpoint())
	}
	if errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("timed out after %s", timeout)
	}
	if err != nil {
		return nil, &UnreachableError{Endpoint: h.endpoint(), Cause: fmt.Errorf("from the jump host: %w", err)}
	}
	return newStreamConn(channel, channel, func() { channel.Close() }), nil
}

// newStreamConn joins two streams into a net.Conn. Unlike the Close of those streams, its Close never waits for the
// peer.
func newStreamConn(from io.Reader, to io.Writer, cleanup func()) net.Conn {
	local, remote := net.Pipe()
	go func() {
		defer remote.Close()
		_, _ = io.Copy(remote, from)
	}()
	go func() { _, _ = io.Copy(to, remote) }()
	return streamConn{local, cleanup}
}

type streamConn struct {
	net.Conn
	cleanup func()
}

func (c streamConn) Close() error {
	go c.cleanup()
	return c.Conn.Close()
}

// startProxy runs a ProxyCommand. As with ssh, its error output goes to the user.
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
	return newStreamConn(stdout, stdin, func() {
		_ = process.Process.Kill()
		_ = process.Wait()
	}), nil
}

// parseIP returns the zero address if text is not an IP address.
func parseIP(text string) netip.Addr {
	ip, _ := netip.ParseAddr(text)
	return ip.Unmap()
}
