package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/yurtadm/yurtadm/pkg/internal/etcd"
)

// planControlPlanes changes one control plane at a time, and plays etcd's changes through first.
func (a *applier) planControlPlanes(ctx context.Context) error {
	var staying, joining []*machine
	for _, m := range planesOf(a.hosts) {
		if member, is := etcd.At(a.health.Members, etcd.PeerURL(m.ip)); is && !member.Learner && m.etcdData {
			staying = append(staying, m)
		} else {
			joining = append(joining, m)
		}
	}
	foreseen := etcd.Health{Members: slices.Clone(a.health.Members), Healthy: slices.Clone(a.health.Healthy)}
	if err := a.planFunerals(&foreseen, joining); err != nil {
		return err
	}
	if err := a.planStaying(ctx, foreseen, staying); err != nil {
		return err
	}
	for i, m := range joining {
		if _, learning := etcd.At(foreseen.Members, etcd.PeerURL(m.ip)); !learning {
			if err := foreseen.CheckAdd(); err != nil {
				return refuseMember("add "+m.Address, err)
			}
		}
		foreseen.Members = filter(foreseen.Members, func(member etcd.Member) bool { return !slices.Contains(member.PeerURLs, etcd.PeerURL(m.ip)) })
		foreseen.Members, foreseen.Healthy = append(foreseen.Members, etcd.Member{ID: uint64(i + 1), Name: m.name()}), append(foreseen.Healthy, uint64(i+1))
		a.plan.say(m.Address, m.arrival())
		a.plan.then(func(ctx context.Context) error { return a.addControlPlane(ctx, m) })
	}
	if names := due(ctx, []*step{a.publish()})[nil]; len(names) > 0 {
		a.plan.say("", names...)
		a.plan.then(func(ctx context.Context) error { return a.must(ctx, a.publish()) })
	}
	for _, m := range planesOf(a.leaving) {
		if member, is := a.etcdMember(foreseen, m); is {
			if err := a.planRemoval(&foreseen, m, member); err != nil {
				return err
			}
		}
	}
	return nil
}

func (m *machine) arrival() string {
	switch {
	case m.ControlPlane:
		return "set up " + m.name() + " as a control plane"
	case m.Pool == "":
		return "set up " + m.name() + " as a node"
	}
	return fmt.Sprintf("set up %s as a node in pool %s", m.name(), m.Pool)
}

func refuseMember(change string, arithmetic error) error {
	return fmt.Errorf("cannot %s: %w\nNothing was changed.", change, arithmetic) //nolint:revive,staticcheck // It ends with a sentence.
}

// etcdMember finds a host's member by the address that it had when it joined.
func (a *applier) etcdMember(health etcd.Health, m *machine) (etcd.Member, bool) {
	if known := a.old.member(m.Address); known != nil {
		return etcd.At(health.Members, etcd.PeerURL(known.IP))
	}
	return etcd.Member{}, false
}

// planFunerals removes the members that will never work again, since each makes quorum harder to keep.
func (a *applier) planFunerals(foreseen *etcd.Health, joining []*machine) error {
	for _, m := range slices.Concat(planesOf(a.leaving), joining) {
		member, is := a.etcdMember(*foreseen, m)
		leaves := slices.Contains(a.leaving, m)
		switch {
		case a.old.member(m.Address) == nil:
		case leaves && is && slices.Contains(foreseen.Healthy, member.ID):
		case !leaves && m.claimed && (!is || member.Learner && (m.etcdData || member.Name == "")): // An earlier join goes on.
		default:
			if err := a.planRemoval(foreseen, m, member); err != nil {
				return err
			}
		}
	}
	var expected []string
	for _, known := range a.record.Members {
		expected = append(expected, etcd.PeerURL(known.IP))
	}
	for _, member := range slices.Clone(foreseen.Members) {
		if member.Learner && !slices.Contains(expected, member.PeerURLs[0]) {
			foreseen.Members = filter(foreseen.Members, func(other etcd.Member) bool { return other.ID != member.ID })
			a.plan.say("", "remove the etcd learner "+member.String()+", which a join left behind")
			a.plan.then(func(ctx context.Context) error { return a.removeMember(ctx, member) })
		}
	}
	return nil
}

