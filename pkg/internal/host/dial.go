package host

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"
)

const (
	dialTimeout    = 10 * time.Second
	keepAliveEvery = 5 * time.Second
	// silenceLimit is how long a host may say nothing before it counts as gone. A power cut sends no reset.
	silenceLimit = 30 * time.Second
)

// Login says how to reach a host over SSH.
type Login struct {
	Address    string
	Port       int    // 22 if zero
	User       string // root if empty
	Key        string // a path; if empty, the agent and ssh's default keys
	Passphrase string
	Password   string // for the login and for sudo
	KnownHosts string // a path; ~/.ssh/known_hosts if empty
}

// UnreachableError says that nothing answered at a host's address, as opposed to a refused login.
type UnreachableError struct {
	Endpoint string
	Cause    error
}

func (e *UnreachableError) Error() string {
	cause := e.Cause
	if op, ok := errors.AsType[*net.OpError](cause); ok {
		cause = op.Err
	}
	if call, ok := errors.AsType[*os.SyscallError](cause); ok {
		cause = call.Err
	}
	return fmt.Sprintf("unreachable over SSH at %s: %v\ncheck the address, and that the host is on and runs sshd", e.Endpoint, cause)
}

// Dial logs in to a host whose key is known. It also returns the IP address that answered.
func Dial(ctx context.Context, login Login) (Host, netip.Addr, error) {
	endpoint := net.JoinHostPort(login.Address, strconv.Itoa(cmp.Or(login.Port, 22)))
	config := &ssh.ClientConfig{User: cmp.Or(login.User, "root")}
	if err := checkHostKeys(config, login.KnownHosts, endpoint); err != nil {
		return nil, netip.Addr{}, err
	}
	creds, err := loadCredentials(login)
	if err != nil {
		return nil, netip.Addr{}, err
	}
	defer creds.close()
	config.Auth = creds.methods

	conn, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, "tcp", endpoint)
	if err != nil {
		return nil, netip.Addr{}, &UnreachableError{Endpoint: endpoint, Cause: err}
	}
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	transport, channels, requests, err := ssh.NewClientConn(watchful{conn}, endpoint, config)
	if err != nil {
		return nil, netip.Addr{}, explainHandshake(err, endpoint, config.User, creds)
	}
	client := ssh.NewClient(transport, channels, requests)
	go keepAlive(client)
	h, err := newSSHHost(ctx, client, login)
	if err != nil {
		client.Close()
		return nil, netip.Addr{}, err
	}
	remote, _ := netip.ParseAddrPort(conn.RemoteAddr().String())
	return h, remote.Addr().Unmap(), nil
}

func explainHandshake(err error, endpoint, user string, creds *credentials) error {
	if refused, ok := errors.AsType[*hostKeyError](err); ok {
		return refused
	}
	// The SSH package has no type for this error.
	if strings.Contains(err.Error(), "unable to authenticate") || strings.Contains(err.Error(), "authentication failures") {
		return fmt.Errorf("refused the login of %s with %s\nname the right user and key with --ssh-user and --ssh-key",
			user, strings.Join(creds.names, ", "))
	}
	if _, ok := errors.AsType[*ssh.AlgorithmNegotiationError](err); ok {
		return fmt.Errorf("%w\nif the host has new keys, check them and put them in known_hosts", err)
	}
	return &UnreachableError{Endpoint: endpoint, Cause: err}
}

// watchful fails a read when the other side stays silent.
type watchful struct{ net.Conn }

func (c watchful) Read(p []byte) (int, error) {
	if err := c.SetReadDeadline(time.Now().Add(silenceLimit)); err != nil {
		return 0, err
	}
	return c.Conn.Read(p)
}

// keepAlive gives a live host something to answer while a long command prints nothing.
func keepAlive(client *ssh.Client) {
	for range time.Tick(keepAliveEvery) {
		if _, _, err := client.SendRequest("keepalive@openssh.com", true, nil); err != nil {
			return
		}
	}
}
