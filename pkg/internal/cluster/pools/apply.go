package pools

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/plan"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/render"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps/objects"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons/settings"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
)

// Applier plans what apply does to the daemons of all pools.
type Applier struct {
	Session *session.Session
	// Current is what the cluster was last brought to.
	Current, Desired *state.Desired
	Pace             daemons.Pace
	AllowDowngrade   bool

	// rolls says that some daemon is going to move.
	rolls    bool
	rebases  []rebase
	settings *objects.DaemonSettings
}

// PlanTemplates moves the daemons' own templates, while every pool is held where it is. Its stages
// must come before the image and the settings are stored, and do not wait for a rollout: one that
// fails is given up by applying the earlier image, which an unfinished upgrade would refuse.
func (a *Applier) PlanTemplates(ctx context.Context, p *steps.Plan) (err error) {
	if a.settings, err = objects.ReadDaemonSettings(ctx, a.Session.API, a.Current, a.Desired); err != nil {
		return err
	}
	if err := a.planSettings(ctx, p); err != nil {
		return err
	}
	before, beforeErr := render.ImageDaemons(a.Current.Image, a.Current.Record.Spec)
	now, nowErr := render.ImageDaemons(a.Desired.Image, a.Desired.Record.Spec)
	if err := errors.Join(beforeErr, nowErr); err != nil {
		return err
	}
	inv := newInventory(a.Session)
	for _, wanted := range now {
		r := rebase{wanted: wanted}
		old, err := daemons.Named(before, wanted.Key())
		r.whole = err != nil || !daemons.SameTemplate(settings.Unversioned(old.Base), settings.Unversioned(wanted.Base))
		changes, moves := []string(nil), r.whole || !daemons.SameTemplate(old.Base, wanted.Base)
		if live, err := daemons.Named(a.settings.Daemons, wanted.Key()); err == nil && live.Spec.Template != nil {
			changes = inv.settingsChanges(ctx, live.Namespace, live.Base, r.template(live), a.settings.Known)
			moves = moves || !daemons.SameTemplate(live.Base, r.template(live))
		}
		if moves {
			p.Summary.Add("", stepid.UpdateDaemon.Named(fmt.Sprintf("update %s to %s, pool by pool%s", wanted.Name, apps.Version(wanted.Base), withChanges(changes))))
			a.rebases = append(a.rebases, r)
		}
	}
	if a.rolls = len(a.rebases) > 0; a.rolls {
		p.AddStage(stepid.UpdateDaemonTemplates.Named("update daemon templates"), a.rebase)
	}
	return nil
}

// rebase is a new base for a daemon.
type rebase struct {
	wanted daemons.Daemon
	// whole says that more than the settings differ. Otherwise a user's edits of the base are kept.
	whole bool
}

func (r rebase) template(live daemons.Daemon) *corev1.PodTemplateSpec {
	template := r.wanted.Base
	if !r.whole && live.Base != nil {
		template = settings.Like(live.Base, template)
	}
	return live.KeepAdopted(template, live.Base)
}

// planDefaultSubsets waits for the control planes and the nodes in no pool, which follow a base at
// once. So a version that fails there reaches no pool, in this run or the next.
func (a *Applier) planDefaultSubsets(p *steps.Plan) {
	followed := lists.Map(a.rebases, func(r rebase) daemons.Daemon { return daemons.Ref(r.wanted.Namespace, r.wanted.Name) })
	for _, d := range a.settings.Daemons {
		status := d.Status.Subset(apps.DefaultSubset)
		unfinished := a.Current.Record.Applying != nil && status != nil && (!d.Observed() || status.TargetRevision != status.StableRevision && !status.Phase.Complete())
		if _, err := daemons.Named(followed, d.Key()); err != nil && unfinished {
			p.Summary.Add("", stepid.FinishRollout.Named(fmt.Sprintf("finish rollout of %s %s outside the pools", d.Name, status.TargetVersion)))
			followed = append(followed, d)
		}
	}
	if len(followed) == 0 {
		return
	}
	p.AddStage(stepid.RollOutDefaultSubset.Named("roll out daemons outside the pools"), func(ctx context.Context) error {
		var rollouts []daemons.Rollout
		for _, d := range followed {
			if err := d.RetryFailedSubsets(ctx, a.Session.API, apps.DefaultSubset); err != nil {
				return err
			}
			rollouts = append(rollouts, d.InSubset(apps.DefaultSubset))
		}
		_, err := daemons.Follow(ctx, a.Session.API, rollouts, a.Session.Out)
		return err
	})
}