// planRemoval takes a control plane out, or with the zero member, what is left of one.
func (a *applier) planRemoval(foreseen *etcd.Health, m *machine, member etcd.Member) error {
	node, leaves := a.old.member(m.Address).Node, slices.Contains(a.leaving, m)
	if member.ID != 0 {
		if err := foreseen.CheckRemove(member.ID); err != nil {
			return refuseMember("remove "+node, err)
		}
		foreseen.Members = filter(foreseen.Members, func(other etcd.Member) bool { return other.ID != member.ID })
		foreseen.Healthy = filter(foreseen.Healthy, func(id uint64) bool { return id != member.ID })
	}
	if leaves {
		a.plan.say(m.Address, "remove the control plane "+node+departure(m))
	} else {
		a.plan.say(m.Address, "remove "+node+" from etcd, as it has lost its data")
	}
	a.plan.then(func(ctx context.Context) error {
		if leaves {
			if err := a.drain(ctx, node, a.DrainLimit); err != nil {
				return err
			}
			// The client must not be on that API server when its etcd goes.
			if err := a.reconnect(ctx, m); err != nil {
				return err
			}
		}
		if member.ID != 0 {
			if err := a.stopServing(ctx, m); err != nil {
				return err
			}
			if err := a.removeMember(ctx, member); err != nil {
				return err
			}
		}
		if !leaves {
			return a.expel(ctx, node)
		}
		return a.seeOff(ctx, m)
	})
	return nil
}

func (a *applier) removeMember(ctx context.Context, member etcd.Member) error {
	defer a.out.Begin(inCluster, "remove "+member.String()+" from etcd").End()
	via, err := a.voter(ctx, member.ID)
	if err == nil {
		err = etcd.Remove(ctx, via.conn, member)
	}
	if err == nil {
		a.out.Step("remove " + member.String() + " from etcd")
	}
	return err
}

// reconnect gives the run a client for the control planes that are to stay.
func (a *applier) reconnect(ctx context.Context, without *machine) error {
	return a.fetchKubeconfig(ctx, a.record.spec, filter(a.planes, func(m *machine) bool { return m != without }))
}

// planStaying mends each control plane and gives it the new settings. Kubelets move only when all
// API servers have, as none may be newer than an API server that it reaches.
func (a *applier) planStaying(ctx context.Context, health etcd.Health, planes []*machine) error {
	stages := func(m ...*machine) (first, second []*step) {
		r := a.on(m...)
		first = slices.Concat([]*step{r.shareKeys(m)}, r.planeSteps(m), []*step{r.replaceStaticPods(m)})
		// A static pod's UID is a hash of the kubelet's own struct for it, so a new kubelet may restart them all.
		return first, []*step{r.switchPrograms(m), r.awaitAPIServer(m), r.registerNodes(m), r.settleNodes(m, a.old), r.awaitStore(m)}
	}
	first, second := stages(planes...)
	pending := [2]map[*machine][]string{due(ctx, first), due(ctx, second)}
	id := func(m *machine) uint64 {
		member, _ := etcd.At(health.Members, etcd.PeerURL(m.ip))
		return member.ID
	}
	// Those whose etcd is down go first: mending them may be what lets the others stop.
	well := filter(planes, func(m *machine) bool { return slices.Contains(health.Healthy, id(m)) })
	planes = append(filter(planes, func(m *machine) bool { return !slices.Contains(well, m) }), well...)
	for _, m := range planes {
		if !slices.Contains(well, m) {
			health.Healthy = append(slices.Clone(health.Healthy), id(m))
		} else if err := health.CheckStop(id(m)); err != nil && a.restartsEtcd() && len(pending[0][m]) > 0 {
			return refuseMember("restart etcd on "+m.name(), err)
		}
		a.plan.say(m.Address, slices.Concat(pending[0][m], pending[1][m])...)
		if len(pending[0][m]) > 0 {
			a.plan.then(func(ctx context.Context) error {
				steps, _ := stages(m)
				return a.must(ctx, steps...)
			})
		}
	}
	for _, m := range planes {
		if len(pending[0][m])+len(pending[1][m]) > 0 {
			a.plan.then(func(ctx context.Context) error {
				_, steps := stages(m)
				return errors.Join(a.must(ctx, append(steps, a.awaitNodes([]*machine{m}))...), a.commitHosts(ctx, m))
			})
		}
	}
	return nil
}

func (a *applier) restartsEtcd() bool {
	return containerName(a.image, etcdImage) != containerName(a.oldImage, etcdImage)
}

func (a *applier) addControlPlane(ctx context.Context, m *machine) (err error) {
	if a.removed, err = a.readRemoved(ctx); err != nil {
		return err
	}
	if err := a.commitHosts(ctx, m); err != nil {
		return err
	}
	one := []*machine{m}
	r := a.on(m)
	r.planes = a.logIn(ctx, controlPlanes(a.record.spec))
	steps := slices.Concat([]*step{remember(one), r.shareKeys(one)}, r.planeSteps(one, r.addLearner(one), r.writeStaticPods(one)),
		[]*step{r.promote(one), r.switchPrograms(one), r.awaitAPIServer(one), r.registerNodes(one), r.awaitNodes(one), r.awaitStore(one)})
	if err := a.must(ctx, steps...); err != nil {
		return err
	}
	m.claimed, m.etcdData = true, true
	return errors.Join(a.reconnect(ctx, nil), a.save())
}
