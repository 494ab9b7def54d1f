package pools

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/plan"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// planPolicy plans the change of the rollout policy. Its stage must come before any new template, so that this run's
// rollouts already follow the policy.
func (a *Applier) planPolicy(ctx context.Context, p *steps.Plan) (err error) {
	if a.policy, err = newPolicyChange(a.Current.Record.Spec, a.Desired); err != nil {
		return err
	}
	a.policy.keepsPaceOfRunningRollouts = !a.ForceConflicts
	if err := a.summarizePolicyDrift(ctx, p.Summary); err != nil {
		return err
	}
	p.AddStage(stepid.SetRolloutPolicy.Named("set rollout policy"), func(ctx context.Context) error {
		if err := a.policy.write(ctx, a.Session, Scope{}); err != nil {
			return err
		}
		return a.Session.EditRecord(ctx, func(stored *state.Record) { stored.CopyRolloutPolicy(a.Desired.Record.Spec) })
	})
	return nil
}

// reapplyPolicy covers the applications that earlier stages have created, and the rollouts that have finished since.
func (a *Applier) reapplyPolicy(ctx context.Context) error {
	c := a.policy
	c.from, c.keepsPaceOfRunningRollouts = c.to, true
	return c.write(ctx, a.Session, Scope{})
}

// summarizePolicyDrift leaves out what the Clusterfile changes, which the plan lists as settings.
func (a *Applier) summarizePolicyDrift(ctx context.Context, summary *plan.Summary) error {
	if a.policy.isEmpty() {
		return nil
	}
	snapshot, err := readPoolsAndDaemons(ctx, a.Session, Scope{})
	if errors.Is(err, daemons.ErrNoController) { // An earlier stage reinstalls it.
		return nil
	} else if err != nil {
		return err
	}
	var drift []policyDrift
	for _, d := range lists.Filter(snapshot.clusterDaemons, a.policy.appliesToDaemon) {
		edited := d.Copy()
		edited.AssumePoolListSupport(a.policy.supportsLists)
		found, err := a.policy.editDaemon(edited, d, snapshot.pools)
		if err != nil {
			return fmt.Errorf("pools[].rollout does not fit in daemon %s. Nothing was changed.\n%w", d.Key(), err)
		}
		drift = append(drift, found...)
	}
	for _, application := range snapshot.applications {
		drift = append(drift, a.policy.editApplication(application.Copy(), snapshot.pools)...)
	}
	// With flags, the difference in a rollout that is in progress is what the user asks for.
	drift = lists.Filter(drift, func(d policyDrift) bool { return !d.isKeptForRunningRollout || a.Pace.IsZero() })
	summary.Changes = append(summary.Changes, describePolicyDrift(drift)...)
	return nil
}

// describePolicyDrift returns one change for all the pools and components that differ in the same way.
func describePolicyDrift(drift []policyDrift) (changes []plan.Change) {
	type sameDrift struct {
		field, from, to  string
		isKept, isShared bool
	}
	for _, same := range lists.Partition(drift, func(d policyDrift) sameDrift {
		return sameDrift{d.field, d.from, d.to, d.isKeptForRunningRollout, d.pool.Name == ""}
	}) {
		d, where := same[0], ""
		if d.pool.Name != "" {
			byPool := lists.Partition(same, func(d policyDrift) string { return d.pool.Name })
			where = " in " + describePools(lists.Map(byPool, func(ofPool []policyDrift) daemons.Pool { return ofPool[0].pool }))
		}
		components := slices.Compact(lists.Map(same, func(d policyDrift) string { return d.component }))
		change := plan.Change{ID: stepid.SetRolloutPolicy, Action: fmt.Sprintf("drift: change rollout.%s of %s%s from %s to %s", d.field, ui.JoinTruncated(components), where, d.from, d.to)}
		if d.isKeptForRunningRollout {
			change.Needs = "--force-conflicts"
		}
		changes = append(changes, change)
	}
	return changes
}

// ignoringRolloutWindow runs the rollout of the daemons' default subsets without the policy's window. The pools' rollouts
// start only after it, and the command would otherwise have to run until the window opens.
func (a *Applier) ignoringRolloutWindow(ctx context.Context, all []daemons.Daemon, rollOut func() error) error {
	if a.policy.to.cluster.Window == nil {
		return rollOut()
	}
	editAll := func(edit func(daemons.Daemon)) error {
		return errors.Join(lists.Map(all, func(d daemons.Daemon) error {
			return d.Edit(ctx, a.Session.API, func(d daemons.Daemon) error {
				edit(d)
				return nil
			})
		})...)
	}
	err := editAll(daemons.Daemon.OpenDefaultWindow)
	if err == nil {
		err = rollOut()
	}
	if ctx.Err() != nil { // The next apply closes the window.
		return err
	}
	return errors.Join(err, editAll(daemons.Daemon.CloseDefaultWindow))
}

// SetPolicy returns the step of init that writes the rollout policy to the daemons and applications.
func SetPolicy(s *session.Session, desired *state.Desired) *steps.Step {
	var c policyChange
	return &steps.Step{
		Name: stepid.SetRolloutPolicy.Named("set rollout policy"), Targets: steps.WholeCluster(),
		Done: func(ctx context.Context, _ *session.Host) (_ bool, err error) {
			if c, err = newPolicyChange(desired.Record.Spec, desired); err != nil || c.isEmpty() {
				return err == nil, err
			}
			summary := plan.NewSummary("")
			err = (&Applier{Session: s, policy: c}).summarizePolicyDrift(ctx, summary)
			all, listErr := daemons.List(ctx, s.API)
			isNew := func(d daemons.Daemon) bool { return c.appliesToDaemon(d) && !d.FollowsRolloutPolicy() }
			return summary.IsNoOp() && !slices.ContainsFunc(all, isNew), errors.Join(err, listErr)
		},
		Do: func(ctx context.Context, _ *session.Host) error { return c.write(ctx, s, Scope{}) },
	}
}
