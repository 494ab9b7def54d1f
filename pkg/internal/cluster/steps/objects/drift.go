package objects

import (
	"context"
	"fmt"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/failure"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/plan"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/render"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/kube"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

const forceFlag = "--force-conflicts"

// noHost is the address under which a plan's summary lists a change to the whole cluster.
const noHost = ""

// findDrift reports the objects' drift in a summary, and returns the objects to apply to repair it.
func findDrift(ctx context.Context, api *kube.Client, summary *plan.Summary, expected []render.ExpectedObject, force bool) (kube.Objects, error) {
	drifts, err := api.DetectDrift(ctx, render.ObjectsOf(expected), func(i int) bool { return expected[i].DriftPolicy == render.MustMatch })
	if err != nil {
		return nil, fmt.Errorf("check for drift: %w", err)
	}
	return reportDrift(summary, expected, drifts, force), nil
}

// reportDrift adds drift to the summary. It returns repairs for missing objects, and for edited ones only if
// force is set.
func reportDrift(summary *plan.Summary, expected []render.ExpectedObject, drifts []kube.Drift, force bool) (repairs kube.Objects) {
	for i, drift := range drifts {
		name := render.DisplayName(expected[i].Object) + " of " + expected[i].DefinedBy
		switch {
		case drift.Missing:
			summary.Add(noHost, stepid.CreateMissingObject.Named("drift: create missing "+name))
			repairs = append(repairs, drift.Repair)
		case len(drift.EditedFields) > 0:
			change := plan.Change{ID: stepid.RevertEdit, Action: fmt.Sprintf("drift: revert edit of %s, at %s", name, ui.JoinTruncated(drift.EditedFields))}
			if force {
				repairs = append(repairs, drift.Repair)
			} else {
				change.Needs = forceFlag // The plan lists the change, but this run skips it.
			}
			summary.Changes = append(summary.Changes, change)
		case drift.CheckErr != nil:
			summary.Notes = append(summary.Notes, fmt.Sprintf("%s could not be checked for edits: %s", name, failure.FirstLine(drift.CheckErr)))
		}
	}
	return repairs
}

// addRepairs adds a stage that applies the repairs, if there are any.
func addRepairs(p *steps.Plan, s *session.Session, name stepid.Name, repairs kube.Objects) {
	if len(repairs) == 0 {
		return
	}
	step := steps.Always(name, steps.WholeCluster(), func(ctx context.Context, _ *session.Host) error { return s.API.ApplyAll(ctx, repairs) })
	p.AddStage(name, func(ctx context.Context) error { return steps.Do(ctx, s, step) })
}

// PlanKubeadmObjects reports missing kubeadm ConfigMaps and roles, and adds a stage that calls upload to
// create them all.
func (b Builder) PlanKubeadmObjects(ctx context.Context, p *steps.Plan, upload func(context.Context) error) error {
	const force = false
	missing, err := findDrift(ctx, b.Session.API, p.Summary, render.KubeadmObjects(), force)
	if len(missing) > 0 {
		step := steps.Always(stepid.RestoreKubeadmObjects.Named("restore kubeadm ConfigMaps and RBAC"), steps.WholeCluster(), func(ctx context.Context, _ *session.Host) error { return upload(ctx) })
		p.AddStage(step.Name, func(ctx context.Context) error { return steps.Do(ctx, b.Session, step) })
	}
	return err
}
