//go:build linux

// Package lab simulates Linux hosts on this machine, for tests and the demo. A host consists of namespaces, or is
// a guest: a virtual machine with its own kernel. Each host has its own systemd, sshd, disk and network interface,
// and no route to other networks. It needs root. See docs/lab.md.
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

// ErrNotRunning is returned by Open for a lab that has not been created since this machine booted.
var ErrNotRunning = errors.New("not running")

var validName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9-]{0,62}$`)

// Lab is a network of hosts. All its state is on disk, so it keeps running after the process that created it
// exits, and several goroutines and processes may use it concurrently.
type Lab struct {
	Name string
	dir  string
}

// labState is the content of lab.json.
type labState struct {
	// ID makes the names of the lab's cgroups unique.
	ID string `json:"id"`
	// Hosts are in the order in which they were added, which decides their initial addresses.
	Hosts []string `json:"hosts"`
	// Addresses maps a host's name to the address that SetAddress assigned.
	Addresses map[string]string `json:"addresses,omitempty"`
	// Guests has the hosts that are virtual machines, by name.
	Guests map[string]Guest `json:"guests,omitempty"`
	// Sites are in the order of their routers' addresses.
	Sites []siteState `json:"sites,omitempty"`
}

func resolveLab(name string) (*Lab, error) {
	if !validName.MatchString(name) {
		return nil, fmt.Errorf("invalid lab name %q: use letters, digits and dashes", name)
	}
	if os.Geteuid() != 0 {
		return nil, errors.New("the lab creates namespaces and cgroups: run it as root")
	}
	root, err := filepath.Abs(cmp.Or(os.Getenv("YURTADM_LAB_DIR"), "/var/lib/yurtadm-lab"))
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(root, 0o700); err != nil {
		return nil, err
	}
	// removeTree compares paths with the mount table, in which symlinks are resolved.
	if root, err = filepath.EvalSymlinks(root); err != nil {
		return nil, err
	}
	return &Lab{Name: name, dir: filepath.Join(root, name+".lab")}, nil
}

// Create creates a lab with no hosts. It first removes any existing lab of that name.
func Create(ctx context.Context, name string) (*Lab, error) {
	l, err := resolveLab(name)
	if err != nil {
		return nil, err
	}
	base, err := buildBase(ctx)
	if err != nil {
		return nil, err
	}
	err = l.withLock(func() error {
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

// create sets up the lab's directory and network. base is the root file system that all hosts share.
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
	l, err := resolveLab(name)
	if err != nil {
		return nil, err
	}
	_, err = l.state()
	if errors.Is(err, fs.ErrNotExist) || !l.operatorNetns().exists() {
		return nil, fmt.Errorf("lab %s is %w", name, ErrNotRunning)
	}
	if err != nil {
		return nil, err
	}
	return l, nil
}

// Remove removes a lab, whether it is running, has crashed or is already removed.
func Remove(name string) error {
	l, err := resolveLab(name)
	if err != nil {
		return err
	}
	return l.Destroy()
}

// Destroy removes the lab's processes, cgroups, network and disks.
func (l *Lab) Destroy() error {
	if err := l.withLock(l.destroy); err != nil {
		return fmt.Errorf("remove lab %s: %w", l.Name, err)
	}
	return nil
}

// destroy lists the directories instead of reading lab.json, which may be outdated after a crash. It removes
// the directories last, because their state files are needed to find everything else.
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
	if err := errors.Join(l.removeRouters(), l.operatorNetns().remove()); err != nil {
		return err
	}
	return removeTree(l.dir)
}

// AddHosts creates and boots hosts, and returns once they accept SSH logins. The Nth host of a lab has the
// address 10.77.0.(10+N).
func (l *Lab) AddHosts(ctx context.Context, names ...string) error {
	return l.addHosts(ctx, nil, nil, names)
}

// AddGuests is AddHosts for virtual machines.
func (l *Lab) AddGuests(ctx context.Context, guest Guest, names ...string) error {
	return l.addHosts(ctx, nil, &guest, names)
}

func (l *Lab) addHosts(ctx context.Context, site *Site, guest *Guest, names []string) error {
	var firstBoot BootOptions
	if guest != nil {
		firstBoot = guest.FirstBoot
		if err := guest.prepare(ctx); err != nil {
			return fmt.Errorf("lab %s: %w", l.Name, err)
		}
	}
	if err := l.withLock(func() error { return l.register(site, guest, names) }); err != nil {
		return fmt.Errorf("lab %s: %w", l.Name, err)
	}
	group, ctx := errgroup.WithContext(ctx)
	for _, name := range names {
		group.Go(func() error { return l.Host(name).Boot(ctx, firstBoot) })
	}
	return group.Wait()
}

// register adds hosts to lab.json and creates their disks. A nil site means the lab's own network, and a nil
// guest means namespace hosts.
func (l *Lab) register(site *Site, guest *Guest, names []string) error {
	state, err := l.state()
	if err != nil {
		return err
	}
	hostNames := &state.Hosts
	if site != nil {
		hostNames = &state.Sites[site.index].Hosts
	}
	first := len(*hostNames)
	for _, name := range names {
		switch {
		case !validName.MatchString(name):
			return fmt.Errorf("invalid host name %q: use letters, digits and dashes", name)
		case slices.ContainsFunc(l.allHosts(state), func(h *Host) bool { return h.Name == name }):
			return fmt.Errorf("host %s already exists", name)
		case len(*hostNames) == maxHosts:
			return fmt.Errorf("a network can have at most %d hosts", maxHosts)
		}
		*hostNames = append(*hostNames, name)
		if guest != nil {
			if state.Guests == nil {
				state.Guests = map[string]Guest{}
			}
			state.Guests[name] = *guest
		}
	}
	hosts := l.hosts(state, site, *hostNames)
	for _, h := range hosts[first:] {
		if other := hostAt(hosts[:first], h.Address); other != nil {
			return fmt.Errorf("%s would get the address %s, which %s has", h.Name, h.Address, other.Name)
		}
		if err := h.createDisk(); err != nil {
			return fmt.Errorf("create the disk of %s: %w", h.Name, err)
		}
	}
	if err := writeKnownHosts(l.lan(site).knownHosts, hosts); err != nil {
		return err
	}
	return writeState(l.path("lab.json"), state)
}

// Hosts lists the hosts in the order in which they were added, and then those of each site. A removed lab has
// none.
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
		address := cmp.Or(state.Addresses[name], lan.address(firstHostOctet+i))
		hosts[i] = &Host{Name: name, Address: address, lab: l, lan: lan, number: firstHostOctet + i}
		if guest, isGuest := state.Guests[name]; isGuest {
			hosts[i].guest = &guest
		}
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

// KnownHosts is the path of a known_hosts file with the key of every host that is not in a site.
func (l *Lab) KnownHosts() string { return l.path("known_hosts") }

func (l *Lab) path(parts ...string) string { return filepath.Join(l.dir, filepath.Join(parts...)) }

func (l *Lab) state() (labState, error) { return readState[labState](l.path("lab.json")) }

// withLock uses one lock for all labs, as they may share the caller's cgroup.
func (l *Lab) withLock(action func() error) error { return withLock(filepath.Dir(l.dir), action) }
