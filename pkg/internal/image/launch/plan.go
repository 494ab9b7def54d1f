// Package launch turns the applications of a cluster image into steps for a running cluster. It
// touches neither a host nor a cluster.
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

// Overrides are what a Clusterfile changes of an image's applications. The zero value changes nothing.
type Overrides struct {
	// Env wins over the image's ENV.
	Env map[string]string
	// Launch and Commands, unless nil, take the place of the image's LAUNCH and CMDS.
	Launch, Commands []string
	// AppEnv and AppCommands are by application. They win over its APPENV and replace its APPCMDS.
	AppEnv      map[string]map[string]string
	AppCommands map[string][]string
	// Edits are made in order, after templates are filled in.
	Edits []Edit
}

// choose returns the applications to launch, and the commands to run.
func (o Overrides) choose(img *image.Image) (applications, commands []string) {
	if o.Launch != nil || o.Commands != nil {
		return o.Launch, o.Commands
	}
	return img.Launch, img.Commands
}

// Edit changes or adds one file of the workspace.
type Edit struct {
	// Path is relative to the folder of Application, or without one to image.WorkDir.
	Application, Path string
	// Change returns the file's new content. old is nil if the image has no such file.
	Change func(old []byte) ([]byte, error)
}

// Plan is what to do once the cluster is up.
type Plan struct {
	Steps []Step
	// Files must be on a control plane before it runs a Script. There are none if no step has one.
	Files []image.File
	// Blobs holds Files.
	Blobs image.Blobs
}

// Step is either a Manifest or a Script.
type Step struct {
	// Name identifies the step from one plan to the next: an application's name, or a command's digest.
	Name string
	// Position is a command's place among the commands, from 1. An application has none.
	Position int
	// Inputs is a digest of all that the step depends on. Charts make up passwords and scripts need not
	// be repeatable, so a step that has succeeded must not run again until this changes.
	Inputs string
	// Network marks a step without which no node becomes Ready.
	Network bool
	// Manifest is YAML to apply in order, with its images pinned. An object of a namespaced kind that
	// names no namespace belongs in "default".
	Manifest string
	// Script is for the standard input of bash, as root on one control plane. It may hold secrets.
	Script string
}

// New plans the launch of an image whose commands run on a host with the CPU arch.
func New(ctx context.Context, img *image.Image, blobs image.Blobs, arch string, overrides Overrides) (*Plan, error) {
	w, err := open(ctx, img, blobs, arch, overrides)
	if err != nil {
		return nil, err
	}
	names, commands := overrides.choose(img)
	plan := &Plan{Blobs: w.blobs, Steps: w.commands(commands)}
	for i, name := range names {
		if name == "" || slices.Contains(names[:i], name) { // sealer spells "launch nothing" as one empty name
			continue
		}
		app, err := w.application(name)
		if err != nil {
			return nil, err
		}
		step, err := w.launch(ctx, app)
		if err != nil {
			return nil, fmt.Errorf("application %s: %w", name, err)
		}
		step.Network = app.Network
		plan.Steps = append(plan.Steps, step)
	}
	if slices.ContainsFunc(plan.Steps, func(step Step) bool { return step.Script != "" }) {
		plan.Files = image.Under(w.files, image.WorkDir)
	}
	return plan, nil
}

func (w *workspace) launch(ctx context.Context, app image.Application) (Step, error) {
	commands := app.Commands
	if len(commands) == 0 && app.Kind == image.Scripts {
		for _, file := range app.Files {
			commands = append(commands, "bash "+Quote("./"+file))
		}
	}
	if len(commands) > 0 {
		return w.command(app.Name, app.Dir(), app.Env, commands...), nil
	}
	objects, err := w.objects(ctx, app)
	if err != nil {
		return Step{}, err
	}
	uses, err := manifest.Images(objects)
	if err != nil {
		return Step{}, err
	}
	var pins []string
	for _, use := range uses {
		// An override may name an image that the user adds to the cluster's store, or that nodes can pull.
		if found, err := container.Find(w.image.Containers, use.Name); err == nil {
			use.Pin(found.Pinned())
			pins = append(pins, found.Pinned())
		} else if !errors.Is(err, container.ErrNotBundled) {
			return Step{}, fmt.Errorf("%s: %w", use.Origin(), err)
		}
	}
	text, err := manifest.Encode(objects)
	return Step{Name: app.Name, Inputs: w.inputs(app.Dir(), pins...), Manifest: text}, err
}

var shellName = regexp.MustCompile(`^[A-Za-z_]\w*$`)

// Quote returns text as one word of a shell command.
func Quote(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }

func (w *workspace) command(name, dir string, env map[string]string, commands ...string) Step {
	lines := []string{
		"export KUBECONFIG=/etc/kubernetes/admin.conf PATH=" + image.WorkDir + `/bin:/usr/local/bin:"$PATH"`,
		"mkdir -p " + Quote(dir) + " && cd " + Quote(dir) + " || exit",
	}
	for _, key := range slices.Sorted(maps.Keys(env)) {
		if shellName.MatchString(key) {
			lines = append(lines, "export "+key+"="+Quote(env[key]))
		}
	}
	for _, command := range commands {
		// A command must not read the rest of the script as its input.
		lines = append(lines, "(eval "+Quote(command)+") </dev/null || exit")
	}
	script := strings.Join(lines, "\n") + "\n"
	// Records hold digests of the script without the other names, and those must still match.
	return Step{Name: name, Inputs: w.inputs(dir, script), Script: exportOtherNames(env) + script}
}

// exportOtherNames returns lines that set the variables which bash cannot, such as my.var-1. They start a
// new bash, which reads the rest of the script and hands such variables on. env expands the values
// itself, so that none is in a process's arguments.
func exportOtherNames(env map[string]string) string {
	var exports, unsets, assignments []string
	for i, key := range slices.Sorted(maps.Keys(env)) {
		if shellName.MatchString(key) {
			continue
		}
		carrier := fmt.Sprint("YURTADM_VALUE_", i)
		exports = append(exports, "export "+carrier+"="+Quote(env[key])+"\n")
		unsets = append(unsets, "-u", carrier)
		assignments = append(assignments, "'"+strings.NewReplacer(`\`, `\\`, `'`, `\'`).Replace(key)+"'=${"+carrier+"}")
	}
	if len(exports) == 0 {
		return ""
	}
	arguments := strings.Join(slices.Concat(unsets, []string{"--"}, assignments), " ")
	return strings.Join(exports, "") + "exec env -S " + Quote(arguments) + " bash -s\n"
}

func (w *workspace) inputs(dir string, texts ...string) string {
	sum := sha256.New()
	for _, file := range image.Under(w.files, dir) {
		fmt.Fprintf(sum, "%q %s\n", file.Path, file.Digest)
	}
	fmt.Fprintf(sum, "%q", texts)
	return image.Sum(sum).String()
}
