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

// waitForRollout follows the moves of one pool. Asking for a version that failed before tries it again.
func waitForRollout(ctx context.Context, s *session.Session, moves []*move, noWait bool) error {
	pool := moves[0].pool
	// The targets are taken first, as a retry reads each daemon again.
	rollouts := lists.Map(moves, func(m *move) daemons.Rollout { return m.daemon.InPool(pool) })
	for _, m := range moves {
		if _, err := m.daemon.RetryIfFailed(ctx, s.API, pool); err != nil {
			return err
		}
	}
	if noWait {
		s.Out.Say(fmt.Sprintf("Pool %s is on its way. Follow it: yurtadm rollout status --pool %[1]s --wait", pool.Name))
		return nil
	}
	return follow(ctx, s, pool, rollouts)
}

func follow(ctx context.Context, s *session.Session, pool daemons.Pool, rollouts []daemons.Rollout) error {
	ended, err := daemons.Follow(ctx, s.API, rollouts, s.Out)
	if err != nil {
		return err
	}
	line := "Pool " + pool.Name + " is up to date"
	if count, names := offlineBehind(ended); count > 0 {
		line += fmt.Sprintf(", except for %s that will move on return: %s", ui.Count(count, "offline node"), names)
	}
	s.Out.Say(line + ".")
	return nil
}

// offlineBehind counts and names the offline nodes that some rollouts have yet to reach.
func offlineBehind(statuses []apps.SubsetStatus) (count int, list string) {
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

// Behind names what keeps the cluster's daemons from being up to date on every node.
func Behind(ctx context.Context, s *session.Session) (exceptions []string, err error) {
	all, err := daemons.List(ctx, s.API)
	var rolling []string
	var statuses []apps.SubsetStatus
	for _, d := range all {
		statuses = append(statuses, d.Status.Subsets...)
		if !d.Observed() || slices.ContainsFunc(d.Status.Subsets, func(s apps.SubsetStatus) bool { return s.Updated+s.OfflineBehind < s.Desired }) {
			rolling = append(rolling, d.Name)
		}
	}
	if len(rolling) > 0 {
		exceptions = append(exceptions, fmt.Sprintf("%s (%s)", ui.Count(len(rolling), "unfinished rollout"), ui.Some(rolling)))
	}
	if count, names := offlineBehind(statuses); count > 0 {
		exceptions = append(exceptions, fmt.Sprintf("%s (%s)", ui.Count(count, "offline node"), names))
	}
	return exceptions, err
}
