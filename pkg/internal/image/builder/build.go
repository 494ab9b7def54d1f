// Package builder builds a cluster image from a Kubefile.
package builder

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/kubefile"
	"github.com/yurtadm/yurtadm/pkg/internal/image/layout"
	"github.com/yurtadm/yurtadm/pkg/internal/image/registry"
	"github.com/yurtadm/yurtadm/pkg/internal/image/source"
)

// Options describe a build. Only Dir is required.
type Options struct {
	// Dir is the build context. Sources are relative to it, and must be inside it.
	Dir string
	// Kubefile defaults to the file of that name in Dir. The lock file is its path with ".lock" added.
	Kubefile string
	// Stdin, if it is set, is read instead of the Kubefile. The lock file's path does not change.
	Stdin io.Reader
	// Contexts are additional build contexts, by the name that --from uses.
	Contexts map[string]string
	Args     map[string]string
	// Arches are the CPU architectures to build for. They default to those of the image in FROM, or to amd64.
	Arches []string
	// AllowRun permits RUN instructions, which run on this machine without a sandbox.
	AllowRun bool
	// Pinning selects which tags and URLs the build may add to the lock file.
	Pinning Pinning
	// Cache is the directory for compressed and downloaded blobs. It defaults to one in the user's cache.
	Cache string
	// Sources configures how the image in FROM is opened, and the access to registries.
	Sources source.Options
	// Log receives progress, warnings and the output of RUN.
	Log io.Writer
}

// KubefilePath returns the path of the Kubefile.
func (o Options) KubefilePath() string { return cmp.Or(o.Kubefile, filepath.Join(o.Dir, "Kubefile")) }

// KubefileName returns the Kubefile's name for messages.
func (o Options) KubefileName() string {
	if o.Stdin != nil {
		return "<stdin>"
	}
	return o.KubefilePath()
}

// LoadKubefile reads the Kubefile.
func (o Options) LoadKubefile() (*kubefile.File, error) {
	if o.Stdin != nil {
		return kubefile.Read(o.KubefileName(), o.Stdin)
	}
	return kubefile.Load(o.KubefilePath())
}

// build holds the state of one Build.
type build struct {
	opts     Options
	file     *kubefile.File
	cache    layout.Directory
	blobs    image.UnionBlobs
	client   *registry.Client
	lockFile *lock
	// base is the image in FROM, or nil for scratch.
	base *source.ClusterImage

	arches []string
	// args holds the values of ARG by architecture, and under "" those from before FROM.
	args  map[string]map[string]string
	image image.Image
	// files holds the files for hosts and those under image.WorkDir, by architecture and path.
	files map[string]map[string]image.File
	// inheritedContainers holds the base image's containers that are kept, and replacedContainers those that were
	// replaced by one from the same repository.
	inheritedContainers, replacedContainers []image.ContainerImage
	// manifests and daemons hold Kubernetes objects, whose images pinDocuments fixes to digests at the end.
	manifests, daemons []document
	// applicationLocations holds the Kubefile line that defines each application, as "Kubefile:3".
	applicationLocations map[string]string
	// launchOverridden is set once CMD, CMDS or LAUNCH has cleared the base image's commands and launch list.
	launchOverridden bool
}

// Build runs a Kubefile. The same inputs give the same digest on any machine.
func Build(ctx context.Context, opts Options) (*source.ClusterImage, error) {
	b, err := newBuild(opts)
	if err != nil {
		return nil, err
	}
	built, err := b.run(ctx)
	if err != nil && b.base != nil {
		b.base.Close()
	}
	return built, err
}

func newBuild(opts Options) (*build, error) {
	opts.Log = cmp.Or(opts.Log, io.Discard)
	file, err := opts.LoadKubefile()
	if err != nil {
		return nil, err
	}
	if err := checkArgs(file, opts.Args); err != nil {
		return nil, err
	}
	if opts.Cache == "" {
		if opts.Cache, err = defaultCache(); err != nil {
			return nil, err
		}
	}
	b := &build{
		opts: opts, file: file, cache: layout.NewDirectory(opts.Cache), blobs: image.UnionBlobs{image.DirBlobs(opts.Cache)},
		args: map[string]map[string]string{"": {}}, files: map[string]map[string]image.File{}, applicationLocations: map[string]string{},
		image: image.Image{Labels: map[string]string{}, Env: map[string]string{}},
	}
	if b.client, err = registry.New(opts.Sources.Registry); err != nil {
		return nil, err
	}
	b.lockFile, err = loadLock(opts.KubefilePath()+".lock", opts.Pinning)
	return b, err
}

