package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/backup"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/etcd"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/source"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// Apply says how to make a cluster match a spec.
type Apply struct {
	// Prune removes the hosts, and the empty pools, that the spec lacks.
	Prune          bool
	AllowDowngrade bool
	// Ignore names preflight checks that only warn.
	Ignore []string
	// DrainLimit is how long a node's pods may take to leave.
	DrainLimit time.Duration
	Pace       daemons.Pace
	DryRun     bool
	Confirm    Confirm

	replaceKey bool
}

// applier takes a running cluster from the stored record to the wanted one. The steps see the wanted
// one, and each stage stores its part of that as it succeeds. docs/lifecycle.md gives the order.
type applier struct {
	Apply
	*run
	plan *Plan
	old  *record
	// oldImage is run.image unless the image changes. fresh are the images that the store may lack.
	oldImage *image.Image
	fresh    []*source.Cluster
	// leaving are the hosts to remove.
	leaving []*machine
	health  etcd.Health
	// asWritten is what the file says, before later edits are laid over it.
	asWritten map[item]string
}

// Run makes the cluster that asked describes, or changes the one that is there. It returns the plan.
func (o Apply) Run(ctx context.Context, home Home, asked *clusterfile.Cluster, out *ui.Progress) (*Plan, error) {
	c, err := describe(home, asked, out)
	if err != nil {
		return nil, err
	}
	defer c.Close()
	planes := c.logIn(ctx, controlPlanes(c.local))
	if !o.DryRun {
		if err := c.lock(ctx, planes); err != nil {
			return nil, err
		}
	}
	if err := c.findOrRevive(ctx, planes, o.DryRun); err != nil {
		return nil, err
	}
	if c.record != nil && c.record.stored != nil {
		return o.change(ctx, c, asked)
	}

	if c.local.Image == "" {
		return nil, errors.New("there is no cluster on these hosts, and no image to make one from\nname one as spec.image")
	}
	r, err := c.planInit(ctx, asked, o.Ignore)
	if err != nil {
		return nil, err
	}
	plan := newPlan(c.local.Name)
	plan.say("", fmt.Sprintf("create it from %s, with Kubernetes %s", c.record.Image, r.image.Kubernetes))
	for _, m := range r.hosts {
		plan.say(m.Address, m.arrival())
	}
	plan.then(r.found)
	return plan, o.seeTo(ctx, plan)
}

// UpgradeAll is Apply for the stored spec with another image.
func (c *Cluster) UpgradeAll(ctx context.Context, o Apply, u Upgrade) error {
	if _, err := c.takeControl(ctx); err != nil {
		return err
	}
	asked := c.withLogins()
	asked.Image, asked.ImageKey = u.Image, u.ImageKey
	c.local, o.replaceKey = asked, u.ReplaceKey
	_, err := o.change(ctx, c, asked)
	return err
}

func (o Apply) seeTo(ctx context.Context, plan *Plan) error {
	if err := o.Confirm(plan); err != nil || o.DryRun {
		return err
	}
	return plan.carryOut(ctx)
}

func (o Apply) change(ctx context.Context, c *Cluster, asked *clusterfile.Cluster) (*Plan, error) {
	a := &applier{Apply: o, run: &run{Cluster: c, applying: true, options: NodeOptions{Ignore: o.Ignore}}, plan: newPlan(c.record.spec.Name), old: c.record}
	for _, part := range []func(context.Context) error{
		func(ctx context.Context) error { return a.want(ctx, asked) },
		a.look,
		a.planStore,
		a.planControlPlanes,
		a.planObjects,
		a.planNodes,
		a.planDaemons,
		a.planArrivals,
		a.planDepartures,
		a.planEnd,
	} {
		if err := part(ctx); err != nil {
			return nil, err
		}
	}
	if err := o.seeTo(ctx, a.plan); err != nil || o.DryRun || a.plan.Idle() {
		return a.plan, err
	}
	c.out.Say(fmt.Sprintf("Cluster %s is up to date.", a.plan.Cluster))
	return a.plan, nil
}

