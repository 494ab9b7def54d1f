package pools

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/render"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

// Applier plans what apply does to the daemons of all pools.
type Applier struct {
	Session *session.Session
	// Current is what the cluster was last brought to.
	Current, Desired *state.Desired
	Pace             daemons.Pace
	AllowDowngrade   bool

	// rolls says that some daemon is going to move.
	rolls bool
}

// PlanTemplates moves the daemons' own templates, while every pool is held where it is.
func (a *Applier) PlanTemplates(p *steps.Plan) error {
	before, beforeErr := render.ImageDaemons(a.Current.Image, a.Current.Record.Spec)
	now, nowErr := render.ImageDaemons(a.Desired.Image, a.Desired.Record.Spec)
	if err := errors.Join(beforeErr, nowErr); err != nil {
		return err
	}
	changed := lists.Filter(now, func(d daemons.Daemon) bool {
		old, err := daemons.Named(before, d.Key())
		return err != nil || !daemons.SameTemplate(old.Base, d.Base)
	})
	for _, d := range changed {
		p.Summary.Add("", fmt.Sprintf("move %s to %s, pool by pool", d.Name, apps.Version(d.Base)))
	}
	if len(changed) > 0 {
		p.AddStage("move the daemons' templates", func(ctx context.Context) error { return a.rebase(ctx, changed) })
	}
	a.rolls = len(changed) > 0
	return nil
}

// PlanPools comes after PlanTemplates, and lets the pools follow one by one.
func (a *Applier) PlanPools(ctx context.Context, p *steps.Plan) error {
	for _, pool := range a.Desired.Record.Spec.Pools {
		moves, err := a.poolMoves(ctx, pool.Name)
		if err != nil {
			return err
		}
		for _, m := range lists.Filter(moves, func(m *move) bool { return m.differs }) {
			p.Summary.Add("", fmt.Sprintf("move %s from %s to %s in pool %s", m.daemon.Name, m.from, m.to, pool.Name))
			a.rolls = true
		}
		if img := a.Desired.Pinned[pool.Name]; img != nil && !a.Desired.Record.Pins(pool.Name).Image.Same(a.Current.Record.Pins(pool.Name).Image) {
			if err := CheckImage(ctx, a.Session, pool.Name, img.Image, a.AllowDowngrade); err != nil {
				return err
			}
			p.Summary.Add("", fmt.Sprintf("pin pool %s to %s", pool.Name, state.RefOf(img.Image)))
		} else if img == nil && a.Current.Record.Pins(pool.Name).Image != nil {
			p.Summary.Add("", "let pool "+pool.Name+" follow the cluster's image")
		}
	}
	for _, pool := range a.Desired.Record.Spec.Pools {
		p.AddStage("move pool "+pool.Name, func(ctx context.Context) error { return a.rollPool(ctx, pool) })
	}
	return nil
}

// rebase gives daemons new templates, which only the control planes and the nodes in no pool follow at once.
func (a *Applier) rebase(ctx context.Context, changed []daemons.Daemon) error {
	pools, err := a.Session.ListPools(ctx)
	if err != nil {
		return err
	}
	now := time.Now().UTC().Format(metav1.RFC3339Micro)
	var rolling []daemons.Daemon
	for _, wanted := range changed {
		d := daemons.Daemon{UnitedDaemonSet: &apps.UnitedDaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: wanted.Namespace, Name: wanted.Name}}}
		err := d.Edit(ctx, a.Session.API, func(d daemons.Daemon) (err error) {
			if daemons.SameTemplate(d.Base, wanted.Base) {
				return nil
			}
			for _, pool := range pools {
				if d.Subset(pool).Patch == nil && a.Desired.Record.Pool(pool.Name) != nil && err == nil {
					d.Own(pool).Patch, err = apps.ReplacePatch(d.Base)
					metav1.SetMetaDataAnnotation(&d.ObjectMeta, movedAt(pool.Name), now)
				}
			}
			d.Spec.Template, d.Spec.Sequence = wanted.Base, wanted.Spec.Sequence
			return err
		})
		if err != nil {
			return fmt.Errorf("daemon %s: %w", wanted.Key(), err)
		}
		rolling = append(rolling, d)
	}
	_, err = daemons.Follow(ctx, a.Session.API, daemons.Pool{Name: apps.DefaultSubset}, rolling, a.Session.Out)
	return err
}

// poolMoves returns what takes a pool to its image or the cluster's. Daemons that were moved on their
// own stay. A pool that is not there yet has none.
func (a *Applier) poolMoves(ctx context.Context, pool string) ([]*move, error) {
	if err := a.Session.API.Get(ctx, client.ObjectKey{Name: pool}, &openyurt.NodePool{}); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	var img *image.Image
	if own := a.Desired.Pinned[pool]; own != nil {
		img = own.Image
	}
	moves, err := planMoves(ctx, a.Session, pool, UpgradeOptions{Unpin: img == nil, Pace: a.Pace}, img)
	return lists.Filter(moves, func(m *move) bool { return !slices.Contains(a.Desired.Record.Pins(pool).Daemons, m.name()) }), err
}

// rollPool also waits for what an earlier run left rolling, so that a pool which fails stops the next.
func (a *Applier) rollPool(ctx context.Context, pool clusterfile.Pool) error {
	pins, was := a.Desired.Record.Pins(pool.Name), a.Current.Record.Pool(pool.Name)
	// Only what the file changes is stored, so that a command which ran meanwhile is not undone.
	changed := was == nil || was.Image != pool.Image || !pins.Image.Same(a.Current.Record.Pins(pool.Name).Image)
	if changed {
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
	moves, err := a.poolMoves(ctx, pool.Name)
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
		Name: "pin pools to their images", On: steps.WholeCluster(),
		Done: func(ctx context.Context, _ *session.Host) (bool, error) {
			for _, pool := range slices.Sorted(maps.Keys(desired.Pinned)) {
				planned, err := planMoves(ctx, s, pool, UpgradeOptions{}, desired.Pinned[pool].Image)
				if err != nil {
					return false, err
				}
				movedSince := desired.Record.Pins(pool).Daemons
				moves = append(moves, lists.Filter(planned, func(m *move) bool { return m.differs && !slices.Contains(movedSince, m.name()) })...)
			}
			return len(moves) == 0, nil
		},
		Do: func(ctx context.Context, _ *session.Host) error { return startMoves(ctx, s, moves) },
	}
}
