package cluster

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"runtime"
	"slices"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
	"github.com/yurtadm/yurtadm/pkg/internal/wipe"
)

// Reset picks hosts to give back as they were. Exactly one of Hosts, Pool and All is set.
type Reset struct {
	Hosts      []string
	Pool       string
	All        bool
	DrainLimit time.Duration
	Confirm    Confirm
}

func wipeSteps(on []*machine) []*step {
	var steps []*step
	for _, part := range wipe.Parts() {
		steps = append(steps, &step{
			Name: part.Name, On: on,
			Done: func(ctx context.Context, m *machine) (bool, error) { return part.Done(ctx, m.conn) },
			Do:   func(ctx context.Context, m *machine) error { return part.Do(ctx, m.conn) },
		})
	}
	return steps
}

// belongsTo reports whether a host is of the cluster with that CA. One without a CA was cut off in
// mid-install or mid-reset.
func (m *machine) belongsTo(caSum string) bool {
	return m.claimed && (m.caSum == "" || m.caSum == caSum)
}

// Reset takes hosts out of the cluster, or with All ends the cluster, and cleans them.
func (c *Cluster) Reset(ctx context.Context, o Reset) error {
	if o.All {
		return c.resetAll(ctx, o.Confirm)
	}
	planes, err := c.takeControl(ctx)
	if err != nil {
		return err
	}
	if withKeys(planes) == nil {
		return errors.New("no control plane has the cluster's keys\nto clean all hosts, use --all")
	}
	members, strays, err := c.pickForReset(ctx, o, withKeys(planes).caSum)
	if err != nil {
		return err
	}

	// To the cluster, this is an apply that prunes these hosts and touches no other.
	old := c.record
	spec := *old.spec
	wanted := &record{spec: &spec, resolved: old.resolved, stored: old.stored}
	wanted.forgetHosts(func(h clusterfile.Host) bool {
		return slices.ContainsFunc(members, func(m *machine) bool { return m.Address == h.Address })
	})
	if len(controlPlanes(&spec)) == 0 {
		return errors.New("that would leave no control plane. Nothing was changed.\nto end the cluster, use --all")
	}
	c.record = wanted
	a := &applier{Apply: Apply{DrainLimit: o.DrainLimit, Confirm: o.Confirm}, run: &run{Cluster: c, planes: planes}, plan: newPlan(spec.Name), old: old, leaving: members}
	if err := a.planReset(ctx); err != nil {
		return err
	}
	for _, m := range strays {
		a.plan.say(m.Address, "reset this host, which is no longer a node")
	}
	a.plan.then(func(ctx context.Context) error { return c.must(ctx, wipeSteps(strays)...) })
	return a.seeTo(ctx, a.plan)
}

func (a *applier) planReset(ctx context.Context) (err error) {
	if a.pki, err = sharedKeys(ctx, a.planes); err != nil {
		return err
	}
	a.caCert = a.pki.CA.Public
	if leaving := planesOf(a.leaving); len(leaving) > 0 {
		if a.shared, err = a.readShared(ctx); err != nil {
			return err
		}
		a.shared.ControlPlanes = a.record.waysIn()
		a.plan.then(func(ctx context.Context) error { return a.must(ctx, a.publish()) })
		foreseen := askEtcd(ctx, a.planes)
		for _, m := range leaving {
			member, _ := a.etcdMember(foreseen, m)
			if err := a.planRemoval(&foreseen, m, member); err != nil {
				return err
			}
		}
		staying := filter(a.planes, func(m *machine) bool { return !slices.Contains(leaving, m) })
		a.plan.then(func(ctx context.Context) error { return a.must(ctx, a.describeHost(staying)) })
	}
	return a.planDepartures(ctx)
}

