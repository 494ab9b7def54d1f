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

// Login says how to reach a host over SSH. A field that is set wins over ssh's configuration.
type Login struct {
	Address    string // an IP address, a host name or an alias
	Port       int    // 22 if nothing says otherwise
	User       string // root if nothing says otherwise
	Key        string // a path; tried before all other keys
	Passphrase string
	Password   string // for the login and for sudo, never for a jump host
	KnownHosts string // a path; also for the jump hosts
	ConfigFile string // read instead of ~/.ssh/config and /etc/ssh/ssh_config; "none" for no file
	// Prompter is asked for what is missing. Without one, the login fails instead.
	Prompter Prompter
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

func isUnreachable(err error) bool {
	_, is := errors.AsType[*UnreachableError](err)
	return is
}

// Dialer logs in to hosts, which then share their jump hosts and the user's answers. The zero value
// is ready, and safe for concurrent use.
type Dialer struct {
	// Silence is how long a host may say nothing before it counts as gone: 30 seconds if zero. A
	// power cut sends no reset.
	Silence time.Duration
	// Patience is how long a host that was lost is dialled again: a minute if zero.
	Patience time.Duration

	configs memo[string, [][]directive]
	jumps   memo[jumpID, *link]
	keys    keyring
	known   knownHosts
	prompts promptQueue
}

// jumpID tells apart the connections to jump hosts.
type jumpID struct {
	via                                  *link
	alias, user, endpoint, known, config string
}

// Dial logs in to a host. It also returns the IP address that answered; behind a jump host, that is
// the address at which the host saw the connection arrive.
func (d *Dialer) Dial(ctx context.Context, login Login) (Host, netip.Addr, error) {
	target, err := d.route(ctx, login)
	if err != nil {
		return nil, netip.Addr{}, err
	}
	h := sshHost{newLink(target.connectAsRoot, cmp.Or(d.Patience, time.Minute)), &uploads{}}
	c, err := h.link.get(ctx)
	if err != nil {
		h.Close()
		return nil, netip.Addr{}, err
	}
	return h, c.answered, nil
}

// Target is where a Login leads.
type Target struct {
	// HostName is the name or address behind an alias.
	HostName string
	// Proxied says that SSH goes through a jump host or a command. Other ports of the host are then
	// likely to be reached only with Host.Dial.
	Proxied bool
}

// Resolve reads ssh's configuration for a login, and connects to nothing.
func (d *Dialer) Resolve(ctx context.Context, login Login) (Target, error) {
	target, err := d.route(ctx, login)
	if err != nil {
		return Target{}, err
	}
	return Target{HostName: target.host(), Proxied: target.via != nil || target.proxyCommand != ""}, nil
}

// Close ends the connections to jump hosts, and so those that go through them.
func (d *Dialer) Close() {
	for _, jump := range d.jumps.values() {
		jump.close()
	}
}

func (d *Dialer) route(ctx context.Context, login Login) (*hop, error) {
	alias := strings.TrimSuffix(strings.TrimPrefix(login.Address, "["), "]")
	target, err := d.hop(ctx, login, settings{alias: alias, port: login.Port, user: login.User, key: login.Key}, 0)
	if err != nil {
		return nil, fmt.Errorf("cannot follow the SSH configuration: %w\ncorrect it, or name another file with --ssh-config", err)
	}
	target.password = login.Password
	return target, nil
}

// hop completes the settings of a host, and of the jump hosts before it.
func (d *Dialer) hop(ctx context.Context, login Login, s settings, depth int) (*hop, error) {
	const maxJumps = 8
	if depth > maxJumps {
		return nil, fmt.Errorf("the jump hosts before %s form a loop, or are more than %d", s.alias, maxJumps)
	}
	files, err := d.configs.get(login.ConfigFile, func() ([][]directive, error) { return readConfig(login.ConfigFile) })
	if err != nil {
		return nil, err
	}
	if err := s.configure(ctx, files); err != nil {
		return nil, err
	}
	h := &hop{settings: s, dialer: d, login: login, jump: depth > 0}
	if err := h.complete(); err != nil {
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
	h.via, err = d.jumps.get(id, func() (*link, error) { return newLink(jump.connectAsJump, 0), nil })
	return h, err
}

// memo makes each value once.
type memo[K comparable, V any] struct {
	mu   sync.Mutex
	made map[K]V
}

func (m *memo[K, V]) get(key K, build func() (V, error)) (V, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if value, ok := m.made[key]; ok {
		return value, nil
	}
	value, err := build()
	if err == nil {
		if m.made == nil {
			m.made = map[K]V{}
		}
		m.made[key] = value
	}
	return value, err
}

func (m *memo[K, V]) values() []V {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Collect(maps.Values(m.made))
}
