package objects

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/render"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/image/launch"
	"github.com/yurtadm/yurtadm/pkg/internal/kube"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
)

// Applications installs an image's applications.
type Applications struct {
	session *session.Session
	desired *state.Desired
	plan    *launch.Plan
	// on is the control plane that runs their commands.
	on *session.Host
	// reinstall has those that have changed installed again.
	reinstall bool
	migration commandMigration
}

// Applications renders the image's applications now, so that a bad one stops the run before any host is
// changed. It also returns warnings.
func (b Builder) Applications(ctx context.Context, on *session.Host, reinstall bool) (a *Applications, warnings []string, err error) {
	record := b.Desired.Record
	a = &Applications{session: b.Session, desired: b.Desired, on: on, reinstall: reinstall}
	if a.plan, err = launch.New(ctx, b.Desired.Image, b.Desired.Blobs, on.Has.Facts.Arch, render.Overrides(record.Spec, on.Host.Host, on.Has.IP)); err != nil {
		return nil, nil, err
	}
	a.migration.desired = a.plan.Steps
	if a.migration.stored, err = a.storedSteps(ctx); err != nil {
		return nil, nil, err
	}
	if other := lists.Find(record.Spec.Hosts, func(h *clusterfile.Host) bool { return h.Address != on.Address && len(h.Env) > 0 }); other != nil {
		warnings = append(warnings, fmt.Sprintf("%s: a host's env has an effect only on %s, where the image's commands run", cmp.Or(other.Origin, other.Address), on.Address))
	}
	for _, step := range a.plan.Steps {
		if done := a.findLaunched(record, step); done != nil && done.Inputs != step.Inputs && !a.repeats(step) {
			warnings = append(warnings, fmt.Sprintf("%s was installed with other settings; only apply installs an application again, and a script or command never runs twice", step))
		}
	}
	return a, warnings, nil
}

// repeats reports whether an application that has changed is installed again. A script need not be
// safe to repeat.
func (a *Applications) repeats(step launch.Step) bool { return a.reinstall && step.Script == "" }

// findLaunched returns what a record says of a step, also before that record is migrated.
func (a *Applications) findLaunched(record *state.Record, step launch.Step) *state.Launched {
	migrated := state.Record{Launched: a.migration.migrate(record.Launched)}
	return migrated.FindLaunched(step.Name)
}

func (a *Applications) pending() []launch.Step {
	return lists.Filter(a.plan.Steps, func(step launch.Step) bool {
		done := a.findLaunched(a.session.Stored, step)
		return done == nil || done.Inputs != step.Inputs && a.repeats(step)
	})
}

// expected returns what the cluster must have, without the applications that are yet to be installed.
func (a *Applications) expected() ([]render.Expected, error) {
	return render.ExpectedWith(a.desired, render.InstalledSteps(a.session.Stored, a.plan))
}

func (a *Applications) isNetwork(name string) bool {
	return slices.ContainsFunc(a.plan.Steps, func(step launch.Step) bool { return step.Name == name && step.Network })
}

// Plan installs those that are new or changed, and repairs the drift of the rest. It keeps the order of
// the launch, as one may need another. PlanAddons has repaired the pod network.
func (a *Applications) Plan(ctx context.Context, p *steps.Plan, o ApplyOptions) error {
	expected, err := a.expected()
	if err != nil {
		return err
	}
	network := lists.Filter(a.plan.Steps, func(step launch.Step) bool { return step.Network })
	others := lists.Filter(a.plan.Steps, func(step launch.Step) bool { return !step.Network })
	for _, step := range slices.Concat(network, others) {
		same := func(other launch.Step) bool { return other.Name == step.Name }
		if slices.ContainsFunc(a.pending(), same) {
			name := stepid.InstallApplication.Named("install " + step.String())
			if step.Position > 0 {
				name = stepid.RunCommand.Named("run " + step.String())
			}
			install := a.install(name, same)
			p.Summary.Add("", install.Name)
			p.AddStage(install.Name, func(ctx context.Context) error { return steps.Do(ctx, a.session, install) })
			continue
		}
		own := lists.Filter(expected, func(e render.Expected) bool { return e.Application == step.Name && !step.Network })
		repairs, err := findDrift(ctx, a.session.API, p.Summary, own, o.ForceConflicts)
		if err != nil {
			return err
		}
		addRepairs(p, a.session, stepid.RepairApplication.Named("repair application "+step.Name), repairs)
	}
	return nil
}

// InstallNetwork installs the applications that are a pod network.
func (a *Applications) InstallNetwork() *steps.Step {
	return a.install(stepid.InstallPodNetwork.Named("install pod network"), func(step launch.Step) bool { return step.Network })
}

// InstallOthers installs the rest.
func (a *Applications) InstallOthers() *steps.Step {
	return a.install(stepid.InstallApplications.Named("install applications"), func(step launch.Step) bool { return !step.Network })
}

// install records each application as it succeeds.
func (a *Applications) install(name stepid.Name, which func(launch.Step) bool) *steps.Step {
	pending := func() []launch.Step { return lists.Filter(a.pending(), which) }
	return &steps.Step{
		Name: name, On: steps.WholeCluster(),
		Done: func(context.Context, *session.Host) (bool, error) { return len(pending()) == 0, nil },
		Do: func(ctx context.Context, _ *session.Host) error {
			for _, step := range pending() {
				if err := a.launch(ctx, step); err != nil {
					return fmt.Errorf("%s: %w", step, err)
				}
				err := a.session.EditRecord(ctx, func(stored *state.Record) {
					stored.Launched = lists.Filter(a.migration.migrate(stored.Launched), func(l state.Launched) bool { return l.Name != step.Name })
					stored.Launched = append(stored.Launched, state.Launched{Name: step.Name, Inputs: step.Inputs})
				})
				if err != nil {
					return err
				}
			}
			return nil
		},
	}
}

func (a *Applications) launch(ctx context.Context, step launch.Step) error {
	h := a.on
	if step.Script == "" {
		objects, err := kube.Decode(step.Manifest)
		if err != nil {
			return err
		}
		return a.session.API.ApplyAll(ctx, objects)
	}
	var workspace []host.File
	for _, file := range a.plan.Files {
		workspace = append(workspace, steps.HostFile(ctx, a.plan.Blobs, file))
	}
	err := host.Sync(ctx, h.Conn, workspace...)
	if err == nil {
		err = h.Conn.Run(ctx, host.Command{Args: []string{"bash", "-s"}, Stdin: strings.NewReader(step.Script)})
	}
	if err != nil {
		return fmt.Errorf("on %s: %w", h.Address, err)
	}
	return nil
}
