package builder

import (
	"context"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/kubefile"
	"github.com/yurtadm/yurtadm/pkg/internal/image/launch"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

const (
	// sealer marks an application by a label that ends in its name.
	cniLabel   = "cluster.alpha.sealer.io/kube-cni-"
	csiLabel   = "cluster.alpha.sealer.io/kube-csi-"
	cniPlugins = "cni"
	// podNetwork is the daemon that gives way to a launched CNI application.
	podNetwork = "pod-network"
)

// application carries out APP, CNI and CSI for one architecture.
func (b *build) application(ctx context.Context, l line) error {
	app := image.Application{Name: l.args[0], Network: l.Keyword == kubefile.CNI}
	from, err := b.openContext(l)
	if err != nil {
		return err
	}
	defer from.Close()
	b.removeUnder(l.arch, app.Dir())
	var sources [][]string
	for _, source := range l.args[1:] {
		if source, err = localPath(source); err != nil {
			return err
		}
		matches, err := b.fetch(ctx, from, source, "")
		if err != nil {
			return err
		}
		inputs := slices.Concat(matches...)
		var names []string
		for i := range inputs {
			// A chart may be given by its parts, and its templates must then stay in their folder.
			if inputs[i].inFolder && path.Base(source) == "templates" && len(l.args) > 2 {
				inputs[i].name = "templates/" + inputs[i].name
			}
			names = append(names, strings.TrimSuffix(inputs[i].name, launch.TemplateSuffix))
		}
		if err := b.place(ctx, l.arch, inputs, target{path: app.Dir(), isFolder: true}); err != nil {
			return err
		}
		sources = append(sources, names)
	}
	app.Kind, app.Files = classify(sources)

	if l.arch != b.arches[0] {
		if first := b.image.Applications[b.applicationAt(app.Name)]; first.Kind != app.Kind || !slices.Equal(first.Files, app.Files) {
			return fmt.Errorf("the files of %s must have the same names for every architecture", app.Name)
		}
		return nil
	}
	b.image.Applications = append(slices.DeleteFunc(b.image.Applications, func(old image.Application) bool { return old.Name == app.Name }), app)
	b.origins[app.Name] = b.file.Origin(l.Instruction)
	if prefix, marked := map[kubefile.Keyword]string{kubefile.CNI: cniLabel, kubefile.CSI: csiLabel}[l.Keyword]; marked {
		b.image.Labels[prefix+app.Name] = "true"
	}
	return nil
}

func localPath(source string) (string, error) {
	name, local := strings.CutPrefix(source, kubefile.LocalScheme)
	if !local && !kubefile.IsURL(source) {
		return "", fmt.Errorf("the source %q must start with local://, https:// or http://", source)
	}
	return name, nil
}

// classify tells an application's kind by the names of each source's files.
func classify(sources [][]string) (image.ApplicationKind, []string) {
	var all []string
	for _, name := range slices.Concat(sources...) {
		if !slices.Contains(all, name) {
			all = append(all, name)
		}
	}
	every := func(is func(string) bool) bool {
		return !slices.ContainsFunc(all, func(name string) bool { return !is(name) })
	}
	besideValues := slices.DeleteFunc(slices.Clone(all), func(name string) bool { return name == launch.ValuesFile })
	switch {
	case slices.Contains(all, launch.ChartFile):
		return image.Chart, nil
	case len(besideValues) == 1 && launch.IsPackedChart(besideValues[0]):
		return image.Chart, besideValues
	case every(launch.IsYAML):
		return image.Manifests, all
	case every(func(name string) bool { return strings.EqualFold(path.Ext(name), ".sh") }):
		return image.Scripts, sources[0] // as in sealer, the other sources are there for these to call
	}
	return "", nil
}

func (b *build) applicationAt(name string) int {
	return slices.IndexFunc(b.image.Applications, func(app image.Application) bool { return app.Name == name })
}

func unknownApplication(name string) error {
	return fmt.Errorf("neither the base image nor an APP before this line is called %q", name)
}

// configure carries out APPENV and APPCMDS.
func (b *build) configure(l line) error {
	at := b.applicationAt(l.args[0])
	if at < 0 {
		return unknownApplication(l.args[0])
	}
	app := &b.image.Applications[at]
	if l.Keyword == kubefile.AppCmds {
		app.Commands = []string{strings.Join(l.args[1:], " ")} // sealer takes the list for the words of one command
		return nil
	}
	env := map[string]string{}
	maps.Copy(env, app.Env)
	set(env, l.args[1:])
	app.Env = env
	return nil
}

// launch carries out CMD, CMDS and LAUNCH. The first of them drops what the base launches.
func (b *build) launch(l line) error {
	if !b.launches {
		b.launches, b.image.Launch, b.image.Commands = true, nil, nil
	}
	switch {
	case l.Keyword == kubefile.Launch:
		for _, name := range l.args {
			if b.applicationAt(name) < 0 {
				return unknownApplication(name)
			}
		}
		b.image.Launch = l.args
	case l.Keyword == kubefile.Cmd && l.List:
		words := make([]string, len(l.args))
		for i, arg := range l.args {
			words[i] = launch.Quote(arg)
		}
		b.image.Commands = append(b.image.Commands, strings.Join(words, " "))
	default:
		b.image.Commands = append(b.image.Commands, l.args...)
	}
	return nil
}

// dropPodNetwork also tells the daemon that installs the CNI plugins not to wait for that network.
func (b *build) dropPodNetwork() error {
	b.daemons = slices.DeleteFunc(b.daemons, func(d document) bool { return d.name == podNetwork })
	at := slices.IndexFunc(b.daemons, func(d document) bool { return d.name == cniPlugins })
	if at < 0 {
		return nil
	}
	daemon, field := b.daemons[at].objects[0].Object, []string{"spec", "template", "spec", "containers"}
	containers, _, err := unstructured.NestedSlice(daemon, field...)
	if err != nil {
		return err
	}
	for _, item := range containers {
		fields, _ := item.(map[string]any)
		if command, _, _ := unstructured.NestedStringSlice(fields, "command"); slices.Equal(command, []string{nodeconfig.Program, "install"}) {
			fields["command"] = []any{nodeconfig.Program, "install", "--plugins-only"}
		}
	}
	return unstructured.SetNestedSlice(daemon, containers, field...)
}

var callsHelm = regexp.MustCompile(`(^|[\s;&|(])helm\s`)

func (b *build) settleApplications(context.Context) error {
	commands := slices.Clone(b.image.Commands)
	for _, app := range b.image.Applications {
		origin, own := b.origins[app.Name]
		launched := slices.Contains(b.image.Launch, app.Name)
		switch {
		case app.Kind == "" && len(app.Commands) == 0:
			return fmt.Errorf("%s: %s is neither a chart, nor only manifests, nor only scripts: say how to install it with APPCMDS", origin, app.Name)
		case launched && app.Network:
			if err := b.dropPodNetwork(); err != nil {
				return err
			}
		case own && !launched && len(b.image.Commands) == 0:
			b.warn(fmt.Sprintf("%s: %s is bundled, but no LAUNCH installs it", origin, app.Name))
		}
		commands = append(commands, app.Commands...)
	}
	hasHelm := slices.ContainsFunc(b.image.AllFiles(), func(file image.File) bool { return path.Base(file.Path) == "helm" })
	if !hasHelm && slices.ContainsFunc(commands, callsHelm.MatchString) {
		b.warn("a command calls helm, which the image lacks: COPY it to bin/, or leave the chart to APP and LAUNCH")
	}
	return nil
}
