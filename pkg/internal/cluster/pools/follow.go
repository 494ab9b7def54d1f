package pools

import (
	"context"
	"fmt"
	"slices"
	"strings"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// waitForRollout waits for the updates of one pool. It retries a target version that failed before.
func waitForRollout(ctx context.Context, s *session.Session, updates []*daemonUpdate, noWait bool) error {
	pool := updates[0].pool
	// Record the targets first, because a retry reads each daemon again.
	rollouts := lists.Map(updates, func(u *daemonUpdate) daemons.Rollout { return u.daemon.PoolRollout(pool) })
	for _, u := range updates {
		if _, err := u.daemon.RetryIfFailed(ctx, s.API, pool); err != nil {
			return err
		}
	}
	if noWait {
		s.Out.Print(fmt.Sprintf("Rollout started in pool %s. To watch it: yurtadm rollout status --pool %[1]s --wait", pool.Name))
		return nil
	}
	return followRollouts(ctx, s, pool, rollouts)
}

// followRollouts prints the rollouts' progress until they finish.
func followRollouts(ctx context.Context, s *session.Session, pool daemons.Pool, rollouts []daemons.Rollout) error {
	statuses, err := daemons.Follow(ctx, s.API, rollouts, s.Out)
	if err != nil {
		return err
	}
	s.Out.Print("Pool " + pool.Name + " is up to date" + describeOutdatedOffline(statuses) + ".")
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
	if list = strings.Join(names, ", "); count > len(names) {
		list += fmt.Sprintf(" and %d more", count-len(names))
	}
	return max(count, len(names)), list
}

// ListOutdated describes the unfinished rollouts, and the offline nodes whose daemons are not up to date. These
// are the exceptions to a message that the cluster is up to date.
func ListOutdated(ctx context.Context, s *session.Session) (exceptions []string, err error) {
	all, err := daemons.List(ctx, s.API)
	var rolling []string
	var statuses []apps.SubsetStatus
	for _, d := range all {
		statuses = append(statuses, d.Status.Subsets...)
		if !d.IsObserved() || slices.ContainsFunc(d.Status.Subsets, func(s apps.SubsetStatus) bool { return s.Updated+s.OfflineBehind < s.Desired }) {
			rolling = append(rolling, d.Name)
		}
	}
	if len(rolling) > 0 {
		exceptions = append(exceptions, fmt.Sprintf("%s (%s)", ui.Count(len(rolling), "unfinished rollout"), ui.JoinTruncated(rolling)))
	}
	if count, names := listOutdatedOffline(statuses); count > 0 {
		exceptions = append(exceptions, fmt.Sprintf("%s (%s)", ui.Count(count, "offline node"), names))
	}
	return exceptions, err
}
