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

func (u *updater) provisionBuilder() provision.Builder {
	return provision.Builder{Session: u.session, Desired: u.desired}
}

func (u *updater) controlPlaneBuilder() controlplane.Builder {
	return controlplane.Builder(u.provisionBuilder())
}

// storeHosts copies hosts from the desired record to the stored one.
func (u *updater) storeHosts(ctx context.Context, hosts ...*session.Host) error {
	return u.session.EditRecord(ctx, func(stored *state.Record) {
		for _, h := range hosts {
			// An unchanged host entry is not stored again, so that its removal by a concurrent command is not reverted.
			entry, old := *u.desired.Record.HostEntry(h.Address), u.current.Record.HostEntry(h.Address)
			if stored.HostEntry(h.Address) == nil && old != nil && *old == entry {
				continue
			}
			specHost := h.Host.Host
			// Unless this apply changes the pool, keep the stored one, which a concurrent "pool move" may have set.
			if storedHost, before := state.FindHost(stored.Spec, h.Address), state.FindHost(u.current.Record.Spec, h.Address); storedHost != nil && before != nil && before.Pool == specHost.Pool {
				specHost.Pool = storedHost.Pool
			}
			// A control plane is stored before its new pool, which would get the default type. That cannot be changed later.
			if pool := u.desired.Record.Pool(specHost.Pool); specHost.ControlPlane && pool != nil && stored.Pool(pool.Name) == nil {
				stored.EnsurePool(pool.Name).Cloud = pool.Cloud
			}
			stored.PutHost(specHost, entry)
		}
	})
}

func (u *updater) planRemovals(ctx context.Context, removals []plan.Removal) error {
	return remove.PlanHostRemovals(ctx, u.session, u.plan, removals, remove.Options{Hosts: u.hosts, Spec: u.desired.Record.Spec, RemainingControlPlanes: u.keptControlPlanes, DrainTimeout: u.options.DrainTimeout, DeleteVolumes: u.options.DeleteVolumes})
}

// planAddresses removes the control planes whose etcd members will never work again, and the nodes whose address
// another node has taken. It then stores the new addresses of the other hosts.
func (u *updater) planAddresses(ctx context.Context) error {
	m := u.hostChanges
	if err := u.planRemovals(ctx, slices.Concat(m.ControlPlanes.Dead, m.Displaced)); err != nil {
		return err
	}
	for _, update := range m.AddressUpdates {
		u.plan.Summary.Add(update.To, stepid.UpdateAddress.Named(fmt.Sprintf("update address of %s, which was %s", update.Node, update.From)))
	}
	if len(m.AddressUpdates) > 0 {
		u.addRecordStage(stepid.StoreAddresses.Named("store addresses"), func(stored *state.Record) { stored.UpdateAddresses(m.AddressUpdates) })
	}
	for _, entry := range m.Uncordon {
		u.plan.Summary.Add(entry.Address, stepid.UncordonNode.Named("uncordon node "+entry.Node+", whose removal did not finish"))
		u.plan.AddStage(stepid.UncordonNode.Named("uncordon node "+entry.Node), func(ctx context.Context) error { return remove.Uncordon(ctx, u.session, entry.Node) })
	}
	return nil
}

// planControlPlanes changes one control plane at a time.
func (u *updater) planControlPlanes(ctx context.Context) error {
	s, changes := u.session, u.hostChanges.ControlPlanes
	for _, learner := range changes.Learners {
		u.plan.Summary.AddDestructive("", stepid.RemoveEtcdLearner.Named("remove etcd learner "+learner.String()+" of an unfinished join"))
		u.plan.AddStage(stepid.RemoveEtcdLearner.Named("remove etcd learner"), func(ctx context.Context) error { return controlplane.RemoveEtcdMember(ctx, s, learner) })
	}
	for _, move := range changes.AddressChanges {
		h := u.hosts[move.Address]
		u.plan.Summary.Add(h.Address, stepid.ChangeControlPlaneAddress.Named(fmt.Sprintf("change address of etcd member %s from %s to %s, and reissue its certificates", h.Name(), move.From, move.To)))
		u.plan.AddStage(stepid.ChangeControlPlaneAddress.Named("change address of "+h.Name()), func(ctx context.Context) error {
			label := u.provisionBuilder().LabelNodes([]*session.Host{h}, u.current.Record)
			return u.runAndStore(ctx, h, append(u.controlPlaneBuilder().ChangeAddressSteps(h, move.EtcdMember), label))
		})
	}
	if err := u.planKeptControlPlanes(ctx); err != nil {
		return err
	}
	for _, h := range u.hostsAt(changes.Joining) {
		u.plan.Summary.Add(h.Address, h.JoinStepName())
		u.plan.AddStage(h.JoinStepName(), func(ctx context.Context) error { return u.addControlPlane(ctx, h) })
	}
	u.plan.AddSteps(ctx, s, objects.Builder(u.provisionBuilder()).PublishNodeConfig())
	return u.planRemovals(ctx, changes.Removed)
}

