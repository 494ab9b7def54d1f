package builder

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/kubefile"
	"github.com/yurtadm/yurtadm/pkg/internal/image/launch"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

const (
	// sealer, the cluster installer whose Kubefiles yurtadm also builds, identifies a CNI or CSI application by a label
	// that ends in the application's name.
	cniLabel         = "cluster.alpha.sealer.io/kube-cni-"
	csiLabel         = "cluster.alpha.sealer.io/kube-csi-"
	cniPluginsDaemon = "cni"
	// podNetworkDaemon is the daemon that a launched CNI application replaces.
	podNetworkDaemon = "pod-network"
)

// addApplication implements APP, CNI and CSI for one architecture.
func (b *build) addApplication(ctx context.Context, l expandedInstruction) error {
	app := image.Application{Name: l.args[0], IsPodNetwork: l.Keyword == kubefile.CNI}
	if err := readPerPoolFlags(l, &app); err != nil {
		return err
	}
	from, err := b.openContext(l)
	if err != nil {
		return err
	}
	defer from.Close()
	b.removeUnder(l.arch, app.Dir())
	sources, err := b.fetchSources(ctx, from, l.args[1:])
	if err != nil {
		return err
	}
	files := slices.Concat(sources...)
	switch {
	case isChart(sources) && !b.hasInstallCommand(app.Name):
		if files, err = b.describeChart(ctx, l, from, &app, sources); err != nil {
			return err
		}
	case !app.PerPool && l.flags["namespace"]+l.flags["values"] != "":
		return errors.New("--namespace and --values apply only to a Helm chart without APPCMDS: remove them")
	default:
		app.Kind, app.Files = detectKind(lists.Map(sources, func(inputs []inputFile) []string { return lists.Map(inputs, nameWithoutTemplateSuffix) }))
		values, err := b.fetchValues(ctx, from, l.flags["values"])
		if err != nil {
			return err
		}
		files = append(files, addValuesFiles(&app, values)...)
	}
	if err := b.addFiles(ctx, l.arch, files, copyDestination{path: app.Dir(), isDirectory: true}); err != nil {
		return err
	}

	if l.arch != b.arches[0] {
		if first := b.image.Applications[b.applicationIndex(app.Name)]; !reflect.DeepEqual(first, app) {
			return fmt.Errorf("the namespace and file names of %s must be the same for every architecture", app.Name)
		}
		return nil
	}
	b.image.Applications = append(slices.DeleteFunc(b.image.Applications, func(old image.Application) bool { return old.Name == app.Name }), app)
	b.applicationLocations[app.Name] = b.file.Location(l.Instruction)
	if prefix, labeled := map[kubefile.Keyword]string{kubefile.CNI: cniLabel, kubefile.CSI: csiLabel}[l.Keyword]; labeled {
		b.image.Labels[prefix+app.Name] = "true"
	}
	return nil
}

// perPoolNamePattern leaves room in a namespace's name for that of the pool.
var perPoolNamePattern = regexp.MustCompile(`^[a-z0-9]([-a-z0-9]{0,38}[a-z0-9])?$`)

func readPerPoolFlags(l expandedInstruction, app *image.Application) (err error) {
	if app.PerPool, err = strconv.ParseBool(cmp.Or(l.flags["per-pool"], "false")); err != nil {
		return fmt.Errorf("--per-pool=%s must be true or false", l.flags["per-pool"])
	}
	selector, err := labels.Parse(l.flags["pool-selector"])
	switch {
	case err != nil:
		return fmt.Errorf("--pool-selector must select labels, as in kind=shop: %w", err)
	case !app.PerPool && !selector.Empty():
		return errors.New("--pool-selector applies only to a per-pool application: add --per-pool")
	case app.PerPool && l.flags["namespace"] != "":
		return fmt.Errorf("a per-pool application is installed in the namespaces %s-POOL: remove --namespace", app.Name)
	case app.PerPool && !perPoolNamePattern.MatchString(app.Name):
		return fmt.Errorf("%q cannot be the name of a per-pool application: use up to 40 lower-case letters, digits and dashes", app.Name)
	}
	app.PoolSelector = selector.String()
	return nil
}

// fetchSources returns the files of each source of an APP.
func (b *build) fetchSources(ctx context.Context, from *buildContext, sourceArgs []string) (sources [][]inputFile, err error) {
	for _, source := range sourceArgs {
		if source, err = trimLocalScheme(source); err != nil {
			return nil, err
		}
		matches, err := b.fetch(ctx, from, source, noChecksum)
		if err != nil {
			return nil, err
		}
		inputs := slices.Concat(matches...)
		for i := range inputs {
			// A chart's files may be listed one by one, and its templates must then stay in their directory.
			if inputs[i].fromDirectory && path.Base(source) == "templates" && len(sourceArgs) > 1 {
				inputs[i].name = "templates/" + inputs[i].name
			}
		}
		sources = append(sources, inputs)
	}
	return sources, nil
}

func trimLocalScheme(source string) (string, error) {
	name, local := strings.CutPrefix(source, kubefile.LocalScheme)
	if !local && !kubefile.IsURL(source) {
		return "", fmt.Errorf("the source %q must start with local://, https:// or http://", source)
	}
	return name, nil
}

