package cluster

import (
	"context"
	"errors"
	"slices"

	"github.com/yurtadm/yurtadm/pkg/internal/host"
)

// nodes returns the nodes that are set up, or those that are not.
func (a *applier) nodes(setUp bool) []*machine {
	return filter(a.hosts, func(m *machine) bool {
		return !m.ControlPlane && setUp == (m.installed != nil && a.old.member(m.Address) != nil)
	})
}

func (r *run) stepsOverSSH() []*step {
	return r.nodeSteps(r.hosts, r.issueKubeletCertificate(r.hosts), r.registerNodes(r.hosts))
}

// planNodes mends the nodes that have drifted, and gives all, offline ones too, their pools, labels and taints.
func (a *applier) planNodes(ctx context.Context) error {
	listed := filter(a.logIn(ctx, a.record.spec.Hosts), func(m *machine) bool {
		return !m.ControlPlane && a.old.member(m.Address) != nil && a.record.member(m.Address) != nil
	})
	drift, changes := due(ctx, a.on(a.nodes(true)...).stepsOverSSH()), due(ctx, []*step{a.settleNodes(listed, a.old)})
	for _, m := range listed {
		if was := findHost(a.old.spec, m.Address).Pool; was != m.Pool {
			changes[m] = []string{"move it from " + poolName(was) + " to " + poolName(m.Pool)}
		}
		a.plan.say(m.Address, slices.Concat(changes[m], drift[m])...)
	}
	drifted := filter(listed, func(m *machine) bool { return len(drift[m]) > 0 })
	changed := filter(listed, func(m *machine) bool { return len(changes[m]) > 0 })
	a.plan.then(func(ctx context.Context) error {
		if err := a.must(ctx, a.settleNodes(changed, a.old)); err != nil {
			return err
		}
		if err := a.commitHosts(ctx, listed...); err != nil {
			return err
		}
		return a.plan.goOnAfter(a.must(ctx, append(a.on(drifted...).stepsOverSSH(), a.awaitNodes(drifted))...))
	})
	return nil
}

func poolName(pool string) string {
	if pool == "" {
		return "no pool"
	}
	return "pool " + pool
}

// planArrivals comes after the rollouts, so that new nodes start on what their pools have just moved to.
func (a *applier) planArrivals(context.Context) error {
	nodes := a.nodes(false)
	if len(nodes) == 0 {
		return nil
	}
	for _, m := range nodes {
		a.plan.say(m.Address, m.arrival())
	}
	a.plan.then(func(ctx context.Context) (err error) {
		r := a.on(nodes...)
		if r.removed, err = r.readRemoved(ctx); err != nil {
			return err
		}
		if err := errors.Join(r.equip(ctx), a.commitHosts(ctx, nodes...)); err != nil {
			return err
		}
		err = a.must(ctx, append(r.stepsOverSSH(), r.awaitNodes(nodes))...)
		if len(a.leaving) > 0 {
			return err // No node is drained for a successor that has not come.
		}
		return a.plan.goOnAfter(err)
	})
	return nil
}

// planDepartures comes after the arrivals, so that drained pods have somewhere to go.
func (a *applier) planDepartures(context.Context) error {
	for _, m := range a.leaving {
		if node := a.old.member(m.Address).Node; !m.ControlPlane {
			a.plan.say(m.Address, "drain and remove the node "+node+departure(m))
			a.plan.then(func(ctx context.Context) error {
				if err := a.drain(ctx, node, a.DrainLimit); err != nil {
					return err
				}
				return a.seeOff(ctx, m)
			})
		}
	}
	for _, pool := range a.old.spec.Pools {
		if a.record.pool(pool.Name) == nil {
			a.plan.say("", "delete pool "+pool.Name)
			a.plan.then(func(ctx context.Context) error {
				wanted := a.record
				defer func() { a.record = wanted }()
				return a.DeletePool(ctx, pool.Name)
			})
		}
	}
	return nil
}

func departure(m *machine) string {
	if m.err != nil {
		return ", whose host cannot be reached"
	}
	return ", and reset its host"
}

// seeOff forgets a host last, so that a run which dies on the way finds it again.
func (a *applier) seeOff(ctx context.Context, m *machine) error {
	node := a.old.member(m.Address).Node
	if err := a.expel(ctx, node); err != nil {
		return err
	}
	a.out.Step("remove node " + node)
	if m.err != nil {
		a.out.Warn(m.Address + " keeps its files; if it comes back, run yurtadm reset on it")
	} else if m.belongsTo(host.Sum(a.caCert)) {
		if err := a.must(ctx, wipeSteps([]*machine{m})...); err != nil {
			return err
		}
	}
	return a.commitHosts(ctx, m)
}
