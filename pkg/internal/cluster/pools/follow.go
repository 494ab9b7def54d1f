package pools

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/poolapps"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// maxFollowed limits how many rollouts are polled at the same time, and how many pools between two reads of all statuses.
const maxFollowed = 24

// followedPool is a pool, and the daemons and applications whose rollouts to wait for.
type followedPool struct {
	daemons.Pool
	daemons      []daemons.Daemon
	applications []poolapps.Application
}

// followPools waits for the rollouts of one pool after the other. It continues after a failure, and returns all errors.
// Following a pool takes several requests, so the pools that are already done are found together, and skipped. Unless
// anyTarget is set, a later change of a pool's target is an error.
func followPools(ctx context.Context, s *session.Session, pools []followedPool, anyTarget bool) error {
	var errs []error
	for len(pools) > 0 && ctx.Err() == nil {
		if len(pools) > maxFollowed {
			var err error
			if pools, err = skipDonePools(ctx, s, pools); err != nil {
				return errors.Join(append(errs, err)...)
			}
		}
		next := pools[:min(len(pools), maxFollowed)]
		errs = append(errs, followEach(ctx, next, func(p followedPool) error { return followPool(ctx, s, p, anyTarget) }))
		pools = pools[len(next):]
	}
	if len(pools) > 0 {
		errs = append(errs, ctx.Err())
	}
	return errors.Join(errs...)
}

// skipDonePools prints the pools whose rollouts are all done, and returns the others.
func skipDonePools(ctx context.Context, s *session.Session, pools []followedPool) (remaining []followedPool, err error) {
	observed, observedApplications := map[string]daemons.Daemon{}, map[string]poolapps.Application{}
	var done []daemons.Pool
	for _, p := range pools {
		isDone := true
		for _, d := range p.daemons {
			if _, read := observed[d.Key()]; !read {
				if err := d.AwaitObserved(ctx, s.API); err != nil {
					return nil, err
				}
				observed[d.Key()] = d
			}
			status := observed[d.Key()].SubsetStatus(p.Pool)
			isDone = isDone && status != nil && status.Phase == apps.PhaseDone
		}
		for _, application := range p.applications {
			if _, read := observedApplications[application.Name]; !read {
				if err := application.Refresh(ctx, s.API); err != nil {
					return nil, err
				}
				observedApplications[application.Name] = application
			}
			isDone = isDone && observedApplications[application.Name].IsDone(p.Pool)
		}
		if isDone {
			done = append(done, p.Pool)
		} else {
			remaining = append(remaining, p)
		}
	}
	if len(done) > 0 {
		s.Out.Print("Up to date: " + describePools(done) + ".")
	}
	return remaining, nil
}

// followEach calls follow for one item after the other. It continues after a failure, and returns all errors.
func followEach[T any](ctx context.Context, items []T, follow func(T) error) error {
	var errs []error
	for _, item := range items {
		if err := follow(item); err != nil {
			if errs = append(errs, err); ctx.Err() != nil {
				break
			}
		}
	}
	return errors.Join(errs...)
}

// followPool prints the progress of a pool's daemons, and then of its applications, until they finish.
func followPool(ctx context.Context, s *session.Session, p followedPool, anyTarget bool) error {
	rolloutIn := daemons.Daemon.RolloutIn
	if anyTarget {
		rolloutIn = daemons.Daemon.LatestRolloutIn
	}
	statuses, err := daemons.Follow(ctx, s.API, lists.Map(p.daemons, func(d daemons.Daemon) daemons.Rollout { return rolloutIn(d, p.Pool) }), s.Out)
	if err != nil {
		return err
	}
	offline, err := followApplications(ctx, s, p, anyTarget)
	if err != nil {
		return err
	}
	line := "Pool " + p.Name + " is up to date" + describeOutdatedOffline(statuses)
	if len(offline) > 0 {
		line += ", except for " + strings.Join(offline, ", and ")
	}
	s.Out.Print(line + ".")
	return nil
}

// describeOutdatedOffline returns the end of a sentence about finished rollouts, or "" if no offline node is outdated.
func describeOutdatedOffline(statuses []apps.SubsetStatus) string {
	count, names := listOutdatedOffline(statuses)
	if count == 0 {
		return ""
	}
	return fmt.Sprintf(", except for %s that will be updated after reconnecting: %s", ui.Count(count, "offline node"), names)
}

// listOutdatedOffline counts and names the offline nodes that the rollouts have not updated yet.
func listOutdatedOffline(statuses []apps.SubsetStatus) (count int, list string) {
	var names []string
	for _, status := range statuses {
		if status.OfflineBehind > 0 {
			names, count = append(names, status.OfflineNodes...), max(count, int(status.OfflineBehind))
		}
	}
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	count, names = max(count, len(names)), names[:min(len(names), apps.MaxListedNodes)]
	if list = strings.Join(names, ", "); count > len(names) {
		list += fmt.Sprintf(" and %d more", count-len(names))
	}
	return count, list
}

// ListOutdated describes the unfinished rollouts, and the offline nodes whose daemons are not up to date. These
// are the exceptions to a message that the cluster is up to date.
func ListOutdated(ctx context.Context, s *session.Session) (exceptions []string, err error) {
	all, err := daemons.ListWithStatus(ctx, s.API)
	var rolling []string
	var statuses []apps.SubsetStatus
	for _, d := range all {
		statuses = append(statuses, d.Status.Subsets...)
		if !d.IsObserved() || slices.ContainsFunc(d.Status.Subsets, func(s apps.SubsetStatus) bool {
			return s.Updated+s.OfflineBehind < s.Desired || s.PoolRollout.RolledBack
		}) {
			rolling = append(rolling, d.Name)
		}
	}
	applications, applicationsErr := poolapps.List(ctx, s.API)
	for _, application := range applications {
		for _, release := range application.Releases {
			if release.Phase != apps.PhaseDone {
				rolling = append(rolling, application.Name)
				break
			}
		}
	}
	if len(rolling) > 0 {
		exceptions = append(exceptions, fmt.Sprintf("%s (%s)", ui.Count(len(rolling), "unfinished rollout"), ui.JoinTruncated(rolling)))
	}
	if count, names := listOutdatedOffline(statuses); count > 0 {
		exceptions = append(exceptions, fmt.Sprintf("%s (%s)", ui.Count(count, "offline node"), names))
	}
	return exceptions, cmp.Or(err, applicationsErr)
}
