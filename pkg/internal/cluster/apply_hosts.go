package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/plan"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/pools"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps/controlplane"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps/objects"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps/provision"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps/remove"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
)

func (c *change) provision() provision.Builder {
	return provision.Builder{Session: c.session, Desired: c.desired}
}

func (c *change) controlPlanes() controlplane.Builder { return controlplane.Builder(c.provision()) }

// storeHosts stores what the desired record says of some hosts.
func (c *change) storeHosts(ctx context.Context, hosts ...*session.Host) error {
	return c.session.EditRecord(ctx, func(stored *state.Record) {
		for _, h := range hosts {
			// A member that is unchanged is not stored, so that a command which ran meanwhile is not undone.
			member, was := *c.desired.Record.Member(h.Address), c.current.Record.Member(h.Address)
			if stored.Member(h.Address) == nil && was != nil && *was == member {
				continue
			}
			listed := h.Host.Host
			if has, before := state.FindHost(stored.Spec, h.Address), state.FindHost(c.current.Record.Spec, h.Address); has != nil && before != nil && before.Pool == listed.Pool {
				listed.Pool = has.Pool
			}
			stored.PutHost(listed, member)
		}
	})
}

func (c *change) planRemovals(ctx context.Context, removals []plan.Removal) error {
	return remove.Hosts(ctx, c.session, c.plan, removals, remove.Options{Hosts: c.hosts, Spec: c.desired.Record.Spec, Staying: c.staying, DrainLimit: c.options.DrainLimit})
}

// planAddresses removes the members that are in the way, and stores the new addresses of the others.
func (c *change) planAddresses(ctx context.Context) error {
	m := c.membership
	if err := c.planRemovals(ctx, slices.Concat(m.ControlPlanes.Dead, m.Displaced)); err != nil {
		return err
	}
	for _, update := range m.AddressUpdates {
		c.plan.Summary.Add(update.To, stepid.UpdateAddress.Named(fmt.Sprintf("update address of %s, which was %s", update.Node, update.From)))
	}
	if len(m.AddressUpdates) > 0 {
		c.storeStage(stepid.StoreAddresses.Named("store addresses"), func(stored *state.Record) { stored.UpdateAddresses(m.AddressUpdates) })
	}
	for _, member := range m.Uncordon {
		c.plan.Summary.Add(member.Address, stepid.UncordonNode.Named("uncordon node "+member.Node+", whose removal did not finish"))
		c.plan.AddStage(stepid.UncordonNode.Named("uncordon node "+member.Node), func(ctx context.Context) error { return remove.Uncordon(ctx, c.session, member.Node) })
	}
	return nil
}

// planControlPlanes changes one control plane at a time.
func (c *change) planControlPlanes(ctx context.Context) error {
	s, planes := c.session, c.membership.ControlPlanes
	for _, learner := range planes.Learners {
		c.plan.Summary.AddDestructive("", stepid.RemoveEtcdLearner.Named("remove etcd learner "+learner.String()+" of an unfinished join"))
		c.plan.AddStage(stepid.RemoveEtcdLearner.Named("remove etcd learner"), func(ctx context.Context) error { return controlplane.RemoveMember(ctx, s, learner) })
	}
	for _, move := range planes.Moving {
		h := c.hosts[move.Address]
		c.plan.Summary.Add(h.Address, stepid.ChangeControlPlaneAddress.Named(fmt.Sprintf("change address of etcd member %s from %s to %s, and reissue its certificates", h.Name(), move.From, move.To)))
		c.plan.AddStage(stepid.ChangeControlPlaneAddress.Named("change address of "+h.Name()), func(ctx context.Context) error {
			label := c.provision().LabelNodes([]*session.Host{h}, c.current.Record)
			return c.runAndStore(ctx, h, append(c.controlPlanes().MoveSteps(h, move.Etcd), label))
		})
	}
	if err := c.planStaying(ctx); err != nil {
		return err
	}
	for _, h := range c.at(planes.Joining) {
		c.plan.Summary.Add(h.Address, h.Arrival())
		c.plan.AddStage(h.Arrival(), func(ctx context.Context) error { return c.addControlPlane(ctx, h) })
	}
	c.plan.AddSteps(ctx, s, objects.Builder(c.provision()).Publish())
	return c.planRemovals(ctx, planes.Leaving)
}

// runAndStore stores a host only once its steps have succeeded, so that the next run repeats them.
func (c *change) runAndStore(ctx context.Context, h *session.Host, list []*steps.Step) error {
	if err := steps.Do(ctx, c.session, list...); err != nil {
		return err
	}
	return c.storeHosts(ctx, h)
}

