package pools

import (
	"cmp"
	"context"
	"errors"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/image/launch"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/poolapps"
)

// RolloutStatus is the state of one subset of a daemon, of an application in one pool, or of a PoolRollout.
type RolloutStatus struct {
	// Pool is the pool whose nodes are counted. It is empty for a subset that is not one pool's own.
	Pool   string `json:"pool"`
	Daemon string `json:"daemon"`
	// Application is set in place of Daemon. The subset is then named like its namespace, and counts one release.
	Application string `json:"application,omitempty"`
	Namespace   string `json:"namespace"`
	// Current is false until the controller has observed the latest spec.
	Current bool              `json:"current"`
	Subset  apps.SubsetStatus `json:"subset,omitzero"`
	// PoolRollout is set in place of Subset, in an entry that has neither a pool nor a daemon.
	PoolRollout *PoolRolloutStatus `json:"poolRollout,omitempty"`
}

// PoolRolloutStatus is the state of a PoolRollout.
type PoolRolloutStatus struct {
	Name string `json:"name"`
	apps.PoolRolloutStatus
	isMissing bool
}

// Status returns the status of each daemon in each selected pool, with the counts of the pool's own nodes. If no pool
// is selected, it returns the unfinished rollouts of the whole cluster, without the pools that wait for their wave. The
// unfinished PoolRollouts of these pools come last.
func (r *Rollouts) Status(ctx context.Context) ([]RolloutStatus, error) {
	for i := range r.daemons {
		if err := r.daemons[i].ReadPoolStatuses(ctx, r.session.API, r.pools...); err != nil {
			return nil, err
		}
	}
	all, err := r.subsetStatuses(ctx)
	if err != nil {
		return nil, err
	}
	releases, err := r.releaseStatuses(ctx)
	if err != nil {
		return nil, err
	}
	all = append(all, releases...)
	if len(r.pools) > 0 {
		order := map[string]int{}
		for i, pool := range r.pools {
			order[pool.Name] = i
		}
		slices.SortStableFunc(all, func(a, b RolloutStatus) int { return cmp.Compare(order[a.Pool], order[b.Pool]) })
	}
	poolRollouts, err := r.unfinishedPoolRollouts(ctx)
	return append(all, poolRollouts...), err
}

// releaseStatuses returns the applications' part of Status. An application covers a pool in which it has a status, or
// is about to get one.
func (r *Rollouts) releaseStatuses(ctx context.Context) (all []RolloutStatus, err error) {
	pools, err := r.poolsOfApplications(ctx)
	for _, application := range r.applications {
		for _, pool := range lists.Filter(pools, application.Covers) {
			status := RolloutStatus{Pool: pool.Name, Application: application.Name, Namespace: launch.PoolNamespace(application.Name, pool.Name), Current: application.IsObserved(pool)}
			if status.Subset = *cmp.Or(application.SubsetStatus(pool), &apps.SubsetStatus{Name: status.Namespace}); len(r.pools) > 0 ||
				!status.Current || (status.Subset.Phase != apps.PhaseDone && status.Subset.Phase != apps.PhaseWaitingForPoolWave) {
				all = append(all, status)
			}
		}
	}
	return all, err
}

// poolsOfApplications returns the selected pools, or all if none is selected and there are applications.
func (r *Rollouts) poolsOfApplications(ctx context.Context) ([]daemons.Pool, error) {
	if len(r.pools) > 0 || len(r.applications) == 0 {
		return r.pools, nil
	}
	return r.session.ListPools(ctx)
}

// unfinishedPoolRollouts includes a PoolRollout that does not exist, if a pool waits for it.
func (r *Rollouts) unfinishedPoolRollouts(ctx context.Context) (all []RolloutStatus, err error) {
	names := r.poolRolloutNames()
	found, err := daemons.ReadPoolRollouts(ctx, r.session.API, names)
	if err != nil {
		return nil, err
	}
	for _, poolRollout := range found {
		if names.Delete(poolRollout.Name); poolRollout.Status.Phase != apps.PhaseDone {
			all = append(all, RolloutStatus{Current: poolRollout.Status.ObservedGeneration >= poolRollout.Generation, PoolRollout: &PoolRolloutStatus{Name: poolRollout.Name, PoolRolloutStatus: poolRollout.Status}})
		}
	}
	for _, name := range sets.List(names.Intersection(daemons.AwaitedPoolRollouts(r.daemons).Union(poolapps.AwaitedPoolRollouts(r.applications)))) {
		cause, nextStep := daemons.DescribeMissingPoolRollout(name)
		all = append(all, RolloutStatus{Current: true, PoolRollout: &PoolRolloutStatus{name, apps.PoolRolloutStatus{Phase: apps.PhaseBlocked, Message: cause + "; " + nextStep}, true}})
	}
	return all, nil
}

// poolRolloutNames returns the PoolRollouts that the selected pools, or any if none is selected, are part of.
func (r *Rollouts) poolRolloutNames() sets.Set[string] {
	if len(r.pools) == 0 {
		return daemons.PoolRolloutNames(r.daemons).Union(poolapps.PoolRolloutNames(r.applications))
	}
	names := sets.New[string]()
	for _, c := range componentsOf(r.daemons, r.applications) {
		names.Insert(lists.Map(r.pools, c.PoolRolloutOf)...)
	}
	return names.Delete("")
}

