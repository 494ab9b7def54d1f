package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/user"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/release"
)

// parallelHosts is how many hosts are worked on at once.
const parallelHosts = 64

const (
	// claimDir is the first thing that yurtadm makes on a host.
	claimDir = "/etc/yurtadm"
	lockFile = "/run/yurtadm.lock"
)

// machine is a host of the spec, and what we found when we logged in to it.
type machine struct {
	clusterfile.Host
	route host.Target
	// err says why there is no connection. With it set, the fields below are not.
	err error

	conn  host.Host
	facts *host.Facts
	ip    netip.Addr // its address in the cluster, if it has a clear one
	traces

	// The rest is what the machine is to be.
	node        string // its name, unless that is the host's
	edge        bool
	criSocket   string
	keepPlugins bool
	// forwarded are the addresses at which it reaches the control planes, if not at their own.
	forwarded []nodeconfig.Endpoint
	// release is empty unless the host's CPU is among those offered.
	release    release.Release
	offered    []string
	plainFiles []image.File
}

func (m *machine) name() string { return cmp.Or(m.node, m.facts.Hostname) }

func (m *machine) unreachable() bool {
	_, is := errors.AsType[*host.UnreachableError](m.err)
	return is
}

func reached(machines []*machine) []*machine {
	return filter(machines, func(m *machine) bool { return m.err == nil })
}

func planesOf(machines []*machine) []*machine {
	return filter(machines, func(m *machine) bool { return m.ControlPlane })
}

// logIn returns a machine for each host. It tries each host once for the whole command.
func (c *Cluster) logIn(ctx context.Context, hosts []clusterfile.Host) []*machine {
	c.loggingIn.Lock()
	defer c.loggingIn.Unlock()
	tried := map[string]*machine{}
	for _, m := range c.machines {
		tried[m.Address] = m
	}
	var group errgroup.Group
	group.SetLimit(parallelHosts)
	machines := make([]*machine, len(hosts))
	for i, h := range hosts {
		// An old file may call a host a control plane that is a node by now.
		if machines[i] = tried[h.Address]; machines[i] != nil && machines[i].ControlPlane == h.ControlPlane {
			continue
		}
		m, login := &machine{Host: h}, c.sshLogin(h)
		machines[i], c.machines = m, append(c.machines, m)
		c.closers = append(c.closers, m.close)
		group.Go(func() error {
			m.route = c.route(ctx, h)
			m.err = c.examine(ctx, m, login)
			return nil
		})
	}
	_ = group.Wait()
	return machines
}

func (c *Cluster) examine(ctx context.Context, m *machine, login host.Login) error {
	end := c.out.Detail(m.Address, "log in")
	conn, answered, err := c.dialer.Dial(ctx, login)
	if end(err); err != nil {
		return err
	}
	m.conn = watchedHost{conn, m.Address, c.out}
	return m.inspect(ctx, answered)
}

func (m *machine) close() {
	if m.conn != nil {
		m.conn.Close()
	}
}

// lock keeps other runs off the cluster until unlock or Close. Two runs that each reach most
// control planes meet on at least one.
func (c *Cluster) lock(ctx context.Context, planes []*machine) error {
	for _, m := range filter(reached(planes), func(m *machine) bool { return !slices.Contains(c.locked, m) }) {
		release, err := host.Hold(ctx, m.conn, lockFile, lockHolder(), func(err error) {
			if other, is := errors.AsType[*host.LockedError](err); is {
				c.ousted.Store(other)
			}
		})
		if locked, ok := errors.AsType[*host.LockedError](err); ok {
			return fmt.Errorf("another run is changing this cluster: %s\nwait for it to end; if it died, its lock is gone within a minute", locked.Holder)
		}
		if err != nil {
			return fmt.Errorf("%s: take the lock: %w", m.Address, err)
		}
		c.locked, c.locks = append(c.locked, m), append(c.locks, release)
	}
	return nil
}

func (c *Cluster) unlock() {
	for _, release := range c.locks {
		release()
	}
	c.locked, c.locks = nil, nil
}

func lockHolder() string {
	who := "somebody"
	if current, err := user.Current(); err == nil {
		who = current.Username
	}
	where, _ := os.Hostname()
	return fmt.Sprintf("%s on %s, process %d, since %s", who, where, os.Getpid(), time.Now().Format(time.RFC3339))
}

// takeControl logs in to the control planes and locks the cluster. It returns those that answer,
// and a record that no other run will change.
func (c *Cluster) takeControl(ctx context.Context) ([]*machine, error) {
	if err := c.needRecord(); err != nil {
		return nil, err
	}
	planes := c.logIn(ctx, controlPlanes(c.record.spec))
	if err := checkQuorum(planes); err != nil {
		return nil, err
	}
	if err := c.lock(ctx, planes); err != nil {
		return nil, err
	}
	for _, m := range planes {
		if m.err != nil {
			c.warnSkipped(m)
		}
	}
	// A reinstalled control plane has neither store nor keys.
	planes = filter(reached(planes), func(m *machine) bool { return m.claimed })
	return planes, errors.Join(c.readRecord(ctx), c.needRecord())
}

func checkQuorum(planes []*machine) error {
	if up := len(reached(planes)); up <= len(planes)/2 {
		return &hostProblems{
			fmt.Sprintf("%d of %d control planes can be reached, and a change needs %d. Nothing was changed.", up, len(planes), len(planes)/2+1),
			loginProblems(planes),
		}
	}
	return nil
}

func (c *Cluster) warnSkipped(m *machine) {
	c.out.Warn(fmt.Sprintf("%s is skipped: %s", m.Address, firstLine(m.err)))
}