// look logs in to every host, and refuses those that are unfit.
func (a *applier) look(ctx context.Context) error {
	a.hosts = a.logIn(ctx, a.record.spec.Hosts)
	a.leaving = a.logIn(ctx, filter(a.old.spec.Hosts, func(h clusterfile.Host) bool { return findHost(a.record.spec, h.Address) == nil }))
	for i, m := range a.hosts {
		m.Host = a.record.spec.Hosts[i]
	}
	known := a.logIn(ctx, controlPlanes(a.old.spec))
	if !a.DryRun {
		if err := a.lock(ctx, known); err != nil {
			return err
		}
	}
	a.planes = filter(reached(known), func(m *machine) bool { return m.claimed && m.etcdData })
	if a.health = askEtcd(ctx, a.planes); a.health.CheckQuorum() != nil {
		return &hostProblems{a.health.CheckQuorum().Error() + "\nNothing was changed.", loginProblems(known)}
	}

	// A control plane that was reinstalled need not have its old name or address.
	for _, m := range reached(planesOf(a.hosts)) {
		if known := a.old.member(m.Address); known != nil && !m.claimed {
			a.freedNames = append(a.freedNames, known.Node)
			a.record.Members = filter(a.record.Members, func(known member) bool { return known.Address != m.Address })
		}
	}
	for _, m := range planesOf(a.leaving) {
		if !slices.Contains(a.planes, m) { // It is removed before its successor comes.
			a.freedNames = append(a.freedNames, a.old.member(m.Address).Node)
		}
	}
	all := a.hosts
	if err := a.admit(ctx); err != nil {
		return err
	}
	for _, m := range all {
		if m.err != nil {
			a.plan.Skipped = append(a.plan.Skipped, m.Address)
		}
	}
	a.blobs = firstOf(a.blobs, storeBlobs(a.planes))
	return nil
}

// on returns a run for some of the hosts.
func (a *applier) on(hosts ...*machine) *run {
	r := *a.run
	r.hosts = hosts
	return &r
}

// commit stores a part of the wanted record.
func (a *applier) commit(ctx context.Context, edit func(stored *record)) error {
	wanted := a.record
	defer func() { a.record = wanted }()
	return a.editRecord(ctx, edit)
}

// commitHosts stores what the wanted record says of some hosts.
func (a *applier) commitHosts(ctx context.Context, machines ...*machine) error {
	wanted := a.record
	return a.commit(ctx, func(stored *record) {
		for _, m := range machines {
			listed, known := findHost(wanted.spec, m.Address), wanted.member(m.Address)
			if listed == nil {
				stored.forgetHosts(func(h clusterfile.Host) bool { return h.Address == m.Address })
			} else if has := findHost(stored.spec, m.Address); has != nil {
				*has, *stored.member(m.Address) = *listed, *known
			} else {
				stored.spec.Hosts, stored.Members = append(stored.spec.Hosts, *listed), append(stored.Members, *known)
			}
		}
	})
}

// planStore brings new images to the control planes. Before the cluster's own changes, it takes a backup.
func (a *applier) planStore(ctx context.Context) error {
	if a.upgrading() {
		if err := a.checkUpgrade(ctx); err != nil {
			return err
		}
		if a.old.Upgrading == nil {
			path := a.home.backupBefore(a.plan.Cluster, a.record.Image)
			a.plan.say("", "back it up to "+path)
			a.plan.then(func(ctx context.Context) error { return a.backUpTo(ctx, a.old, a.planes, path, backup.Encryption{}) })
		}
		a.plan.say("", fmt.Sprintf("move from %s to %s, with Kubernetes %s", a.old.Image, a.record.Image, a.image.Kubernetes))
	}
	if a.record.ImageKey != a.old.ImageKey {
		a.plan.say("", "trust the image key from now on")
	}
	d, err := planDelivery(ctx, a.planes, clusterImages(a.fresh...))
	if err != nil {
		return err
	}
	filled, wanted, upgrading := d.fillStore(a.planes), a.record, a.upgrading()
	if len(a.fresh) > 0 {
		for m, names := range due(ctx, []*step{filled}) {
			a.plan.say(m.Address, names...)
		}
		a.plan.then(func(ctx context.Context) error { return a.must(ctx, filled) })
	}
	a.plan.then(func(ctx context.Context) error {
		return a.commit(ctx, func(stored *record) {
			if stored.ImageKey = wanted.ImageKey; upgrading {
				stored.Upgrading = &wanted.Image
			}
		})
	})
	return nil
}

// planEnd installs the image's applications that are new or changed, and stores the rest of the spec.
func (a *applier) planEnd(ctx context.Context) error {
	a.planes = filter(a.planes, func(m *machine) bool { return !slices.Contains(a.leaving, m) })
	if len(a.planes) == 0 {
		return errors.New("no control plane would stay. Nothing was changed.\nadd the new ones first, and remove the old ones with another apply")
	}
	if err := a.planApplications(ctx); err != nil {
		return err
	}
	for _, s := range a.pendingApplications() {
		a.plan.say("", "install the application "+s.Name)
	}
	wanted := a.record.spec
	a.plan.then(func(ctx context.Context) error {
		err := a.editRecord(ctx, func(stored *record) {
			stored.spec.Env, stored.spec.Configs, stored.spec.Application = wanted.Env, wanted.Configs, wanted.Application
			stored.spec.SSH, stored.spec.Image = wanted.SSH, cmp.Or(wanted.Image, stored.spec.Image)
			if a.local.Generation == 0 {
				stored.caughtUp(a.asWritten)
			}
		})
		if err == nil {
			err = a.must(ctx, a.launch("install the image's pod network", a.planes, true), a.launch("install applications", a.planes, false))
		}
		return errors.Join(err, a.save())
	})
	return nil
}