// runAndStore stores a host only after its steps have succeeded, so that the next run retries them if they fail.
func (u *updater) runAndStore(ctx context.Context, h *session.Host, list []*steps.Step) error {
	if err := steps.Do(ctx, u.session, list...); err != nil {
		return err
	}
	return u.storeHosts(ctx, h)
}

// planKeptControlPlanes repairs each control plane and applies the new settings. Kubelets are upgraded only after
// all API servers, because a kubelet must not be newer than any API server that it connects to.
func (u *updater) planKeptControlPlanes(ctx context.Context) error {
	cpBuilder, kept := u.controlPlaneBuilder(), u.hostChanges.ControlPlanes.Kept
	staticPodSteps := func(targets ...*session.Host) []*steps.Step {
		list := append([]*steps.Step{cpBuilder.CopySharedKeys(targets)}, cpBuilder.Steps(targets)...)
		if u.isUpgrade() {
			list = append(list, cpBuilder.RenewCertificatesForUpgrade(targets))
		}
		return append(list, cpBuilder.ReplaceStaticPods(targets), controlplane.RestartPodsWithOldCertificates(targets))
	}
	// A static pod's UID is a hash of a kubelet-internal struct, so a new kubelet may restart all static pods.
	programSteps := func(targets ...*session.Host) []*steps.Step {
		return append(cpBuilder.FinishSteps(targets), u.provisionBuilder().LabelNodes(targets, u.current.Record))
	}
	controlPlanes := u.hostsAt(lists.Map(kept, func(s plan.KeptControlPlane) string { return s.Address }))
	pendingStaticPods, pendingPrograms := steps.FindPending(ctx, staticPodSteps(controlPlanes...)), steps.FindPending(ctx, programSteps(controlPlanes...))
	// etcd is the first of the static pods.
	restartsEtcd := state.StaticPods(u.current.Image)[0] != state.StaticPods(u.desired.Image)[0]
	for i, h := range controlPlanes {
		u.plan.Summary.Add(h.Address, slices.Concat(pendingStaticPods[h], pendingPrograms[h])...)
		if len(pendingStaticPods[h]) == 0 {
			continue
		}
		if restartsEtcd && kept[i].UnsafeEtcdRestartErr != nil {
			return plan.UnsafeEtcdChangeError("restart etcd on "+h.Name(), kept[i].UnsafeEtcdRestartErr)
		}
		u.plan.AddStage(stepid.UpdateControlPlane.Named("update control plane "+h.Name()), func(ctx context.Context) error { return steps.Do(ctx, u.session, staticPodSteps(h)...) })
	}
	for _, h := range controlPlanes {
		u.plan.AddStage(stepid.UpdateControlPlaneNode.Named("update programs and Node of "+h.Name()), func(ctx context.Context) error {
			if len(pendingStaticPods[h])+len(pendingPrograms[h]) == 0 {
				return u.storeHosts(ctx, h)
			}
			return u.runAndStore(ctx, h, append(programSteps(h), u.provisionBuilder().AwaitNodes([]*session.Host{h})))
		})
	}
	return nil
}

// addControlPlane stores the host first, so that the next run finds its etcd learner if this one is interrupted.
func (u *updater) addControlPlane(ctx context.Context, h *session.Host) error {
	s := u.session
	if err := u.storeHosts(ctx, h); err != nil {
		return err
	}
	if err := steps.Do(ctx, s, u.controlPlaneBuilder().JoinSteps(h)...); err != nil {
		return err
	}
	h.Observed.Managed, h.Observed.HasEtcdData = true, true
	return errors.Join(s.FetchKubeconfig(ctx, u.desired.Record.Spec, u.keptControlPlanes), s.SaveToHome())
}