// readInventory has the desired spec's settings, whether or not they are stored yet.
func (a *Applier) readInventory(ctx context.Context) (inventory, error) {
	inv, err := readInventory(ctx, a.Session)
	inv.spec, inv.applied = a.Desired.Record.Spec, func() (settings.Set, error) { return a.settings.Applied, nil }
	return inv, err
}

// PlanPools comes after PlanTemplates, and lets the pools follow one by one.
func (a *Applier) PlanPools(ctx context.Context, p *steps.Plan) error {
	inv, err := a.readInventory(ctx)
	if err != nil && !errors.Is(err, daemons.ErrNoController) { // An earlier stage brings that back.
		return err
	}
	a.planDefaultSubsets(p)
	for _, pool := range a.Desired.Record.Spec.Pools {
		pins := a.Desired.Record.Pins(pool.Name)
		if err := a.planPin(ctx, p.Summary, pins); err != nil {
			return err
		}
		for _, key := range pins.Daemons {
			if _, err := daemons.Named(inv.running, key); err != nil {
				p.Summary.Notes = append(p.Summary.Notes, fmt.Sprintf("the version of its own that %s had in pool %s was deleted with it. yurtadm upgrade --daemon sets it again.", key, pool.Name))
			}
		}
		// The moves of a pool that is yet to be created are known only then.
		if _, err := session.PoolNamed(inv.pools, pool.Name); err != nil {
			a.rolls = a.rolls || pins.Image != nil
		} else if err := a.planMoves(ctx, p.Summary, inv, pool.Name); err != nil {
			return err
		}
		p.AddStage(stepid.RollOutPool.Named("roll out daemons in pool "+pool.Name), func(ctx context.Context) error { return a.rollPool(ctx, pool) })
	}
	p.AddStage(stepid.PruneDaemonSettings.Named("prune unused daemon settings"), a.finishSettings)
	return nil
}

func (a *Applier) planPin(ctx context.Context, summary *plan.Summary, pins state.Pins) error {
	switch {
	case pins.Image.Same(a.Current.Record.Pins(pins.Name).Image):
	case pins.Image == nil:
		summary.Add("", stepid.UnpinPool.Named("unpin pool "+pins.Name+", so that it follows the cluster's image"))
	default:
		summary.Add("", stepid.PinPool.Named(fmt.Sprintf("pin pool %s to %s", pins.Name, pins.Image)))
		return CheckImage(ctx, a.Session, pins.Name, a.Desired.Pinned[pins.Name].Image, a.AllowDowngrade)
	}
	return nil
}

func (a *Applier) planMoves(ctx context.Context, summary *plan.Summary, inv inventory, pool string) error {
	moves, err := poolMoves(ctx, inv, a.Desired, pool, a.Pace)
	for _, m := range moves {
		switch {
		case m.differs:
			summary.Add("", stepid.UpdateDaemonInPool.Named(fmt.Sprintf("update %s from %s to %s in pool %s%s", m.daemon.Name, m.from, m.to, pool, withChanges(m.changes))))
		case a.Current.Record.Applying != nil && m.incomplete() && m.daemon.HasOwn(m.pool):
			summary.Add("", stepid.FinishRolloutInPool.Named(fmt.Sprintf("finish rollout of %s %s in pool %s", m.daemon.Name, m.to, pool)))
		default:
			continue
		}
		a.rolls = true
	}
	summary.Notes = append(summary.Notes, losses(moves)...)
	return err
}

// rebase gives daemons new templates, which only the control planes and the nodes in no pool follow at once.
func (a *Applier) rebase(ctx context.Context) error {
	pools, err := a.Session.ListPools(ctx)
	if err != nil {
		return err
	}
	pools = lists.Filter(pools, func(pool daemons.Pool) bool { return a.Desired.Record.Pool(pool.Name) != nil })
	now := time.Now()
	for _, r := range a.rebases {
		d := daemons.Ref(r.wanted.Namespace, r.wanted.Name)
		if err := d.Refresh(ctx, a.Session.API); err != nil {
			return fmt.Errorf("daemon %s: %w", d.Key(), err)
		}
		err := withSettings(ctx, a.Session, a.settings.Known, settings.Named(d.Namespace, r.template(d)), func() error {
			return d.Edit(ctx, a.Session.API, func(d daemons.Daemon) error { return a.setBase(d, r, pools, now) })
		})
		if err != nil {
			return fmt.Errorf("daemon %s: %w", d.Key(), err)
		}
	}
	return nil
}

