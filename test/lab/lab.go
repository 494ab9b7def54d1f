//go:build linux

// Package lab makes Linux hosts out of namespaces on this machine, for tests and the demo. Each has its
// own systemd, sshd, disk and network card, and no route out. It needs root. See docs/lab.md.
package lab

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"golang.org/x/sync/errgroup"
)

const maxHosts = 240

// ErrNotRunning is Open's answer for a lab that was never made, or not since this machine started.
var ErrNotRunning = errors.New("not running")

var validName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9-]{0,62}$`)

// Lab is a network of hosts. All its state is on disk, so it outlives the process that made it, and
// several goroutines and processes may use it at once.
type Lab struct {
	Name string
	dir  string
}

// labState is lab.json.
type labState struct {
	// ID makes the names of the lab's cgroups its own.
	ID string `json:"id"`
	// Hosts are in the order of their first addresses.
	Hosts []string `json:"hosts"`
	// Addresses has those that SetAddress gave, by the host's name.
	Addresses map[string]string `json:"addresses,omitempty"`
	// Sites are in the order of their routers' addresses.
	Sites []siteState `json:"sites,omitempty"`
}

func locate(name string) (*Lab, error) {
	if !validName.MatchString(name) {
		return nil, fmt.Errorf("%q cannot name a lab: use letters, digits and dashes", name)
	}
	if os.Geteuid() != 0 {
		return nil, errors.New("the lab makes namespaces and cgroups: run it as root")
	}
	root, err := filepath.Abs(cmp.Or(os.Getenv("YURTADM_LAB_DIR"), "/var/lib/yurtadm-lab"))
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(root, 0o700); err != nil {
		return nil, err
	}
	// The table of mounts, which guards removal, knows only real paths.
	if root, err = filepath.EvalSymlinks(root); err != nil {
		return nil, err
	}
	return &Lab{Name: name, dir: filepath.Join(root, name+".lab")}, nil
}

// Create makes a lab with no hosts, after it has removed any lab of that name.
func Create(ctx context.Context, name string) (*Lab, error) {
	l, err := locate(name)
	if err != nil {
		return nil, err
	}
	base, err := buildBase(ctx)
	if err != nil {
		return nil, err
	}
	err = l.locked(func() error {
		if err := l.destroy(); err != nil {
			return err
		}
		if err := l.create(base); err != nil {
			return errors.Join(err, l.destroy())
		}
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("create lab %s: %w", name, err)
	}
	return l, nil
}

func (l *Lab) create(base string) error {
	if err := os.MkdirAll(l.path("hosts"), 0o700); err != nil {
		return err
	}
	if err := os.Symlink(base, l.path("base")); err != nil {
		return err
	}
	if err := generateKey(l.Key()); err != nil {
		return err
	}
	if err := l.lan(nil).create(); err != nil {
		return err
	}
	return writeState(l.path("lab.json"), labState{ID: rand.Text()[:8]})
}

// Open finds a running lab.
func Open(name string) (*Lab, error) {
	l, err := locate(name)
	if err != nil {
		return nil, err
	}
	_, err = l.state()
	if errors.Is(err, fs.ErrNotExist) || !l.operator().exists() {
		return nil, fmt.Errorf("lab %s is %w", name, ErrNotRunning)
	}
	if err != nil {
		return nil, err
	}
	return l, nil
}

// Remove removes all that is left of a lab, whether it runs, crashed or is gone already.
func Remove(name string) error {
	l, err := locate(name)
	if err != nil {
		return err
	}
	return l.Destroy()
}

// Destroy removes the lab's processes, cgroups, network and disks.
func (l *Lab) Destroy() error {
	if err := l.locked(l.destroy); err != nil {
		return fmt.Errorf("remove lab %s: %w", l.Name, err)
	}
	return nil
}

// destroy goes by the folders and not by lab.json, which a crash may have left behind them. It keeps the
// folders until the rest is gone, since they say where the rest is.
func (l *Lab) destroy() error {
	entries, err := os.ReadDir(l.path("hosts"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	var errs []error
	for _, entry := range entries {
		errs = append(errs, (&Host{Name: entry.Name(), lab: l}).stop())
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}
	if err := errors.Join(l.removeRouters(), l.operator().remove()); err != nil {
		return err
	}
	return removeTree(l.dir)
}

// AddHosts makes and boots hosts, and returns once they take logins. The Nth host of a lab has the
// address 10.77.0.(10+N).
func (l *Lab) AddHosts(ctx context.Context, names ...string) error {
	return l.addHosts(ctx, nil, names)
}

func (l *Lab) addHosts(ctx context.Context, site *Site, names []string) error {
	if err := l.locked(func() error { return l.register(site, names) }); err != nil {
		return fmt.Errorf("lab %s: %w", l.Name, err)
	}
	group, ctx := errgroup.WithContext(ctx)
	for _, name := range names {
		group.Go(func() error { return l.Host(name).PowerOn(ctx) })
	}
	return group.Wait()
}

func (l *Lab) register(site *Site, names []string) error {
	state, err := l.state()
	if err != nil {
		return err
	}
	members := &state.Hosts
	if site != nil {
		members = &state.Sites[site.index].Hosts
	}
	first := len(*members)
	for _, name := range names {
		switch {
		case !validName.MatchString(name):
			return fmt.Errorf("%q cannot name a host: use letters, digits and dashes", name)
		case slices.ContainsFunc(l.allHosts(state), func(h *Host) bool { return h.Name == name }):
			return fmt.Errorf("there is a host %s already", name)
		case len(*members) == maxHosts:
			return fmt.Errorf("there is room for %d hosts only", maxHosts)
		}
		*members = append(*members, name)
	}
	hosts := l.hosts(state, site, *members)
	for _, h := range hosts[first:] {
		if other := hostAt(hosts[:first], h.Address); other != nil {
			return fmt.Errorf("%s would get the address %s, which %s has", h.Name, h.Address, other.Name)
		}
		if err := h.createDisk(); err != nil {
			return fmt.Errorf("make the disk of %s: %w", h.Name, err)
		}
	}
	if err := writeKnownHosts(l.lan(site).knownHosts, hosts); err != nil {
		return err
	}
	return writeState(l.path("lab.json"), state)
}

// Hosts lists the hosts in the order in which they were added, and then those of each site. A lab that is
// gone has none.
func (l *Lab) Hosts() []*Host {
	state, err := l.state()
	if err != nil {
		return nil
	}
	return l.allHosts(state)
}

func (l *Lab) allHosts(state labState) []*Host {
	hosts := l.hosts(state, nil, state.Hosts)
	for i, site := range state.Sites {
		hosts = append(hosts, l.hosts(state, &Site{Name: site.Name, lab: l, index: i}, site.Hosts)...)
	}
	return hosts
}

func (l *Lab) hosts(state labState, site *Site, names []string) []*Host {
	hosts, lan := make([]*Host, len(names)), l.lan(site)
	for i, name := range names {
		address := cmp.Or(state.Addresses[name], lan.address(firstHost+i))
		hosts[i] = &Host{Name: name, Address: address, lab: l, lan: lan, number: firstHost + i}
	}
	return hosts
}

// Host returns the host of that name, or nil.
func (l *Lab) Host(name string) *Host {
	for _, h := range l.Hosts() {
		if h.Name == name {
			return h
		}
	}
	return nil
}

// Key is the path of the private key that logs in as root on every host.
func (l *Lab) Key() string { return l.path("id_ed25519") }

// KnownHosts is the path of a known_hosts file with the key of every host that is in no site.
func (l *Lab) KnownHosts() string { return l.path("known_hosts") }

func (l *Lab) path(parts ...string) string { return filepath.Join(l.dir, filepath.Join(parts...)) }

func (l *Lab) state() (labState, error) { return readState[labState](l.path("lab.json")) }

// locked uses one lock for all labs, as they may share the caller's cgroup.
func (l *Lab) locked(action func() error) error { return withLock(filepath.Dir(l.dir), action) }
