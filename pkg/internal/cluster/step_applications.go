package cluster

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/image/launch"
	"github.com/yurtadm/yurtadm/pkg/internal/kube"
)

// planApplications renders the image's applications now, so that a bad one stops the run before any
// host is changed. Their commands run on the first control plane that answers.
func (r *run) planApplications(ctx context.Context) (err error) {
	m := r.planes[0]
	if others := filter(r.hosts, func(other *machine) bool { return other != m && len(other.Env) > 0 }); len(others) > 0 {
		r.out.Warn(fmt.Sprintf("%s: a host's env has an effect only on %s, where the image's commands run", others[0].Origin, m.Address))
	}
	r.applications, err = launch.New(ctx, r.image, r.blobs, m.facts.Arch, overrides(r.record.spec, m))
	if err != nil {
		return err
	}
	for _, s := range r.applications.Steps {
		if done := r.record.launched(s.Name); done != nil && done.Inputs != s.Inputs && !r.repeats(s) {
			r.out.Warn(fmt.Sprintf("application %s was installed with other settings; only apply installs one again, and never a script", s.Name))
		}
	}
	return nil
}

func overrides(spec *clusterfile.Cluster, m *machine) launch.Overrides {
	o := launch.Overrides{
		Env: map[string]string{"HostIP": m.ip.String()}, Launch: spec.Application.Launch, Commands: spec.Application.Commands,
		AppEnv: map[string]map[string]string{}, AppCommands: map[string][]string{},
	}
	maps.Copy(o.Env, spec.Env)
	maps.Copy(o.Env, m.Env)
	edits := slices.Clone(spec.Configs)
	for _, app := range spec.Application.Apps {
		o.AppEnv[app.Name] = app.Env
		if app.Commands != nil {
			o.AppCommands[app.Name] = app.Commands
		}
		edits = append(edits, app.Files...)
	}
	for _, edit := range edits {
		o.Edits = append(o.Edits, launch.Edit{Application: edit.App, Path: edit.Path, Change: edit.Apply})
	}
	return o
}

// repeats reports whether an application that has changed is installed again. A script need not be
// safe to repeat.
func (r *run) repeats(s launch.Step) bool { return r.applying && s.Script == "" }

func (r *run) pendingApplications() []launch.Step {
	return filter(r.applications.Steps, func(s launch.Step) bool {
		done := r.record.launched(s.Name)
		return done == nil || done.Inputs != s.Inputs && r.repeats(s)
	})
}

// launch installs either the applications that are a pod network, or the others, and records each as it succeeds.
func (r *run) launch(name string, planes []*machine, network bool) *step {
	pending := func() []launch.Step {
		return filter(r.pendingApplications(), func(s launch.Step) bool { return s.Network == network })
	}
	return &step{
		Name: name, On: onceFor(planes),
		Done: func(context.Context, *machine) (bool, error) { return len(pending()) == 0, nil },
		Do: func(ctx context.Context, _ *machine) error {
			for _, s := range pending() {
				if err := r.launchOne(ctx, planes[0], s); err != nil {
					return fmt.Errorf("%s: %w", s.Name, err)
				}
				r.record.Launched = append(filter(r.record.Launched, func(l launched) bool { return l.Name != s.Name }), launched{s.Name, s.Inputs})
				if err := r.writeRecord(ctx); err != nil {
					return err
				}
			}
			return nil
		},
	}
}

func (r *run) launchOne(ctx context.Context, m *machine, s launch.Step) error {
	if s.Script == "" {
		objects, err := kube.Decode(s.Manifest)
		if err != nil {
			return err
		}
		return r.api.ApplyAll(ctx, objects)
	}
	var workspace []host.File
	for _, file := range r.applications.Files {
		workspace = append(workspace, hostFile(ctx, r.applications.Blobs, file))
	}
	err := host.Sync(ctx, m.conn, workspace...)
	if err == nil {
		err = m.conn.Run(ctx, host.Command{Args: []string{"bash", "-s"}, Stdin: strings.NewReader(s.Script)})
	}
	if err != nil {
		return fmt.Errorf("on %s: %w", m.Address, err)
	}
	return nil
}