func (a *Applier) setBase(d daemons.Daemon, r rebase, pools []daemons.Pool, now time.Time) error {
	template := r.template(d)
	if daemons.SameTemplate(d.Base, template) {
		return nil
	}
	for _, pool := range pools {
		ownVersion := d.Subset(pool).Patch != nil && slices.Contains(a.Desired.Record.Pins(pool.Name).Daemons, d.Key())
		if ownVersion || d.Pinned(pool) || d.HasUserPatch(pool) {
			continue
		}
		if err := d.Hold(pool); err != nil {
			return err
		}
		d.SetLastMove(pool, daemons.Move{At: now})
	}
	d.SetBase(template)
	d.Spec.Sequence = r.wanted.Spec.Sequence
	return nil
}

// poolMoves returns what takes a pool to its image or the cluster's. Daemons that were moved on their own stay.
func poolMoves(ctx context.Context, inv inventory, desired *state.Desired, pool string, pace daemons.Pace) ([]*move, error) {
	var img *image.Image
	if own := desired.Pinned[pool]; own != nil {
		img = own.Image
	}
	moves, err := inv.planMoves(ctx, pool, UpgradeOptions{Unpin: img == nil, Pace: pace}, img)
	return lists.Filter(moves, func(m *move) bool { return !slices.Contains(desired.Record.Pins(pool).Daemons, m.name()) }), err
}

// rollPool also waits for what an earlier run left rolling, so that a pool which fails stops the next.
func (a *Applier) rollPool(ctx context.Context, pool clusterfile.Pool) error {
	pins, was := a.Desired.Record.Pins(pool.Name), a.Current.Record.Pool(pool.Name)
	// Only what the file changes is stored, so that a command which ran meanwhile is not undone.
	if was == nil || was.Image != pool.Image || !pins.Image.Same(a.Current.Record.Pins(pool.Name).Image) {
		err := a.Session.EditRecord(ctx, func(stored *state.Record) {
			if listed := stored.Pool(pool.Name); listed != nil {
				listed.Image = pool.Image
				stored.SetPins(pins)
			}
		})
		if err != nil {
			return err
		}
	}
	if !a.rolls {
		return nil
	}
	inv, err := a.readInventory(ctx)
	if _, deleted := session.PoolNamed(inv.pools, pool.Name); err != nil || deleted != nil {
		return err
	}
	moves, err := poolMoves(ctx, inv, a.Desired, pool.Name, a.Pace)
	if err != nil {
		return err
	}
	if moves = lists.Filter(moves, func(m *move) bool { return m.differs || m.incomplete() }); len(moves) == 0 {
		return nil
	}
	if err := startMoves(ctx, a.Session, moves); err != nil {
		return err
	}
	return waitForRollout(ctx, a.Session, moves, false)
}

// PinPools gives pools that have an image of their own its daemons, before their nodes register.
func PinPools(s *session.Session, desired *state.Desired) *steps.Step {
	var moves []*move
	return &steps.Step{
		Name: stepid.PinPools.Named("pin pools to their images"), On: steps.WholeCluster(),
		Done: func(ctx context.Context, _ *session.Host) (bool, error) {
			if moves = nil; len(desired.Pinned) == 0 {
				return true, nil
			}
			inv, err := readInventory(ctx, s)
			if err != nil {
				return false, err
			}
			inv.spec, inv.applied = desired.Record.Spec, func() (settings.Set, error) { return render.ImageSettings(desired.Image, desired.Record.Spec) }
			for _, pool := range slices.Sorted(maps.Keys(desired.Pinned)) {
				planned, err := poolMoves(ctx, inv, desired, pool, daemons.Pace{})
				if err != nil {
					return false, err
				}
				moves = append(moves, lists.Filter(planned, func(m *move) bool { return m.differs })...)
			}
			return len(moves) == 0, nil
		},
		Do: func(ctx context.Context, _ *session.Host) error { return startMoves(ctx, s, moves) },
	}
}
