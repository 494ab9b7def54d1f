package status

import (
	"fmt"

	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

// checkRollouts reports a subset whose rollout has stalled once for each pool that uses it, or once if none does.
func (o *observed) checkRollouts() (findings []Finding) {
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
				findings = append(findings, Finding{
					Code: RolloutStalled, Severity: Problem, Pool: pool.Name, Object: "UnitedDaemonSet " + d.Key(), Since: timestamp(subset.StartedAt.Time),
					Cause:    withDetail(fmt.Sprintf("the rollout of %s %s is %s", d.Name, subset.TargetVersion, subset.Phase), subset.Message),
					NextStep: rolloutNextStep(pool.Name),
				})
			}
		}
	}
	return findings
}

func rolloutNextStep(pool string) string {
	if pool == "" {
		return "run kubectl describe uniteddaemonsets -A"
	}
	return "run yurtadm rollout status --pool " + pool
}
