package objects

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/plan"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/render"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/helm"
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
	// commandHost is the control plane that runs their commands.
	commandHost *session.Host
	// reinstall allows changed applications to be installed again.
	reinstall     bool
	nameMigration commandNameMigration
}

// LoadApplications renders the image's applications now, so that an invalid one stops the run before any host is
// changed. It also returns warnings.
func (b Builder) LoadApplications(ctx context.Context, commandHost *session.Host, reinstall bool) (a *Applications, warnings []string, err error) {
	record := b.Desired.Record
	a = &Applications{session: b.Session, desired: b.Desired, commandHost: commandHost, reinstall: reinstall}
	overrides := render.ApplicationOverrides(record.Spec, commandHost.Host.Host, commandHost.Observed.IP)
	stored := b.Session.StoredRecord
	// Only new or changed settings are rejected for merging into a file that the image lacks.
	overrides.RejectMergeIntoMissingFile = stored == nil || !equality.Semantic.DeepEqual(stored.Spec.Configs, record.Spec.Configs) ||
		!equality.Semantic.DeepEqual(stored.Spec.Application, record.Spec.Application)
	if a.plan, err = launch.New(ctx, b.Desired.Image, b.Desired.Blobs, commandHost.Observed.Facts.Arch, overrides); err != nil {
		return nil, nil, err
	}
	a.nameMigration.desiredSteps = a.plan.Steps
	if a.nameMigration.storedSteps, err = a.storedSteps(ctx); err != nil {
		return nil, nil, err
	}
	if other := lists.Find(record.Spec.Hosts, func(h *clusterfile.Host) bool { return h.Address != commandHost.Address && len(h.Env) > 0 }); other != nil {
		warnings = append(warnings, fmt.Sprintf("%s: a host's env has an effect only on %s, where the image's commands run", cmp.Or(other.DefinedAt, other.Address), commandHost.Address))
	}
	for _, step := range a.plan.Steps {
		switch done := a.findLaunched(record, step); {
		case done != nil && done.InputsDigest == step.InputsDigest: // It is installed, and has not changed.
		case done != nil && !a.canReinstall(step):
			warnings = append(warnings, fmt.Sprintf("%s was installed with different settings; only apply reinstalls an application, and a script or command never runs twice", step))
		case len(step.MissingImages) > 0:
			warnings = append(warnings, fmt.Sprintf("%s uses container images that are not in the cluster image: %s. Unless nodes can pull them, add them with CONTAINER or yurtadm image add",
				step, strings.Join(sets.List(sets.New(step.MissingImages...)), ", ")))
		}
	}
	return a, warnings, nil
}

// canReinstall reports whether a changed application is installed again. Scripts are not, because they may not be
// idempotent.
func (a *Applications) canReinstall(step launch.Step) bool { return a.reinstall && step.Script == "" }

// findLaunched returns the cluster record's entry for an application or command that has already run, even if
// the entry still has its old, position-based name.
func (a *Applications) findLaunched(record *state.Record, step launch.Step) *state.Launched {
	migrated := state.Record{Launched: a.nameMigration.migrate(record.Launched)}
	return migrated.FindLaunched(step.Name)
}

func (a *Applications) pending() []launch.Step {
	return lists.Filter(a.plan.Steps, func(step launch.Step) bool {
		done := a.findLaunched(a.session.StoredRecord, step)
		return done == nil || done.InputsDigest != step.InputsDigest && a.canReinstall(step)
	})
}

// expectedObjects returns the objects that must exist, excluding applications that are not installed yet. It also
// returns the Helm releases of the others, by name.
func (a *Applications) expectedObjects() ([]render.ExpectedObject, map[string]helm.Release, error) {
	record := a.session.StoredRecord
	installed, releases, err := a.session.ReadHelmReleases(record, render.InstalledSteps(record, a.plan))
	if err != nil {
		return nil, nil, err
	}
	expected, err := render.ExpectedObjects(a.desired, installed)
	return expected, releases, err
}

func (a *Applications) isPodNetwork(name string) bool {
	return slices.ContainsFunc(a.plan.Steps, func(step launch.Step) bool { return step.Name == name && step.IsPodNetwork })
}