// planStaying mends each control plane and gives it the new settings. Kubelets move only when all
// API servers have, as none may be newer than an API server that it reaches.
func (c *change) planStaying(ctx context.Context) error {
	control, staying := c.controlPlanes(), c.membership.ControlPlanes.Staying
	staticPods := func(on ...*session.Host) []*steps.Step {
		list := append([]*steps.Step{control.ShareKeys(on)}, control.Steps(on)...)
		if c.upgrading() {
			list = append(list, control.RenewForUpgrade(on))
		}
		return append(list, control.ReplaceStaticPods(on), controlplane.RestartStalePods(on))
	}
	// A static pod's UID is a hash of the kubelet's own struct for it, so a new kubelet may restart them all.
	programs := func(on ...*session.Host) []*steps.Step {
		return append(control.FinishSteps(on), c.provision().LabelNodes(on, c.current.Record))
	}
	planes := c.at(lists.Map(staying, func(s plan.Staying) string { return s.Address }))
	first, second := steps.Due(ctx, staticPods(planes...)), steps.Due(ctx, programs(planes...))
	restartsEtcd := state.StaticPods(c.current.Image)[0] != state.StaticPods(c.desired.Image)[0]
	for i, h := range planes {
		c.plan.Summary.Add(h.Address, slices.Concat(first[h], second[h])...)
		if len(first[h]) == 0 {
			continue
		}
		if restartsEtcd && staying[i].NoRestart != nil {
			return plan.RefuseEtcdChange("restart etcd on "+h.Name(), staying[i].NoRestart)
		}
		c.plan.AddStage(stepid.UpdateControlPlane.Named("update control plane "+h.Name()), func(ctx context.Context) error { return steps.Do(ctx, c.session, staticPods(h)...) })
	}
	for _, h := range planes {
		c.plan.AddStage(stepid.UpdateControlPlaneNode.Named("update programs and Node of "+h.Name()), func(ctx context.Context) error {
			if len(first[h])+len(second[h]) == 0 {
				return c.storeHosts(ctx, h)
			}
			return c.runAndStore(ctx, h, append(programs(h), c.provision().AwaitNodes([]*session.Host{h})))
		})
	}
	return nil
}

// addControlPlane stores a host first, so that a run which dies finds its etcd learner again.
func (c *change) addControlPlane(ctx context.Context, h *session.Host) error {
	s := c.session
	if err := c.storeHosts(ctx, h); err != nil {
		return err
	}
	if err := steps.Do(ctx, s, c.controlPlanes().JoinSteps(h)...); err != nil {
		return err
	}
	h.Has.Managed, h.Has.EtcdData = true, true
	return errors.Join(s.FetchKubeconfig(ctx, c.desired.Record.Spec, c.staying), s.Save())
}

// planNodes mends the nodes that have drifted, and gives all, offline ones too, their pools, labels and taints.
func (c *change) planNodes(ctx context.Context) error {
	hosts, current := c.provision(), c.current.Record
	listed := lists.Filter(c.at(addresses(c.desired.Record.Spec.Hosts)), func(h *session.Host) bool {
		was, is := current.Member(h.Address), c.desired.Record.Member(h.Address)
		return !h.ControlPlane && was != nil && was.Node == is.Node
	})
	drift := steps.Due(ctx, hosts.SSHNodeSteps(c.at(c.membership.Nodes)))
	changes := steps.Due(ctx, []*steps.Step{hosts.LabelNodes(listed, current)})
	for _, h := range listed {
		if was := state.FindHost(current.Spec, h.Address).Pool; was != h.Pool {
			changes[h] = []stepid.Name{stepid.ChangePool.Named("move node from " + poolName(was) + " to " + poolName(h.Pool))}
		}
		c.plan.Summary.Add(h.Address, slices.Concat(changes[h], drift[h])...)
	}
	drifted := lists.Filter(listed, func(h *session.Host) bool { return len(drift[h]) > 0 })
	changed := lists.Filter(listed, func(h *session.Host) bool { return len(changes[h]) > 0 })
	c.plan.AddStage(stepid.LabelNodes.Named("label nodes"), func(ctx context.Context) error {
		if err := steps.Do(ctx, c.session, hosts.LabelNodes(changed, current)); err != nil {
			return err
		}
		return c.storeHosts(ctx, listed...)
	})
	// Drift is found on the hosts and not in the record, so the next run repeats what fails here.
	c.plan.AddStage(stepid.RepairNodes.Named("repair nodes"), func(ctx context.Context) error {
		return c.plan.Defer(steps.Do(ctx, c.session, append(hosts.SSHNodeSteps(drifted), hosts.AwaitNodes(drifted))...))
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
func (c *change) planArrivals(context.Context) error {
	hosts, nodes := c.provision(), c.at(c.membership.NewNodes)
	if len(nodes) == 0 {
		return nil
	}
	for _, h := range nodes {
		c.plan.Summary.Add(h.Address, h.Arrival())
	}
	c.plan.AddStage(stepid.JoinNodes.Named("join nodes"), func(ctx context.Context) error {
		if err := hosts.Equip(ctx, nodes, state.NodeOptions{}, nil); err != nil {
			return err
		}
		if err := c.storeHosts(ctx, nodes...); err != nil {
			return err
		}
		err := steps.Do(ctx, c.session, append(hosts.SSHNodeSteps(nodes), hosts.AwaitNodes(nodes))...)
		if len(c.membership.Leaving) > 0 {
			return err // No node is drained for a successor that has not come.
		}
		return c.plan.Defer(err)
	})
	return nil
}

// planDepartures comes after the arrivals, so that drained pods have somewhere to go.
func (c *change) planDepartures(ctx context.Context) error {
	if err := c.planRemovals(ctx, c.membership.Leaving); err != nil {
		return err
	}
	for _, pool := range c.current.Record.Spec.Pools {
		if c.desired.Record.Pool(pool.Name) == nil {
			c.plan.Summary.AddDestructive("", stepid.DeletePool.Named("delete pool "+pool.Name))
			c.plan.AddStage(stepid.DeletePool.Named("delete pool "+pool.Name), func(ctx context.Context) error { return pools.Delete(ctx, c.session, pool.Name) })
		}
	}
	return nil
}
