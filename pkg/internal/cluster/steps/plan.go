package steps

import (
	"context"
	"errors"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/failure"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/plan"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// Plan is a command's work: what it tells the user, and the stages that do it.
type Plan struct {
	Summary *plan.Summary
	stages  []stage
	// deferred are the failures that held no later stage up.
	deferred []error
}

type stage struct {
	name stepid.Name
	run  func(context.Context) error
}

// NewPlan returns a plan with nothing to do.
func NewPlan(cluster string) *Plan { return &Plan{Summary: plan.NewSummary(cluster)} }

// AddStage adds work, to be done after all that was added before. The name is for the log.
func (p *Plan) AddStage(name stepid.Name, run func(context.Context) error) {
	p.stages = append(p.stages, stage{name, run})
}

// AddSteps adds a stage for steps on the whole cluster, if any of them has something to do.
func (p *Plan) AddSteps(ctx context.Context, s *session.Session, list ...*Step) {
	if names := Due(ctx, list)[nil]; len(names) > 0 {
		p.Summary.Add("", names...)
		p.AddStage(names[0], func(ctx context.Context) error { return Do(ctx, s, list...) })
	}
}

// Defer keeps the failure of some hosts for the end of the plan, so that it costs the others nothing.
// It returns any other error.
func (p *Plan) Defer(err error) error {
	if _, some := errors.AsType[*failure.UnfinishedError](err); some {
		p.deferred = append(p.deferred, err)
		return nil
	}
	return err
}

// Failed reports whether a failure has been deferred.
func (p *Plan) Failed() bool { return len(p.deferred) > 0 }

// Run runs the stages in order, and stops at the first that fails.
func (p *Plan) Run(ctx context.Context, out *ui.Progress) error {
	for _, stage := range p.stages {
		err := context.Cause(ctx)
		if err == nil {
			end := out.Stage(stage.name)
			err = stage.run(ctx)
			end(err)
		}
		if err != nil {
			return errors.Join(append(p.deferred, err)...)
		}
	}
	return errors.Join(p.deferred...)
}