// Plan installs new and changed applications, and repairs drift in the others. It keeps their launch order,
// because one may depend on another. PlanAddons has already repaired the pod network.
func (a *Applications) Plan(ctx context.Context, p *steps.Plan, o ApplyOptions) error {
	expected, releases, err := a.expectedObjects()
	if err != nil {
		return err
	}
	network := lists.Filter(a.plan.Steps, func(step launch.Step) bool { return step.IsPodNetwork })
	others := lists.Filter(a.plan.Steps, func(step launch.Step) bool { return !step.IsPodNetwork })
	for _, step := range slices.Concat(network, others) {
		if err := errors.Join(a.checkReleaseNamespace(step), a.checkReleaseIsOurs(step)); err != nil {
			return err
		}
		if slices.ContainsFunc(a.pending(), func(other launch.Step) bool { return other.Name == step.Name }) {
			a.planInstall(p, step)
			continue
		}
		if release, exists := releases[step.Name]; exists && a.planReleaseRepair(p, step, release, o.ForceConflicts) {
			continue
		}
		appObjects := lists.Filter(expected, func(e render.ExpectedObject) bool { return e.Application == step.Name && !step.IsPodNetwork })
		repairs, err := findDrift(ctx, a.session.API, p.Summary, appObjects, o.ForceConflicts)
		if err != nil {
			return err
		}
		addRepairs(p, a.session, stepid.RepairApplication.Named("repair application "+step.Name), repairs)
		if a.lacksHelmRelease(step) {
			a.planHelmAdoption(p, step)
		}
	}
	return nil
}

func (a *Applications) planInstall(p *steps.Plan, step launch.Step) {
	name := stepid.InstallApplication.Named("install " + step.String())
	if step.CommandNumber > 0 {
		name = stepid.RunCommand.Named("run " + step.String())
	}
	install := a.install(name, func(other launch.Step) bool { return other.Name == step.Name })
	// The change is for no specific host. HostsNotChecked means that this run has no SSH access, which a script needs.
	if p.Summary.Add("", install.Name); step.Script != "" && p.Summary.HostsNotChecked {
		p.Summary.Changes[len(p.Summary.Changes)-1].Needs = plan.NeedsSSH
	}
	p.AddStage(install.Name, func(ctx context.Context) error { return steps.Do(ctx, a.session, install) })
}

// InstallPodNetwork installs the applications that provide the pod network.
func (a *Applications) InstallPodNetwork() *steps.Step {
	return a.install(stepid.InstallPodNetwork.Named("install pod network"), func(step launch.Step) bool { return step.IsPodNetwork })
}

// InstallExceptPodNetwork installs the remaining applications.
func (a *Applications) InstallExceptPodNetwork() *steps.Step {
	return a.install(stepid.InstallApplications.Named("install applications"), func(step launch.Step) bool { return !step.IsPodNetwork })
}

// install returns a step that installs the selected applications, and adds each to the cluster record when it
// succeeds.
func (a *Applications) install(name stepid.Name, selected func(launch.Step) bool) *steps.Step {
	pending := func() []launch.Step { return lists.Filter(a.pending(), selected) }
	return &steps.Step{
		Name: name, Targets: steps.WholeCluster(),
		Done: func(context.Context, *session.Host) (bool, error) { return len(pending()) == 0, nil },
		Do: func(ctx context.Context, _ *session.Host) error {
			for _, step := range pending() {
				if err := a.launch(ctx, step); err != nil {
					return fmt.Errorf("%s: %w", step, err)
				}
				if err := a.recordLaunched(ctx, step); err != nil {
					return err
				}
			}
			return nil
		},
	}
}

func (a *Applications) recordLaunched(ctx context.Context, step launch.Step) error {
	done := state.Launched{Name: step.Name, InputsDigest: step.InputsDigest}
	if step.Chart != nil {
		done.HelmNamespace = step.Chart.Namespace
	}
	return a.session.EditRecord(ctx, func(stored *state.Record) {
		stored.Launched = lists.Filter(a.nameMigration.migrate(stored.Launched), func(l state.Launched) bool { return l.Name != step.Name })
		stored.Launched = append(stored.Launched, done)
	})
}

func (a *Applications) launch(ctx context.Context, step launch.Step) error {
	h := a.commandHost
	if step.Chart != nil {
		return a.installChart(ctx, step)
	}
	if step.Script == "" {
		objects, err := kube.Decode(step.Manifest)
		if err != nil {
			return err
		}
		return a.session.API.ApplyAll(ctx, objects)
	}
	var workspace []host.File
	for _, file := range a.plan.Files {
		workspace = append(workspace, steps.HostFileFromImage(ctx, a.plan.Blobs, file))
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
