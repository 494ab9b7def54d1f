package pools

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/history"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/poolapps"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// poolPlan is what a command does in one pool.
type poolPlan struct {
	pool  daemons.Pool
	nodes []corev1.Node
	// updates are written to the daemons. updatesWithRollout are those of them that have a rollout to wait for.
	updates, updatesWithRollout []*poolUpdate
}

func newPoolPlans(pools []daemons.Pool, updates, rolling []*poolUpdate, nodesIn map[string][]corev1.Node) []poolPlan {
	poolOf := func(u *poolUpdate) string { return u.pool.Name }
	updatesIn, rollingIn := lists.GroupBy(updates, poolOf), lists.GroupBy(rolling, poolOf)
	return lists.Map(pools, func(pool daemons.Pool) poolPlan {
		return poolPlan{pool, nodesIn[pool.Name], updatesIn[pool.Name], rollingIn[pool.Name]}
	})
}

func poolsOfPlans(plans []poolPlan) []daemons.Pool {
	return lists.Map(plans, func(p poolPlan) daemons.Pool { return p.pool })
}

func updatesOf(plans []poolPlan) []*poolUpdate {
	return slices.Concat(lists.Map(plans, func(p poolPlan) []*poolUpdate { return p.updates })...)
}

func updatesToRollOut(plans []poolPlan) []*poolUpdate {
	return slices.Concat(lists.Map(plans, func(p poolPlan) []*poolUpdate { return p.updatesWithRollout })...)
}

func (p poolPlan) isRolling() bool { return len(p.updatesWithRollout) > 0 }

// poolUpdater starts the updates of pools, and waits for their rollouts. By default it does so for one pool after the other.
type poolUpdater struct {
	session *session.Session
	// waves, if set, leaves the order to a PoolRollout with these settings.
	waves *apps.PoolRolloutSpec
	// nameSuffix ends the name of that PoolRollout.
	nameSuffix string
	// atOnce starts every pool immediately. noWait requires that or waves.
	atOnce, noWait bool
	// supportsLists is whether the cluster's controller supports lists of pools. It matters only for a new daemon.
	supportsLists bool
	// recordVersions writes a pool's new versions to the cluster record, before its rollout starts.
	recordVersions func(*state.Record, poolPlan)
	// afterStart, if set, is called whenever updates have been written.
	afterStart func()

	startTime time.Time
}

func (r *poolUpdater) run(ctx context.Context, plans []poolPlan) error {
	r.startTime = time.Now()
	if r.noWait && slices.ContainsFunc(plans, poolPlan.isRolling) {
		history.NoteNotAwaited(ctx)
	}
	if r.waves != nil {
		var err error
		if plans, err = r.finishEarlierPoolRollouts(ctx, plans); err != nil {
			return err
		}
	}
	switch {
	case r.waves != nil && slices.ContainsFunc(plans, poolPlan.isRolling):
		return r.runInWaves(ctx, plans)
	case r.atOnce:
		return r.runAtOnce(ctx, plans)
	}
	return r.runInTurn(ctx, plans)
}

// finishEarlierPoolRollouts waits for the PoolRollouts that updates stay in, unless noWait is set, and returns the
// plans without those updates.
func (r *poolUpdater) finishEarlierPoolRollouts(ctx context.Context, plans []poolPlan) ([]poolPlan, error) {
	names := sets.New(lists.Map(updatesToRollOut(plans), func(u *poolUpdate) string { return u.poolRollout })...).Delete("")
	for _, name := range sets.List(names) {
		if r.noWait {
			r.session.Out.Print("The PoolRollout " + name + " continues. To watch it: yurtadm rollout status --wait")
		} else if err := daemons.FollowPoolRollout(ctx, r.session.API, name, r.session.Out); err != nil {
			return nil, err
		}
	}
	isNew := func(u *poolUpdate) bool { return u.poolRollout == "" }
	return lists.Map(plans, func(p poolPlan) poolPlan {
		p.updates, p.updatesWithRollout = lists.Filter(p.updates, isNew), lists.Filter(p.updatesWithRollout, isNew)
		return p
	}), nil
}

// runInTurn stops at the first pool that fails. The pools in which no pod changes come last, and all at once.
func (r *poolUpdater) runInTurn(ctx context.Context, plans []poolPlan) error {
	changesPods := func(p poolPlan) bool { return p.isRolling() && len(p.nodes) > 0 }
	busy, idle := lists.Filter(plans, changesPods), lists.Filter(plans, func(p poolPlan) bool { return !changesPods(p) })
	for i, p := range busy {
		end := r.session.Out.StartStage(stepid.RollOutPool.Named("roll out daemons in pool " + p.pool.Name))
		err := r.runAtOnce(ctx, busy[i:i+1])
		if end(err); err != nil {
			if rest := slices.Concat(busy[i+1:], lists.Filter(idle, poolPlan.isRolling)); len(rest) > 0 {
				err = fmt.Errorf("%w\nnot started: %s", err, ui.JoinTruncated(poolNames(poolsOfPlans(rest))))
			}
			return err
		}
	}
	if len(idle) == 0 {
		return nil
	}
	if err := r.start(ctx, idle); err != nil {
		return err
	}
	return r.follow(ctx, lists.Filter(idle, poolPlan.isRolling))
}

