package status

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/poolapps"
)

// checkRollouts reports a subset whose rollout has stalled once for each pool that uses it, or once if none does.
func (o *observed) checkRollouts() (findings []Finding) {
	for _, d := range o.daemons {
		poolsUsing := lists.GroupBy(o.pools, d.SubsetName)
		for _, subset := range d.Status.Subsets {
			if !subset.Phase.Stalled() {
				continue
			}
			pools := poolsUsing[subset.Name]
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

// checkApplications reports each pool in which an application has stalled.
func (o *observed) checkApplications() (findings []Finding) {
	for _, application := range o.applications {
		for _, pool := range slices.Sorted(maps.Keys(application.Releases)) {
			if release := application.Releases[pool]; release.Phase.Stalled() {
				findings = append(findings, Finding{
					Code: RolloutStalled, Severity: Problem, Pool: pool, Object: "PoolApplication " + application.Name, Since: timestamp(release.StartedAt.Time),
					Cause:    withDetail(fmt.Sprintf("the application %s %s is %s", application.Name, release.TargetVersion, release.Phase), release.Message),
					NextStep: application.NextStep(daemons.Pool{Name: pool}),
				})
			}
		}
	}
	return findings
}

// checkPoolRollouts reports the PoolRollouts that have stalled, and those that pools wait for but that do not exist.
func (o *observed) checkPoolRollouts() (findings []Finding) {
	if !o.poolRolloutsRead {
		return nil
	}
	missing := daemons.AwaitedPoolRollouts(o.daemons).Union(poolapps.AwaitedPoolRollouts(o.applications))
	for _, poolRollout := range o.poolRollouts {
		missing.Delete(poolRollout.Name)
		if status := poolRollout.Status; status.Phase.Stalled() || status.FailedAt != nil {
			findings = append(findings, Finding{
				Code: RolloutStalled, Severity: Problem, Object: "PoolRollout " + poolRollout.Name, Since: timestamp(cmp.Or(status.FailedAt, &metav1.Time{}).Time),
				Cause: withDetail(fmt.Sprintf("the PoolRollout %s is %s", poolRollout.Name, status.Phase), status.Message), NextStep: "run yurtadm rollout status",
			})
		}
	}
	for _, name := range sets.List(missing) {
		cause, nextStep := daemons.DescribeMissingPoolRollout(name)
		findings = append(findings, Finding{Code: RolloutStalled, Severity: Problem, Object: "PoolRollout " + name, Cause: "pools are waiting, but " + cause, NextStep: nextStep})
	}
	return findings
}

func rolloutNextStep(pool string) string {
	if pool == "" {
		return "run kubectl describe uniteddaemonsets -A"
	}
	return "run yurtadm rollout status --pool " + pool
}