func (r *Rollouts) subsetStatuses(ctx context.Context) ([]RolloutStatus, error) {
	all := []RolloutStatus{}
	if len(r.pools) == 0 {
		for _, d := range r.daemons {
			all = append(all, listUnfinished(d)...)
		}
		return all, nil
	}

	byDaemon := make([][]*apps.SubsetStatus, len(r.daemons))
	var denied error
	for i, d := range r.daemons {
		var err error
		if byDaemon[i], err = d.PoolStatuses(ctx, r.session.API, r.pools); apierrors.IsForbidden(err) {
			byDaemon[i], denied = lists.Map(r.pools, d.SubsetStatus), err
		} else if err != nil {
			return nil, err
		}
	}
	if denied != nil {
		r.session.Out.Warn("if the pool shares a subset, the counts are those of the whole subset: " + denied.Error())
	}
	for p, pool := range r.pools {
		for i, d := range r.daemons {
			status := RolloutStatus{Pool: pool.Name, Daemon: d.Name, Namespace: d.Namespace, Subset: apps.SubsetStatus{Name: d.SubsetName(pool)}}
			if progress := byDaemon[i][p]; progress != nil {
				status.Current, status.Subset = d.IsObserved(), *progress
			}
			all = append(all, status)
		}
	}
	return all, nil
}

// listUnfinished returns a daemon's subsets that are neither done nor waiting for a PoolRollout. Until the controller
// has observed the spec, any subset may be about to start a rollout, so there is at least one entry.
func listUnfinished(d daemons.Daemon) (unfinished []RolloutStatus) {
	daemon := RolloutStatus{Daemon: d.Name, Namespace: d.Namespace, Current: d.IsObserved()}
	for _, subset := range d.Status.Subsets {
		if subset.Phase == apps.PhaseDone || subset.Phase == apps.PhaseWaitingForPoolWave {
			continue
		}
		status := daemon
		status.Subset = subset
		if pool, listed := apps.ListedPoolOf(subset.Name); listed {
			status.Pool = pool
		} else if spec := d.Spec.Subset(subset.Name); spec != nil {
			status.Pool = spec.Pool
		}
		unfinished = append(unfinished, status)
	}
	if !daemon.Current && len(unfinished) == 0 {
		return []RolloutStatus{daemon}
	}
	return unfinished
}

// Wait prints the progress of the rollouts that Status returns, until all have finished or failed.
func (r *Rollouts) Wait(ctx context.Context) error {
	if err := r.awaitLatestSpecObserved(ctx); err != nil {
		return err
	}
	if len(r.pools) > 0 {
		const anyTarget = true // A later change of a pool's target is no error.
		return followPools(ctx, r.session,
			lists.Map(r.pools, func(pool daemons.Pool) followedPool { return followedPool{pool, r.daemons, r.applications} }), anyTarget)
	}
	poolRollouts, err := r.unfinishedPoolRollouts(ctx)
	if err != nil {
		return err
	}
	if len(poolRollouts) > 0 {
		if err := followEach(ctx, poolRollouts, func(status RolloutStatus) error {
			if status.PoolRollout.isMissing {
				return errors.New(status.PoolRollout.Message)
			}
			return daemons.FollowPoolRollout(ctx, r.session.API, status.PoolRollout.Name, r.session.Out)
		}); err != nil {
			return err
		}
		if err := r.awaitLatestSpecObserved(ctx); err != nil {
			return err
		}
	}
	return r.waitForUnfinished(ctx)
}

func (r *Rollouts) awaitLatestSpecObserved(ctx context.Context) error {
	for i := range r.daemons {
		if err := r.daemons[i].AwaitObserved(ctx, r.session.API, r.pools...); err != nil {
			return err
		}
	}
	pools, err := r.poolsOfApplications(ctx)
	if err != nil {
		return err
	}
	for i := range r.applications {
		if err := r.applications[i].AwaitObserved(ctx, r.session.API, pools); err != nil {
			return err
		}
	}
	return nil
}

func (r *Rollouts) waitForUnfinished(ctx context.Context) error {
	pools, err := r.session.ListPools(ctx)
	if err != nil {
		return err
	}
	var rollouts []daemons.Rollout
	for _, d := range r.daemons {
		for _, status := range listUnfinished(d) {
			if status.Pool == "" {
				rollouts = append(rollouts, d.SubsetRollout(status.Subset.Name))
				continue
			}
			rollouts = append(rollouts, d.LatestRolloutIn(*cmp.Or(findPool(pools, status.Pool), &daemons.Pool{Name: status.Pool})))
		}
	}
	releases, err := r.releaseStatuses(ctx)
	if err != nil {
		return err
	}
	if len(rollouts)+len(releases) == 0 {
		r.session.Out.Print("No rollout is in progress.")
		return nil
	}
	var statuses []apps.SubsetStatus
	err = followEach(ctx, slices.Collect(slices.Chunk(rollouts, maxFollowed)), func(some []daemons.Rollout) error {
		finished, err := daemons.Follow(ctx, r.session.API, some, r.session.Out)
		statuses = append(statuses, finished...)
		return err
	})
	err = errors.Join(err, followEach(ctx, releases, func(status RolloutStatus) error {
		application, _ := poolapps.FindByName(r.applications, status.Application)
		pool := cmp.Or(findPool(pools, status.Pool), &daemons.Pool{Name: status.Pool})
		const anyRevision = true
		offline, err := followApplications(ctx, r.session,
			followedPool{Pool: *pool, applications: []poolapps.Application{application}}, anyRevision)
		for _, text := range offline {
			r.session.Out.Warn("pool " + pool.Name + " has not updated " + text)
		}
		return err
	}))
	if err == nil {
		r.session.Out.Print("These rollouts have finished" + describeOutdatedOffline(statuses) + ".")
	}
	return err
}
