package status

import (
	"context"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/kube"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// listPoolRuns finds none in a cluster from an earlier yurtadm.
func (o *observed) listPoolRuns(ctx context.Context, s *session.Session) error {
	var list apps.PoolRunList
	err := s.API.List(ctx, &list)
	if o.poolRuns = list.Items; kube.IsNotFoundOrNoMatch(err) {
		return nil
	}
	return err
}

// checkPoolRuns reports a failed run as a problem until it is retried or stopped, and a blocked one as a warning.
func (o *observed) checkPoolRuns() (findings []Finding) {
	for _, run := range o.poolRuns {
		if !run.Status.Phase.Stalled() {
			continue
		}
		finding := Finding{
			Code: PoolRunStalled, Severity: Problem, Object: "PoolRun " + run.Name,
			Cause:    withDetail("the PoolRun "+run.Name+" is "+string(run.Status.Phase), ui.Escape(run.Status.Message)),
			NextStep: "run yurtadm pool runs show " + run.Name + ", and then pool runs retry or stop",
		}
		if run.Status.Phase == apps.PhaseBlocked {
			finding.Severity, finding.NextStep = Warning, "fix the cause, or run yurtadm pool runs stop "+run.Name
		}
		if len(run.Spec.Pools) == 1 {
			finding.Pool = run.Spec.Pools[0]
		}
		findings = append(findings, finding)
	}
	return findings
}
