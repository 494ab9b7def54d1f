package host

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"time"
)

const dialTimeout = 10 * time.Second

// Login describes how to connect to a host over SSH. A field that is set overrides the SSH configuration.
type Login struct {
	Address    string // an IP address, a host name or an alias
	Port       int    // 22 by default
	User       string // root by default
	Key        string // a path; tried before all other keys
	Passphrase string
	Password   string // for the login and for sudo, never for a jump host
	KnownHosts string // a path; also for the jump hosts
	ConfigFile string // read instead of ~/.ssh/config and /etc/ssh/ssh_config; "none" for no file
	// Prompter prompts for missing input. If it is nil, the login fails instead.
	Prompter Prompter
}

// UnreachableError means that a host's address is unreachable, as opposed to a failed authentication.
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
	return fmt.Sprintf("unreachable over SSH at %s: %v\ncheck the address, and that the host is powered on and sshd is running", e.Endpoint, cause)
}

func isUnreachable(err error) bool {
	_, is := errors.AsType[*UnreachableError](err)
	return is
}

// Dialer connects to hosts. They share jump host connections and the user's answers to prompts. The zero value
// is ready to use, and safe for concurrent use.
type Dialer struct {
	// ReadTimeout is how long a host may send nothing before its connection counts as lost: 30 seconds if zero. A
	// host that loses power sends no TCP reset.
	ReadTimeout time.Duration
	// ReconnectTimeout is how long to retry after a connection was lost: a minute if zero.
	ReconnectTimeout time.Duration

	configs    lazyMap[string, [][]directive]
	jumps      lazyMap[jumpID, *reconnector]
	keys       decryptedKeyCache
	knownHosts knownHosts
	prompts    promptQueue
}

// jumpID identifies a connection to a jump host.
type jumpID struct {
	via                                           *reconnector
	alias, user, endpoint, knownHostsFile, config string
}

// Dial logs in to a host. It also returns the IP address that it connected to. Behind a jump host, that is the
// server address that the host's sshd reports.
func (d *Dialer) Dial(ctx context.Context, login Login) (Host, netip.Addr, error) {
	target, err := d.route(ctx, login)
	if err != nil {
		return nil, netip.Addr{}, err
	}
	h := sshHost{newReconnector(target.connectAsRoot, cmp.Or(d.ReconnectTimeout, time.Minute)), &uploads{}}
	c, err := h.reconnector.get(ctx)
	if err != nil {
		h.Close()
		return nil, netip.Addr{}, err
	}
	return h, c.remoteAddr, nil
}

// Target is the destination of a Login.
type Target struct {
	// HostName is the name or address behind an alias.
	HostName string
	// Proxied is true if SSH uses a jump host or a ProxyCommand. Other ports of the host are then probably
	// reachable only with Host.Dial.
	Proxied bool
}

// Resolve reads the SSH configuration for a login, without connecting.
func (d *Dialer) Resolve(ctx context.Context, login Login) (Target, error) {
	target, err := d.route(ctx, login)
	if err != nil {
		return Target{}, err
	}
	return Target{HostName: target.host(), Proxied: target.via != nil || target.proxyCommand != ""}, nil
}

// Close closes the connections to jump hosts, and with them all connections through those hosts.
func (d *Dialer) Close() {
	for _, jump := range d.jumps.values() {
		jump.close()
	}
}

// route returns the last hop of a login, the host itself. Its field via leads to the jump hosts.
func (d *Dialer) route(ctx context.Context, login Login) (*hop, error) {
	alias := strings.TrimSuffix(strings.TrimPrefix(login.Address, "["), "]")
	target, err := d.hop(ctx, login, settings{alias: alias, port: login.Port, user: login.User, key: login.Key}, 0)
	if err != nil {
		return nil, fmt.Errorf("cannot use the SSH configuration: %w\nfix it, or specify another file with --ssh-config", err)
	}
	target.password = login.Password
	return target, nil
}

// hop completes the settings of a host, and of the jump hosts before it.
func (d *Dialer) hop(ctx context.Context, login Login, s settings, depth int) (*hop, error) {
	const maxJumps = 8
	if depth > maxJumps {
		return nil, fmt.Errorf("the jump hosts before %s form a loop, or there are more than %d", s.alias, maxJumps)
	}
	files, err := d.configs.get(login.ConfigFile, func() ([][]directive, error) { return readConfig(login.ConfigFile) })
	if err != nil {
		return nil, err
	}
	if err := s.configure(ctx, files); err != nil {
		return nil, err
	}
	h := &hop{settings: s, dialer: d, login: login, isJumpHost: depth > 0}
	if err := h.setDefaults(); err != nil {
		return nil, err
	}
	if s.proxyJump == "" || s.proxyJump == "none" {
		return h, nil
	}

	// As in ssh, the last jump host is itself reached through those before it.
	jumps, err := s.expand(s.proxyJump)
	if err != nil {
		return nil, err
	}
	comma := strings.LastIndex(jumps, ",")
	last, err := parseJump(jumps[comma+1:])
	if err != nil {
		return nil, err
	}
	last.proxyJump = jumps[:max(comma, 0)]
	jump, err := d.hop(ctx, login, last, depth+1)
	if err != nil {
		return nil, err
	}
	id := jumpID{jump.via, jump.alias, jump.loginUser(), jump.endpoint(), login.KnownHosts, login.ConfigFile}
	h.via, err = d.jumps.get(id, func() (*reconnector, error) { return newReconnector(jump.connectAsJump, 0), nil })
	return h, err
}

// lazyMap builds each value once, on first use.
type lazyMap[K comparable, V any] struct {
	mu      sync.Mutex
	entries map[K]V
}

func (m *lazyMap[K, V]) get(key K, build func() (V, error)) (V, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if value, ok := m.entries[key]; ok {
		return value, nil
	}
	value, err := build()
	if err == nil {
		if m.entries == nil {
			m.entries = map[K]V{}
		}
		m.entries[key] = value
	}
	return value, err
}

func (m *lazyMap[K, V]) values() []V {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Collect(maps.Values(m.entries))
}