// pickForReset returns the hosts of the spec, and those that still carry the cluster's files though they have left it.
func (c *Cluster) pickForReset(ctx context.Context, o Reset, caSum string) (members, strays []*machine, err error) {
	var hosts []clusterfile.Host
	if o.Pool != "" {
		if _, err := c.findPool(ctx, o.Pool); err != nil {
			return nil, nil, err
		}
		if hosts = filter(c.record.spec.Hosts, func(h clusterfile.Host) bool { return h.Pool == o.Pool }); len(hosts) == 0 {
			return nil, nil, fmt.Errorf("pool %s has no host that joined over SSH\nfor a node that joined by token, run yurtadm node remove, and yurtadm reset on the node", o.Pool)
		}
	}
	for _, address := range o.Hosts {
		if listed := findHost(c.record.spec, address); listed != nil {
			hosts = append(hosts, *listed)
		} else {
			hosts = append(hosts, clusterfile.Host{Address: address})
		}
	}
	var problems []problem
	for _, m := range c.logIn(ctx, hosts) {
		switch {
		case m.err != nil:
			problems = append(problems, problem{m.Address, m.err.Error() + "\nfor a host that is gone, use yurtadm node remove, or yurtadm apply --prune"})
		case c.record.member(m.Address) != nil:
			members = append(members, m)
		case !m.belongsTo(caSum):
			problems = append(problems, problem{m.Address, "is no host of the cluster " + c.record.spec.Name + "\nyurtadm config export lists those"})
		case m.own != nil && c.record.hostOf(m.name()) != nil && !c.refuses(ctx, m):
			problems = append(problems, problem{m.Address, "is the node " + m.name() + "\nname it as " + c.record.hostOf(m.name()).Address})
		default:
			strays = append(strays, m)
		}
	}
	if len(problems) > 0 {
		return nil, nil, &hostProblems{"These hosts cannot be reset. Nothing was changed.", problems}
	}
	return members, strays, nil
}

// resetAll needs no API, as a broken cluster is the usual reason for it.
func (c *Cluster) resetAll(ctx context.Context, confirm Confirm) error {
	spec, err := c.anySpec()
	if err != nil {
		return err
	}
	hosts := spec.Hosts
	if c.local != nil {
		hosts = slices.Concat(hosts, filter(c.local.Hosts, func(h clusterfile.Host) bool { return findHost(spec, h.Address) == nil }))
	}
	all := c.logIn(ctx, hosts)
	if err := c.lock(ctx, planesOf(all)); err != nil {
		return err
	}
	var caSum string
	if plane := withKeys(reached(planesOf(all))); plane != nil {
		caSum = plane.caSum
	}
	plan := newPlan(spec.Name)
	ours := filter(reached(all), func(m *machine) bool { return m.belongsTo(caSum) })
	for _, m := range filter(reached(all), func(m *machine) bool { return m.claimed && !m.belongsTo(caSum) }) {
		plan.Notes = append(plan.Notes, m.Address+" is left alone, as nothing shows that it is this cluster's; if it is, run yurtadm reset on it.")
	}
	for _, m := range ours {
		plan.say(m.Address, "reset this host, with all that the cluster keeps on it")
	}
	if c.record != nil {
		nodes, _ := c.nodeStatus(ctx)
		for _, node := range filter(nodes, func(node NodeStatus) bool { return c.record.hostOf(node.Name) == nil }) {
			plan.Notes = append(plan.Notes, "node "+node.Name+" joined by token; run yurtadm reset on it.")
		}
	}
	if err := confirm(plan); err != nil {
		return err
	}
	// Nodes go first: only the control planes can tell which hosts are this cluster's.
	nodes := filter(ours, func(m *machine) bool { return !m.ControlPlane })
	if err := c.must(ctx, wipeSteps(nodes)...); err != nil {
		return err
	}
	if err := c.must(ctx, wipeSteps(planesOf(ours))...); err != nil {
		return err
	}
	if problems := loginProblems(all); len(problems) > 0 {
		return &hostProblems{"These hosts were not reset. When they are back, run yurtadm reset on them.", problems}
	}
	c.out.Say(fmt.Sprintf("Cluster %s is gone, and %s clean.", spec.Name, ui.Count(len(ours), "host")))
	return c.home.forget(spec)
}

// ResetSelf cleans the machine that it runs on, with no word to the cluster.
func ResetSelf(ctx context.Context, confirm Confirm, evenControlPlane bool, out *ui.Progress) error {
	const others = "to reset other hosts, name them with --hosts, --pool or --all"
	if _, err := os.Stat(claimDir); runtime.GOOS != "linux" || err != nil {
		return errors.New("yurtadm has not set this machine up\n" + others)
	}
	if os.Geteuid() != 0 {
		return errors.New("this resets the machine that it runs on, which takes root\n" + others)
	}
	m := &machine{Host: clusterfile.Host{Address: "this host"}, conn: host.Local()}
	if err := m.inspect(ctx, netip.Addr{}); err != nil {
		return err
	}
	if m.etcdData && !evenControlPlane {
		return errors.New("this host is a control plane, and etcd would lose a member without notice\nuse yurtadm reset --hosts, or if you mean it, add --yes")
	}
	plan := newPlan("of " + m.name())
	plan.say(m.Address, "reset this host, with all that the cluster keeps on it")
	if err := confirm(plan); err != nil {
		return err
	}
	if err := (&Cluster{out: out}).must(ctx, wipeSteps([]*machine{m})...); err != nil {
		return err
	}
	out.Say("This host is clean. If the cluster still lists it, run there: yurtadm node remove " + m.name())
	return nil
}