// planNodes repairs the nodes that have drifted. It also sets the pool, labels and taints of all nodes, including
// offline ones.
func (u *updater) planNodes(ctx context.Context) error {
	provisioner, current := u.provisionBuilder(), u.current.Record
	existing := lists.Filter(u.hostsAt(addresses(u.desired.Record.Spec.Hosts)), func(h *session.Host) bool {
		old, desired := current.HostEntry(h.Address), u.desired.Record.HostEntry(h.Address)
		// Over SSH, planKeptControlPlanes has labeled the control planes.
		return (!h.ControlPlane || u.options.withoutSSH) && old != nil && old.Node == desired.Node
	})
	drift := steps.FindPending(ctx, provisioner.SSHNodeSteps(u.hostsAt(u.hostChanges.Nodes)))
	changes := steps.FindPending(ctx, []*steps.Step{provisioner.LabelNodes(existing, current)})
	for _, h := range existing {
		if old := state.FindHost(current.Spec, h.Address).Pool; old != h.Pool && !h.ControlPlane { // planScheduling lists those.
			changes[h] = []stepid.Name{stepid.ChangePool.Named("move node from " + describePool(old) + " to " + describePool(h.Pool))}
		}
		u.plan.Summary.Add(h.Address, slices.Concat(changes[h], drift[h])...)
	}
	drifted := lists.Filter(existing, func(h *session.Host) bool { return len(drift[h]) > 0 })
	changed := lists.Filter(existing, func(h *session.Host) bool { return len(changes[h]) > 0 })
	u.plan.AddStage(stepid.LabelNodes.Named("label nodes"), func(ctx context.Context) error {
		if err := steps.Do(ctx, u.session, provisioner.LabelNodes(changed, current)); err != nil {
			return err
		}
		return u.storeHosts(ctx, existing...)
	})
	// Drift is detected on the hosts and not in the record, so the next run retries what fails here.
	u.plan.AddStage(stepid.RepairNodes.Named("repair nodes"), func(ctx context.Context) error {
		return u.plan.DeferFailure(steps.Do(ctx, u.session, append(provisioner.SSHNodeSteps(drifted), provisioner.AwaitNodes(drifted))...))
	})
	return nil
}

func describePool(pool string) string {
	if pool == "" {
		return "no pool"
	}
	return "pool " + pool
}

// planNodeJoins comes after the rollouts, so that new nodes start with the new versions of their pools.
func (u *updater) planNodeJoins(context.Context) error {
	provisioner, nodes := u.provisionBuilder(), u.hostsAt(u.hostChanges.NewNodes)
	if len(nodes) == 0 {
		return nil
	}
	for _, h := range nodes {
		u.plan.Summary.Add(h.Address, h.JoinStepName())
	}
	u.plan.AddStage(stepid.JoinNodes.Named("join nodes"), func(ctx context.Context) error {
		if err := provisioner.ResolveDesiredHosts(ctx, nodes, state.NodeOptions{}, nil); err != nil {
			return err
		}
		if err := u.storeHosts(ctx, nodes...); err != nil {
			return err
		}
		err := steps.Do(ctx, u.session, append(provisioner.SSHNodeSteps(nodes), provisioner.AwaitNodes(nodes))...)
		if len(u.hostChanges.RemovedNodes) > 0 {
			return err // Do not drain a node if its replacement failed to join.
		}
		return u.plan.DeferFailure(err)
	})
	return nil
}

// planNodeAndPoolRemovals comes after the joins, so that evicted pods can be scheduled on the new nodes.
func (u *updater) planNodeAndPoolRemovals(ctx context.Context) error {
	if err := u.planRemovals(ctx, u.hostChanges.RemovedNodes); err != nil {
		return err
	}
	for _, pool := range u.current.Record.Spec.Pools {
		if u.desired.Record.Pool(pool.Name) == nil {
			u.plan.Summary.AddDestructive("", stepid.DeletePool.Named("delete pool "+pool.Name))
			u.plan.AddStage(stepid.DeletePool.Named("delete pool "+pool.Name), func(ctx context.Context) error { return pools.Delete(ctx, u.session, pool.Name) })
		}
	}
	return nil
}