// detectKind detects an application's kind from the file names of each source.
func detectKind(sources [][]string) (image.ApplicationKind, []string) {
	var all []string
	for _, name := range slices.Concat(sources...) {
		if !slices.Contains(all, name) {
			all = append(all, name)
		}
	}
	every := func(is func(string) bool) bool {
		return !slices.ContainsFunc(all, func(name string) bool { return !is(name) })
	}
	withoutValues := slices.DeleteFunc(slices.Clone(all), func(name string) bool { return name == launch.ValuesFile })
	switch {
	case slices.Contains(all, launch.ChartFile):
		return image.Chart, nil
	case len(withoutValues) == 1 && launch.IsPackagedChart(withoutValues[0]):
		return image.Chart, withoutValues
	case every(launch.IsYAML):
		return image.Manifests, all
	case every(func(name string) bool { return strings.EqualFold(path.Ext(name), ".sh") }):
		return image.Scripts, sources[0] // as in sealer, the other sources are only called by these scripts
	}
	return "", nil
}

func (b *build) applicationIndex(name string) int {
	return slices.IndexFunc(b.image.Applications, func(app image.Application) bool { return app.Name == name })
}

func unknownApplicationError(name string) error {
	return fmt.Errorf("application %q not found in the base image or in an APP before this line", name)
}

// configureApplication implements APPENV and APPCMDS.
func (b *build) configureApplication(l expandedInstruction) error {
	at := b.applicationIndex(l.args[0])
	if at < 0 {
		return unknownApplicationError(l.args[0])
	}
	app := &b.image.Applications[at]
	if l.Keyword == kubefile.AppCmds {
		app.Commands = []string{strings.Join(l.args[1:], " ")} // sealer treats the list as the words of one command
		return nil
	}
	env := map[string]string{}
	maps.Copy(env, app.Env)
	setValues(env, l.args[1:])
	app.Env = env
	return nil
}

// setLaunch implements CMD, CMDS and LAUNCH, which choose the commands to run and the applications to install once
// the cluster is up. The first of them clears the base image's choice.
func (b *build) setLaunch(l expandedInstruction) error {
	if !b.launchOverridden {
		b.launchOverridden, b.image.Launch, b.image.Commands = true, nil, nil
	}
	switch {
	case l.Keyword == kubefile.Launch:
		for _, name := range l.args {
			if b.applicationIndex(name) < 0 {
				return unknownApplicationError(name)
			}
		}
		b.image.Launch = l.args
	case l.Keyword == kubefile.Cmd && l.IsJSONList:
		words := make([]string, len(l.args))
		for i, arg := range l.args {
			words[i] = launch.ShellQuote(arg)
		}
		b.image.Commands = append(b.image.Commands, strings.Join(words, " "))
	default:
		b.image.Commands = append(b.image.Commands, l.args...)
	}
	return nil
}

// removePodNetwork removes the built-in pod network, and configures the daemon that installs the CNI plugins not to
// wait for that network.
func (b *build) removePodNetwork() error {
	b.daemons = slices.DeleteFunc(b.daemons, func(d document) bool { return d.name == podNetworkDaemon })
	at := slices.IndexFunc(b.daemons, func(d document) bool { return d.name == cniPluginsDaemon })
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
		if command, _, _ := unstructured.NestedStringSlice(fields, "command"); slices.Equal(command, []string{nodeconfig.YurtNodePath, "install"}) {
			fields["command"] = []any{nodeconfig.YurtNodePath, "install", "--plugins-only"}
		}
	}
	return unstructured.SetNestedSlice(daemon, containers, field...)
}

var helmCallPattern = regexp.MustCompile(`(^|[\s;&|(])helm\s`)

func (b *build) finalizeApplications(context.Context) error {
	commands := slices.Clone(b.image.Commands)
	for _, app := range b.image.Applications {
		location, definedHere := b.applicationLocations[app.Name]
		launched := slices.Contains(b.image.Launch, app.Name)
		switch {
		case app.PerPool && (len(app.Commands) > 0 || (app.Kind != image.Chart && app.Kind != image.Manifests)):
			return fmt.Errorf("%s: the per-pool application %s must be a Helm chart or a set of manifests, without APPCMDS", cmp.Or(location, b.file.Name), app.Name)
		case app.Kind == "" && len(app.Commands) == 0:
			return fmt.Errorf("%s: %s is not a chart, a set of manifests or a set of scripts: set its install command with APPCMDS", location, app.Name)
		case launched && app.IsPodNetwork:
			if err := b.removePodNetwork(); err != nil {
				return err
			}
		case definedHere && !launched && len(b.image.Commands) == 0:
			b.warn(fmt.Sprintf("%s: %s is bundled, but no LAUNCH installs it", location, app.Name))
		}
		commands = append(commands, app.Commands...)
	}
	hasHelm := slices.ContainsFunc(b.image.AllFiles(), func(file image.File) bool { return path.Base(file.Path) == "helm" })
	if !hasHelm && slices.ContainsFunc(commands, helmCallPattern.MatchString) {
		b.warn("a command calls helm, which is missing from the image: COPY it to bin/, or install the chart with APP and LAUNCH")
	}
	return nil
}
