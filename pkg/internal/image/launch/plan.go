// Package launch turns the applications of a cluster image into steps for a running cluster. It
// does not access any host or cluster.
package launch

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/container"
	"github.com/yurtadm/yurtadm/pkg/internal/image/manifest"
)

// Overrides are a Clusterfile's changes to an image's applications. The zero value changes nothing.
type Overrides struct {
	// Env overrides the image's ENV.
	Env map[string]string
	// Launch and Commands, unless nil, replace the image's LAUNCH and CMDS.
	Launch, Commands []string
	// AppEnv and AppCommands are by application. They override its APPENV and replace its APPCMDS.
	AppEnv      map[string]map[string]string
	AppCommands map[string][]string
	// Files are applied in order, after templates are rendered.
	Files []FileOverride
	// RejectMergeIntoMissingFile rejects a FileOverride that merges into a missing file. If it is false, the override creates the file, so that
	// Clusterfiles that an earlier yurtadm stored still apply.
	RejectMergeIntoMissingFile bool
}

// selectLaunch returns the applications to launch, and the commands to run.
func (o Overrides) selectLaunch(img *image.Image) (applications, commands []string) {
	if o.Launch != nil || o.Commands != nil {
		return o.Launch, o.Commands
	}
	return img.Launch, img.Commands
}

// Plan lists the steps to run once the cluster is up.
type Plan struct {
	Steps []Step
	// Files must be on a control plane before it runs a Script. There are none if no step has one.
	Files []image.File
	// Blobs holds Files.
	Blobs image.Blobs
}

// Step is a Chart, a Manifest or a Script.
type Step struct {
	// Name identifies the step from one plan to the next: an application's name, or a command's digest.
	Name string
	// CommandNumber is a command's position in the list, from 1. It is 0 for an application.
	CommandNumber int
	// InputsDigest is a digest of everything that the step depends on. Charts generate random passwords and scripts need
	// not be idempotent, so a step that has succeeded must not run again until this changes.
	InputsDigest string
	// IsPodNetwork is set for a step without which no node becomes Ready.
	IsPodNetwork bool
	// Manifest is YAML to apply in order, with its images pinned. An object of a namespaced kind that
	// has no namespace belongs in "default". For a Chart it is only a preview, without CRDs and hooks.
	Manifest string
	// Chart is set for an application that Helm installs.
	Chart *Chart
	// MissingImages are the container images that the step uses and the cluster image does not contain.
	MissingImages []string
	// Script is for the standard input of bash, as root on one control plane. It may contain secrets.
	Script string
}

// New plans the installation of an image's applications and the run of its commands, on a host with the
// architecture arch.
func New(ctx context.Context, img *image.Image, blobs image.Blobs, arch string, overrides Overrides) (*Plan, error) {
	w, err := newWorkspace(ctx, img, blobs, arch, overrides)
	if err != nil {
		return nil, err
	}
	names, commands := overrides.selectLaunch(img)
	plan := &Plan{Blobs: w.blobs, Steps: w.commandSteps(commands)}
	for i, name := range names {
		if name == "" || slices.Contains(names[:i], name) { // the cluster installer sealer writes "launch nothing" as one empty name
			continue
		}
		app, err := w.findApplication(name)
		if err != nil {
			return nil, err
		}
		if app.PerPool { // See PoolCharts.
			continue
		}
		step, err := w.applicationStep(ctx, app)
		if err != nil {
			return nil, fmt.Errorf("application %s: %w", name, err)
		}
		step.IsPodNetwork = app.IsPodNetwork
		plan.Steps = append(plan.Steps, step)
	}
	if slices.ContainsFunc(plan.Steps, func(step Step) bool { return step.Script != "" }) {
		plan.Files = image.FilesUnder(w.files, image.WorkDir)
	}
	return plan, nil
}

func (w *workspace) applicationStep(ctx context.Context, app image.Application) (Step, error) {
	commands := app.Commands
	if len(commands) == 0 && app.Kind == image.Scripts {
		for _, file := range app.Files {
			commands = append(commands, "bash "+ShellQuote("./"+file))
		}
	}
	if len(commands) > 0 {
		return w.scriptStep(app.Name, app.Dir(), app.Env, commands...), nil
	}
	if app.Kind == image.Chart {
		return w.chartStep(ctx, app)
	}
	objects, err := w.loadManifests(ctx, app)
	if err != nil {
		return Step{}, err
	}
	return w.manifestStep(app, objects)
}

