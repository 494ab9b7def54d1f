package builder

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/kubefile"
)

// parallelFiles limits the number of concurrent zstd encoders, and so the memory of a build.
const parallelFiles = 2

// copyDestination is the destination of inputs in the image.
type copyDestination struct {
	path        string
	isDirectory bool
	// mode is zero if each file keeps its own mode.
	mode fs.FileMode
	// role selects the hosts that get the files.
	role image.Role
}

// copyFiles implements COPY and ADD.
func (b *build) copyFiles(ctx context.Context, l expandedInstruction) error {
	sources := l.args[:len(l.args)-1]
	to, err := b.parseTarget(l)
	if err != nil {
		return err
	}
	from, err := b.openContext(l)
	if err != nil {
		return err
	}
	defer from.Close()
	if _, given := l.flags["checksum"]; given && (len(sources) > 1 || !kubefile.IsURL(sources[0])) {
		return errors.New("--checksum requires exactly one source, which must be a URL")
	}
	for _, source := range sources {
		if kubefile.IsURL(source) && l.Keyword == kubefile.Copy {
			return fmt.Errorf("COPY does not download: write ADD %s", source)
		}
		matches, err := b.fetch(ctx, from, source, l.flags["checksum"])
		if err != nil {
			return err
		}
		to.isDirectory = to.isDirectory || len(sources) > 1 || len(matches) > 1
		var regular []inputFile
		for _, in := range slices.Concat(matches...) {
			if unpack, err := shouldUnpack(l, source, in); err != nil {
				return err
			} else if !unpack {
				regular = append(regular, in)
			} else if err := b.unpack(ctx, l.arch, in, to); err != nil {
				return fmt.Errorf("%s: %w", in.displayName, err)
			}
		}
		if err := b.addFiles(ctx, l.arch, regular, to); err != nil {
			return err
		}
	}
	return nil
}

// noChecksum is the checksum of a source for which the Kubefile gives none.
const noChecksum = ""

// fetch returns the files of a URL or of each path that a glob matches.
func (b *build) fetch(ctx context.Context, from *buildContext, source, checksum string) ([][]inputFile, error) {
	if !kubefile.IsURL(source) {
		return from.match(source)
	}
	in, err := b.download(ctx, source, checksum)
	return [][]inputFile{{in}}, err
}

func (b *build) parseTarget(l expandedInstruction) (copyDestination, error) {
	target := l.args[len(l.args)-1]
	to := copyDestination{path: path.Clean(target), role: image.Role(l.flags["role"])}
	if relative := path.Clean(strings.TrimLeft(target, "/")); target == "" || !fs.ValidPath(relative) {
		return to, fmt.Errorf("the target %q is outside its base directory", target)
	}
	if !path.IsAbs(target) {
		to.path = path.Join(image.WorkDir, target)
	}
	to.isDirectory = strings.HasSuffix(target, "/") || path.Base(target) == "." || len(image.FilesUnder(b.files[l.arch], to.path)) > 0
	if !to.role.IsValid() {
		return to, fmt.Errorf("--role=%s is unknown: write --role=%s or --role=%s, or omit it for all hosts", to.role, image.ControlPlanes, image.Nodes)
	}
	if owner, given := l.flags["chown"]; given && !slices.Contains([]string{"0", "0:0", "root", "root:root"}, owner) {
		return to, fmt.Errorf("--chown=%s is not supported: every file is owned by root", owner)
	}
	if text, given := l.flags["chmod"]; given {
		mode, err := strconv.ParseUint(text, 8, 9)
		if err != nil || mode == 0 {
			return to, fmt.Errorf("--chmod=%s is not a mode between 001 and 777", text)
		}
		to.mode = fs.FileMode(mode)
	}
	return to, nil
}

func (b *build) removeUnder(arch, dir string) {
	maps.DeleteFunc(b.files[arch], func(name string, _ image.File) bool { return strings.HasPrefix(name, dir+"/") })
}

// addFiles compresses inputs and adds them to the files of one architecture.
func (b *build) addFiles(ctx context.Context, arch string, inputs []inputFile, to copyDestination) error {
	files := make([]image.File, len(inputs))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelFiles)
	for i, in := range inputs {
		group.Go(func() (err error) {
			if err = ctx.Err(); err == nil {
				files[i], err = b.compressFile(arch, in, to)
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	for _, file := range files {
		b.files[arch][file.Path] = file
	}
	return nil
}

func (b *build) compressFile(arch string, in inputFile, to copyDestination) (image.File, error) {
	file := image.File{Path: to.path, Mode: in.mode, Role: to.role}
	if to.isDirectory || in.fromDirectory {
		if in.name == "/" {
			return file, fmt.Errorf("%s does not end in a file name: add a file name to the target", in.displayName)
		}
		file.Path = path.Join(to.path, in.name)
	}
	onHosts := !strings.HasPrefix(file.Path, image.WorkDir+"/")
	if !onHosts {
		file.Role = image.ControlPlanes
	}
	program, err := inspectProgram(in) // Any Linux executable counts as a program here.
	if err != nil {
		return file, err
	}
	if program != nil {
		// Downloads, and checkouts on Windows, have no executable bit.
		file.Mode, file.Module = 0o755, program.module
		// The files under image.WorkDir may include a program for each architecture, and a script that selects one.
		if err := program.checkArch(arch); err != nil && onHosts {
			return file, err
		}
	}
	if to.mode != 0 {
		file.Mode = to.mode
	}
	if err := file.Validate(); err != nil {
		return file, err
	}
	packed, err := b.cache.Compress(in.write)
	file.Size, file.Digest, file.Blob = packed.Uncompressed.Size, packed.Uncompressed.Digest, packed.Blob
	file.Blob.MediaType = image.FileType
	return file, err
}

// splitHostAndWorkspaceFiles separates the files that are installed on hosts from the workspace: the files under image.WorkDir,
// which the image's applications and commands use.
func (b *build) splitHostAndWorkspaceFiles(context.Context) error {
	b.image.Files, b.image.Workspace = map[string][]image.File{}, map[string][]image.File{}
	for _, arch := range b.arches {
		b.image.Files[arch] = []image.File{}
		for _, file := range image.FilesUnder(b.files[arch], "") {
			for dir := path.Dir(file.Path); dir != "/"; dir = path.Dir(dir) {
				if _, conflict := b.files[arch][dir]; conflict {
					return fmt.Errorf("%s: %s is a file, and also the directory of %s: add a trailing slash to a target that is a directory", b.file.Name, dir, file.Path)
				}
			}
			if strings.HasPrefix(file.Path, image.WorkDir+"/") {
				b.image.Workspace[arch] = append(b.image.Workspace[arch], file)
			} else {
				b.image.Files[arch] = append(b.image.Files[arch], file)
			}
		}
	}
	return nil
}
