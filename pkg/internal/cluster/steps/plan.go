package steps

import (
	"context"
	"errors"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/failure"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/history"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/plan"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// Plan is a command's work: the summary that is shown to the user, and the stages to run.
type Plan struct {
	Summary *plan.Summary
	stages  []stage
	// deferredFailures are the failures that did not stop later stages.
	deferredFailures []error
}

type stage struct {
	name stepid.Name
	run  func(context.Context) error
}

// NewPlan returns an empty plan.
func NewPlan(cluster string) *Plan { return &Plan{Summary: plan.NewSummary(cluster)} }

// AddStage appends a stage. The name is for the log.
func (p *Plan) AddStage(name stepid.Name, run func(context.Context) error) {
	p.stages = append(p.stages, stage{name, run})
}

// AddSteps appends a stage for cluster-wide steps, if any of them is pending. Such steps have a nil host.
func (p *Plan) AddSteps(ctx context.Context, s *session.Session, list ...*Step) {
	if names := FindPending(ctx, list)[nil]; len(names) > 0 {
		p.Summary.Add("", names...)
		p.AddStage(names[0], func(ctx context.Context) error { return Do(ctx, s, list...) })
	}
}

// DeferFailure saves a failure of individual hosts until the end of the plan, so that the other hosts continue. It
// returns any other error.
func (p *Plan) DeferFailure(err error) error {
	if _, partial := errors.AsType[*failure.UnfinishedError](err); partial {
		p.deferredFailures = append(p.deferredFailures, err)
		return nil
	}
	return err
}

// HasFailures reports whether a failure has been deferred.
func (p *Plan) HasFailures() bool { return len(p.deferredFailures) > 0 }

// Run runs the stages in order, and stops at the first that fails.
func (p *Plan) Run(ctx context.Context, out *ui.Progress) error {
	if p.Summary.IsNoOp() {
		ctx = history.WithoutRecording(ctx) // Its stages only update yurtadm's own records.
	}
	history.Begin(ctx)
	for _, stage := range p.stages {
		err := context.Cause(ctx)
		if err == nil {
			end := out.StartStage(stage.name)
			err = stage.run(ctx)
			end(err)
		}
		if err != nil {
			return errors.Join(append(p.deferredFailures, err)...)
		}
	}
	return errors.Join(p.deferredFailures...)
}
