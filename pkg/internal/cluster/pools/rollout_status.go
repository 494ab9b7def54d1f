package pools

import (
	"context"
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

// RolloutStatus is the state of one subset of a daemon.
type RolloutStatus struct {
	// Pool is the pool whose nodes are counted. It is empty for a subset that is not one pool's own.
	Pool      string `json:"pool"`
	Daemon    string `json:"daemon"`
	Namespace string `json:"namespace"`
	// Current is false until the controller has observed the latest spec.
	Current bool              `json:"current"`
	Subset  apps.SubsetStatus `json:"subset"`
}

// Status returns the status of each daemon in each selected pool, with the counts of the pool's own nodes. If no pool
// is selected, it returns the unfinished rollouts of the whole cluster.
func (r *Rollouts) Status(ctx context.Context) ([]RolloutStatus, error) {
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
			status := RolloutStatus{Pool: pool.Name, Daemon: d.Name, Namespace: d.Namespace, Subset: apps.SubsetStatus{Name: d.Subset(pool).Name}}
			if progress := byDaemon[i][p]; progress != nil {
				status.Current, status.Subset = d.IsObserved(), *progress
			}
			all = append(all, status)
		}
	}
	return all, nil
}

// listUnfinished returns a daemon's subsets that are not done. Until the controller has observed the spec, any subset
// may be about to start a rollout, so there is at least one entry.
func listUnfinished(d daemons.Daemon) (unfinished []RolloutStatus) {
	daemon := RolloutStatus{Daemon: d.Name, Namespace: d.Namespace, Current: d.IsObserved()}
	for _, subset := range d.Status.Subsets {
		if subset.Phase == apps.PhaseDone {
			continue
		}
		status := daemon
		status.Subset = subset
		if spec := d.Spec.Subset(subset.Name); spec != nil {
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
	for i := range r.daemons {
		if err := r.daemons[i].AwaitObserved(ctx, r.session.API); err != nil {
			return err
		}
	}
	if len(r.pools) == 0 {
		return r.waitForUnfinished(ctx)
	}
	return r.waitForPools(ctx)
}

// waitForPools continues after a pool has failed, and returns all errors.
func (r *Rollouts) waitForPools(ctx context.Context) error {
	var errs []error
	for _, pool := range r.pools {
		err := followRollouts(ctx, r.session, pool, lists.Map(r.daemons, func(d daemons.Daemon) daemons.Rollout { return d.LatestPoolRollout(pool) }))
		errs = append(errs, err)
		if err != nil && ctx.Err() != nil {
			break
		}
	}
	return errors.Join(errs...)
}

func (r *Rollouts) waitForUnfinished(ctx context.Context) error {
	pools, err := r.session.ListPools(ctx)
	if err != nil {
		return err
	}
	var rollouts []daemons.Rollout
	for _, d := range r.daemons {
		for _, status := range listUnfinished(d) {
			rollout := d.SubsetRollout(status.Subset.Name)
			if pool := lists.Find(pools, func(pool *daemons.Pool) bool { return pool.Name == status.Pool }); pool != nil {
				rollout = d.LatestPoolRollout(*pool)
			}
			rollouts = append(rollouts, rollout)
		}
	}
	if len(rollouts) == 0 {
		r.session.Out.Print("No rollout is in progress.")
		return nil
	}
	statuses, err := daemons.Follow(ctx, r.session.API, rollouts, r.session.Out)
	if err == nil {
		r.session.Out.Print("These rollouts have finished" + describeOutdatedOffline(statuses) + ".")
	}
	return err
}