func (r *poolUpdater) runAtOnce(ctx context.Context, plans []poolPlan) error {
	if err := r.start(ctx, plans); err != nil {
		return err
	}
	rolling := lists.Filter(plans, poolPlan.isRolling)
	switch {
	case !r.noWait:
		return r.follow(ctx, rolling)
	case len(rolling) == 1:
		r.session.Out.Print(fmt.Sprintf("Rollout started in pool %s. To watch it: yurtadm rollout status --pool %[1]s --wait", rolling[0].pool.Name))
	case len(rolling) > 1:
		r.session.Out.Print(fmt.Sprintf("Rollout started in %s. To watch it: yurtadm rollout status --wait", describePools(poolsOfPlans(rolling))))
	}
	return nil
}

func (r *poolUpdater) runInWaves(ctx context.Context, plans []poolPlan) error {
	poolRollout := newPoolRollout(daemons.NewPoolRolloutName(r.startTime)+r.nameSuffix, *r.waves)
	poolRollout.Spec.Pools = poolNames(poolsOfPlans(lists.Filter(plans, poolPlan.isRolling)))
	for _, ofDaemon := range partitionByDaemon(updatesToRollOut(plans)) {
		d := ofDaemon[0].daemon
		poolRollout.Spec.Daemons = append(poolRollout.Spec.Daemons, apps.DaemonReference{Namespace: d.Namespace, Name: d.Name})
	}
	for _, u := range updatesToRollOut(plans) {
		if u.poolRollout = poolRollout.Name; u.isApplication() && !slices.Contains(poolRollout.Spec.Applications, u.name()) {
			poolRollout.Spec.Applications = append(poolRollout.Spec.Applications, u.name())
		}
	}
	if err := startPoolRollout(ctx, r.session, poolRollout, func() error { return r.start(ctx, plans) }); err != nil {
		return err
	}
	if r.noWait {
		r.session.Out.Print(fmt.Sprintf("The PoolRollout %s has started, for %s. To watch it: yurtadm rollout status --wait", poolRollout.Name, ui.Count(len(poolRollout.Spec.Pools), "pool")))
		return nil
	}
	return daemons.FollowPoolRollout(ctx, r.session.API, poolRollout.Name, r.session.Out)
}

// start records and writes the pools' updates, and retries the target versions that have failed before.
func (r *poolUpdater) start(ctx context.Context, plans []poolPlan) error {
	s, updates := r.session, updatesOf(plans)
	leavesPoolRollout := slices.ContainsFunc(updates, func(u *poolUpdate) bool {
		current := u.currentPoolRollout()
		return current != "" && current != u.poolRollout
	})
	// A retry must wait for the controller, which needs a while to observe thousands of pools.
	mayRetry := lists.Filter(updatesToRollOut(plans), func(u *poolUpdate) bool {
		status := u.status()
		return len(plans) == 1 || (status != nil && len(status.FailedRevisions) > 0)
	})
	// The record must not get versions that do not fit in a daemon.
	for _, ofDaemon := range partitionByDaemon(updates) {
		if err := editDaemon(ofDaemon[0].daemon.Copy(), ofDaemon, r.startTime, r.supportsLists); err != nil {
			return fmt.Errorf("daemon %s: %w", ofDaemon[0].key(), err)
		}
	}
	if err := s.EditRecord(ctx, func(record *state.Record) {
		for _, p := range plans {
			r.recordVersions(record, p)
		}
	}); err != nil {
		return err
	}
	if err := startUpdates(ctx, s, updates, r.startTime, r.supportsLists); err != nil {
		return err
	}
	if r.afterStart != nil {
		r.afterStart()
	}
	for _, ofDaemon := range partitionByDaemon(mayRetry) {
		d := ofDaemon[0].daemon // The updates keep the daemon as it was written, to notice a later change.
		if _, err := d.RetryFailed(ctx, s.API, poolsUserMayApproveOrRetry(s, d, poolsOf(ofDaemon))); err != nil {
			return err
		}
	}
	if leavesPoolRollout {
		return prunePoolRollouts(ctx, s.API)
	}
	return nil
}

func (r *poolUpdater) follow(ctx context.Context, plans []poolPlan) error {
	const anyTarget = false // A later change of a pool's target is an error.
	return followPools(ctx, r.session, lists.Map(plans, func(p poolPlan) followedPool {
		return followedPool{
			p.pool,
			lists.Map(lists.Filter(p.updatesWithRollout, (*poolUpdate).isDaemon), func(u *poolUpdate) daemons.Daemon { return u.daemon }),
			lists.Map(lists.Filter(p.updatesWithRollout, (*poolUpdate).isApplication), func(u *poolUpdate) poolapps.Application { return u.application }),
		}
	}), anyTarget)
}