func defaultCache() (string, error) {
	if dir := os.Getenv("YURTADM_CACHE"); dir != "" {
		return filepath.Join(dir, "build"), nil
	}
	dir, err := os.UserCacheDir()
	return filepath.Join(dir, "yurtadm", "build"), err
}

func (b *build) run(ctx context.Context) (*source.ClusterImage, error) {
	for _, i := range b.file.Instructions {
		if err := cmp.Or(ctx.Err(), b.execute(ctx, i)); err != nil {
			return nil, b.file.WrapError(i, err)
		}
	}
	for _, finish := range []func(context.Context) error{b.splitHostAndWorkspaceFiles, b.finalizeApplications, b.pinDocuments, b.bundleRequiredImages} {
		if err := finish(ctx); err != nil {
			return nil, err
		}
	}
	slices.SortFunc(b.image.Containers, func(a, b image.ContainerImage) int { return strings.Compare(a.Name, b.Name) })
	b.checkKubeVersion()

	// A directory's name differs from machine to machine, so it must not affect the digest.
	b.image.Name = b.image.Labels[titleLabel]
	encoded, err := b.image.Encode()
	if err != nil {
		return nil, err
	}
	if dir, err := filepath.Abs(b.opts.Dir); err == nil && b.image.Name == "" {
		b.image.Name = filepath.Base(dir)
	}
	built := &source.ClusterImage{Image: &b.image, Blobs: append(image.UnionBlobs{encoded}, b.blobs...)}
	if b.base != nil {
		built.Closer = b.base
	}
	return built, b.lockFile.save(b.opts.Log)
}

func (b *build) execute(ctx context.Context, i kubefile.Instruction) error {
	switch i.Keyword {
	case kubefile.From:
		return b.loadBase(ctx, i)
	case kubefile.Arg:
		return b.declareArgs(i)
	case kubefile.Copy, kubefile.Add:
		return b.forEachArch(i, func(l expandedInstruction) error { return b.copyFiles(ctx, l) })
	case kubefile.Run:
		return b.forEachArch(i, func(l expandedInstruction) error { return b.runCommand(ctx, l) })
	case kubefile.App, kubefile.CNI, kubefile.CSI:
		return b.forEachArch(i, func(l expandedInstruction) error { return b.addApplication(ctx, l) })
	case kubefile.Container:
		return b.addContainer(ctx, i)
	}
	l, err := b.expandSameForAllArches(i)
	if err != nil {
		return err
	}
	switch i.Keyword {
	case kubefile.Env:
		setValues(b.image.Env, l.args)
	case kubefile.Label:
		setValues(b.image.Labels, l.args)
	case kubefile.Maintainer:
		b.image.Labels[authorsLabel] = l.args[0]
	case kubefile.KubeVersion:
		b.image.Labels[kubeVersionLabel] = strings.Trim(l.args[0], `"'`)
	case kubefile.Kubernetes:
		return b.setKubernetesVersion(l.args[0])
	case kubefile.Manifest, kubefile.Daemon:
		return b.addDocuments(l)
	case kubefile.AppEnv, kubefile.AppCmds:
		return b.configureApplication(l)
	case kubefile.Cmd, kubefile.Cmds, kubefile.Launch:
		return b.setLaunch(l)
	default:
		return errors.New("the instruction is not supported")
	}
	return nil
}

func setValues(settings map[string]string, assignments []string) {
	for _, assignment := range assignments {
		name, value, _ := strings.Cut(assignment, "=")
		settings[name] = value
	}
}

func (b *build) logf(format string, args ...any) { fmt.Fprintf(b.opts.Log, format+"\n", args...) }

func (b *build) warn(message string) { b.logf("Warning: %s", message) }

func checkArgs(file *kubefile.File, given map[string]string) error {
	unused := maps.Clone(given)
	for _, i := range file.Instructions {
		if i.Keyword == kubefile.Arg {
			for _, arg := range kubefile.Texts(i.Args) {
				name, _, _ := strings.Cut(arg, "=")
				delete(unused, name)
			}
		}
	}
	if len(unused) > 0 {
		return fmt.Errorf("%s has no ARG for --build-arg %s", file.Name, strings.Join(slices.Sorted(maps.Keys(unused)), ", "))
	}
	return nil
}