func (w *workspace) manifestStep(app image.Application, objects []manifest.Object) (Step, error) {
	inputs, missing, err := pinImages(w.image.Containers, objects)
	if err != nil {
		return Step{}, err
	}
	if app.Namespace != "" {
		inputs = append(inputs, app.Namespace)
	}
	text, err := manifest.Encode(objects)
	return Step{Name: app.Name, InputsDigest: w.digestInputs(app.Dir(), inputs...), Manifest: text, MissingImages: missing}, err
}

// pinImages adds a digest to each of the objects' images that is among the containers, and returns those names. It
// also returns the other images, which the user may add to the cluster's image store, or which nodes can pull.
func pinImages(containers []image.ContainerImage, objects []manifest.Object) (pinned, missing []string, err error) {
	refs, err := manifest.FindImages(objects)
	if err != nil {
		return nil, nil, err
	}
	for _, ref := range refs {
		switch found, err := container.Find(containers, ref.Name); {
		case err == nil:
			ref.Pin(found.PinnedName())
			pinned = append(pinned, found.PinnedName())
		case errors.Is(err, container.ErrNotBundled):
			missing = append(missing, ref.Name.String())
		default:
			return nil, nil, fmt.Errorf("%s: %w", ref.Location(), err)
		}
	}
	return pinned, missing, nil
}

var shellNamePattern = regexp.MustCompile(`^[A-Za-z_]\w*$`)

// ShellQuote quotes text as one word of a shell command.
func ShellQuote(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }

func (w *workspace) scriptStep(name, dir string, env map[string]string, commands ...string) Step {
	lines := []string{
		"export KUBECONFIG=/etc/kubernetes/admin.conf PATH=" + image.WorkDir + `/bin:/usr/local/bin:"$PATH"`,
		"mkdir -p " + ShellQuote(dir) + " && cd " + ShellQuote(dir) + " || exit",
	}
	for _, key := range slices.Sorted(maps.Keys(env)) {
		if shellNamePattern.MatchString(key) {
			lines = append(lines, "export "+key+"="+ShellQuote(env[key]))
		}
	}
	for _, command := range commands {
		// A command must not read the rest of the script as its input.
		lines = append(lines, "(eval "+ShellQuote(command)+") </dev/null || exit")
	}
	script := strings.Join(lines, "\n") + "\n"
	// Existing cluster records store the digest of the script without the variables whose names are invalid in bash,
	// and that digest must still match.
	return Step{Name: name, InputsDigest: w.digestInputs(dir, script), Script: exportNonShellVariables(env) + script}
}

// exportNonShellVariables returns lines that set the variables whose names are invalid in bash, such as my.var-1.
// The lines use env to start a new bash, which reads the rest of the script and passes these variables to its
// children. env expands the values itself, so that they never appear in process arguments.
func exportNonShellVariables(env map[string]string) string {
	var exports, unsets, assignments []string
	for i, key := range slices.Sorted(maps.Keys(env)) {
		if shellNamePattern.MatchString(key) {
			continue
		}
		tempName := fmt.Sprint("YURTADM_VALUE_", i)
		exports = append(exports, "export "+tempName+"="+ShellQuote(env[key])+"\n")
		unsets = append(unsets, "-u", tempName)
		assignments = append(assignments, "'"+strings.NewReplacer(`\`, `\\`, `'`, `\'`).Replace(key)+"'=${"+tempName+"}")
	}
	if len(exports) == 0 {
		return ""
	}
	arguments := strings.Join(slices.Concat(unsets, []string{"--"}, assignments), " ")
	return strings.Join(exports, "") + "exec env -S " + ShellQuote(arguments) + " bash -s\n"
}

func (w *workspace) digestInputs(dir string, texts ...string) string {
	sum := sha256.New()
	for _, file := range image.FilesUnder(w.files, dir) {
		fmt.Fprintf(sum, "%q %s\n", file.Path, file.Digest)
	}
	fmt.Fprintf(sum, "%q", texts)
	return image.HashDigest(sum).String()
}
