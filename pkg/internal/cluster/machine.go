package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/release"
)

// parallelHosts is how many hosts are worked on at once.
const parallelHosts = 64

// claimDir is the first thing that yurtadm makes on a host.
const claimDir = "/etc/yurtadm"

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

// warnSkipped names those of the machines that we could not log in to.
func (c *Cluster) warnSkipped(machines ...*machine) {
	for _, p := range loginProblems(machines) {
		cause, _, _ := strings.Cut(p.text, "\n")
		c.out.Warn(fmt.Sprintf("%s is skipped: %s", p.where, cause))
	}
}
