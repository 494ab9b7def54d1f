package status

import (
	"fmt"

	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

// checkRollouts names a stalled subset once for each pool that follows it, or once if none does.
func (o *observed) checkRollouts() (found []Finding) {
	for _, d := range o.daemons {
		for _, subset := range d.Status.Subsets {
			if !subset.Phase.Stalled() {
				continue
			}
			pools := lists.Filter(o.pools, func(pool daemons.Pool) bool { return d.Subset(pool).Name == subset.Name })
			if len(pools) == 0 {
				pools = []daemons.Pool{{}}
			}
			for _, pool := range pools {
				found = append(found, Finding{
					Code: RolloutStalled, Severity: Problem, Pool: pool.Name, Object: "UnitedDaemonSet " + d.Key(), Since: timestamp(subset.StartedAt.Time),
					Cause:    withDetail(fmt.Sprintf("the rollout of %s %s is %s", d.Name, subset.TargetVersion, subset.Phase), subset.Message),
					NextStep: seeRollout(pool.Name),
				})
			}
		}
	}
	return found
}

func seeRollout(pool string) string {
	if pool == "" {
		return "see kubectl describe uniteddaemonsets -A"
	}
	return "see yurtadm rollout status --pool " + pool
}
