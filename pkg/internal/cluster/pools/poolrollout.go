package pools

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/kube"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/poolapps"
)

var errNoPoolRollouts = errors.New("the cluster's daemon controller is too old for --pool-waves\n" +
	"upgrade the cluster to an image from this yurtadm version first")

func newPoolRollout(name string, spec apps.PoolRolloutSpec) *apps.PoolRollout {
	return &apps.PoolRollout{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: spec}
}

// retryName returns the name of the PoolRollout that is a number of retries after, or before, the named one. The names
// follow from each other, so that an interrupted retry can be repeated.
func retryName(name string, offset int) string {
	const infix = "-retry-"
	base, suffix, _ := strings.Cut(name, infix)
	retry, _ := strconv.Atoi(suffix) // The first attempt has none.
	if retry += offset; retry <= 0 {
		return base
	}
	return base + infix + strconv.Itoa(retry)
}

// startPoolRollout calls addPools, which makes subsets name a PoolRollout, and then creates it. In that order, no pool
// starts before all its daemons have their new template. A dry run comes first, so that a missing permission or an
// invalid setting does not leave the pools waiting.
func startPoolRollout(ctx context.Context, s *session.Session, poolRollout *apps.PoolRollout, addPools func() error) error {
	if err := s.API.Create(ctx, poolRollout.DeepCopy(), client.DryRunAll); err != nil {
		return fmt.Errorf("create a PoolRollout: %w", err)
	}
	err := addPools()
	if err == nil {
		err = s.API.Create(ctx, poolRollout)
	}
	if err != nil {
		return fmt.Errorf("%w\nthe rollout has not started; run the same command again", err)
	}
	return nil
}

// restartFailedPoolRollouts replaces each failed PoolRollout of the selected pools, and reports whether there was one.
func (r *Rollouts) restartFailedPoolRollouts(ctx context.Context) (restarted bool, err error) {
	names := r.poolRolloutNames()
	for _, name := range names.UnsortedList() {
		names.Insert(retryName(name, -1))
	}
	found, err := daemons.ReadPoolRollouts(ctx, r.session.API, names)
	if err != nil {
		return false, err
	}
	for _, failed := range lists.Filter(found, func(p apps.PoolRollout) bool { return p.Status.FailedAt != nil }) {
		next := newPoolRollout(retryName(failed.Name, 1), failed.Spec)
		if slices.ContainsFunc(found, func(p apps.PoolRollout) bool { return p.Name == next.Name }) {
			continue
		}
		if err := checkUserMayRestartPoolRollout(ctx, r.session, &failed); err != nil {
			return false, err
		}
		if err := startPoolRollout(ctx, r.session, next, func() error { return r.movePools(ctx, &failed, next.Name) }); err != nil {
			return false, err
		}
		restarted = true
		r.session.Out.Print(fmt.Sprintf("The PoolRollout %s starts again from its first wave, as %s.", failed.Name, next.Name))
	}
	if !restarted {
		return false, nil
	}
	return true, prunePoolRollouts(ctx, r.session.API)
}

// movePools makes the subsets of a PoolRollout name another one, and retries their failed revisions.
func (r *Rollouts) movePools(ctx context.Context, from *apps.PoolRollout, to string) error {
	for _, ref := range from.Spec.Daemons {
		d := daemons.NewReference(ref.Namespace, ref.Name)
		var pools []daemons.Pool
		err := d.Edit(ctx, r.session.API, func(d daemons.Daemon) error {
			pools = d.ReplacePoolRollout(from.Name, to)
			return nil
		})
		if err == nil && len(pools) > 0 {
			_, err = d.RetryFailed(ctx, r.session.API, pools)
		}
		if client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("daemon %s: %w", d.Key(), err)
		}
	}
	for _, name := range from.Spec.Applications {
		application := poolapps.New(name)
		if err := application.Edit(ctx, r.session.API, func(application poolapps.Application) {
			for i := range application.Spec.Groups {
				if group := &application.Spec.Groups[i]; group.PoolRollout == from.Name {
					group.PoolRollout, group.RetriedAt = to, new(metav1.NowMicro())
				}
			}
		}); err != nil {
			return err
		}
	}
	return nil
}

// prunePoolRollouts deletes the PoolRollouts that no daemon or application names any more. A user who may not do so
// leaves them for the next one.
func prunePoolRollouts(ctx context.Context, api client.Client) error {
	// A PoolRollout is created after the subsets that name it, so it must be read before them.
	var existing apps.PoolRolloutList
	if err := api.List(ctx, &existing); apierrors.IsForbidden(err) || kube.IsNotFoundOrNoMatch(err) {
		return nil
	} else if err != nil || len(existing.Items) == 0 {
		return err
	}
	all, err := daemons.List(ctx, api)
	if err != nil {
		return err
	}
	var applications []poolapps.Application
	if slices.ContainsFunc(existing.Items, func(p apps.PoolRollout) bool { return len(p.Spec.Applications) > 0 }) {
		if applications, err = poolapps.List(ctx, api); apierrors.IsForbidden(err) {
			return nil
		} else if err != nil {
			return err
		}
	}
	named := daemons.PoolRolloutNames(all).Union(poolapps.PoolRolloutNames(applications))
	for i := range existing.Items {
		if unused := &existing.Items[i]; !named.Has(unused.Name) {
			if err := client.IgnoreNotFound(api.Delete(ctx, unused)); err != nil && !apierrors.IsForbidden(err) {
				return fmt.Errorf("delete the PoolRollout %s: %w", unused.Name, err)
			}
		}
	}
	return nil
}

// checkPoolRolloutsExist fails if the selected pools wait for a PoolRollout that does not exist.
func (r *Rollouts) checkPoolRolloutsExist(ctx context.Context) error {
	if r.poolRolloutNames().Len() == 0 {
		return nil
	}
	if err := r.awaitLatestSpecObserved(ctx); err != nil {
		return err
	}
	unfinished, err := r.unfinishedPoolRollouts(ctx)
	if missing := lists.Find(unfinished, func(status *RolloutStatus) bool { return status.PoolRollout.isMissing }); missing != nil {
		return errors.New(missing.PoolRollout.Message)
	}
	return err
}
