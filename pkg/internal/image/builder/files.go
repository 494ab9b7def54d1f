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

// parallelFiles bounds the encoders at work, and so a build's memory.
const parallelFiles = 2

// target says where and how inputs are placed.
type target struct {
	path     string
	isFolder bool
	// mode is zero where each file keeps its own.
	mode fs.FileMode
	role image.Role
}

// copy carries out COPY and ADD.
func (b *build) copy(ctx context.Context, l line) error {
	sources := l.args[:len(l.args)-1]
	to, err := b.target(l)
	if err != nil {
		return err
	}
	from, err := b.openContext(l)
	if err != nil {
		return err
	}
	defer from.Close()
	if _, given := l.flags["checksum"]; given && (len(sources) > 1 || !kubefile.IsURL(sources[0])) {
		return errors.New("--checksum is for one URL")
	}
	for _, source := range sources {
		if kubefile.IsURL(source) && l.Keyword == kubefile.Copy {
			return fmt.Errorf("COPY does not download: write ADD %s", source)
		}
		matches, err := b.fetch(ctx, from, source, l.flags["checksum"])
		if err != nil {
			return err
		}
		to.isFolder = to.isFolder || len(sources) > 1 || len(matches) > 1
		var plain []input
		for _, in := range slices.Concat(matches...) {
			if unpack, err := unpacks(l, source, in); err != nil {
				return err
			} else if !unpack {
				plain = append(plain, in)
			} else if err := b.unpack(ctx, l.arch, in, to); err != nil {
				return fmt.Errorf("%s: %w", in.shown, err)
			}
		}
		if err := b.place(ctx, l.arch, plain, to); err != nil {
			return err
		}
	}
	return nil
}

// fetch returns the files of a URL or of each path that a glob matches.
func (b *build) fetch(ctx context.Context, from *folder, source, checksum string) ([][]input, error) {
	if !kubefile.IsURL(source) {
		return from.match(source)
	}
	in, err := b.download(ctx, source, checksum)
	return [][]input{{in}}, err
}

func (b *build) target(l line) (target, error) {
	written := l.args[len(l.args)-1]
	to := target{path: path.Clean(written), role: image.Role(l.flags["role"])}
	if relative := path.Clean(strings.TrimLeft(written, "/")); written == "" || !fs.ValidPath(relative) {
		return to, fmt.Errorf("the target %q leaves its folder", written)
	}
	if !path.IsAbs(written) {
		to.path = path.Join(image.WorkDir, written)
	}
	to.isFolder = strings.HasSuffix(written, "/") || path.Base(written) == "." || len(image.Under(b.files[l.arch], to.path)) > 0
	if !to.role.Known() {
		return to, fmt.Errorf("--role=%s is unknown: write --role=%s or --role=%s, or leave it out for all hosts", to.role, image.ControlPlanes, image.Nodes)
	}
	if owner, given := l.flags["chown"]; given && !slices.Contains([]string{"0", "0:0", "root", "root:root"}, owner) {
		return to, fmt.Errorf("--chown=%s cannot be honoured: every file belongs to root", owner)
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

// place compresses inputs and adds them to the files of one architecture.
func (b *build) place(ctx context.Context, arch string, inputs []input, to target) error {
	files := make([]image.File, len(inputs))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelFiles)
	for i, in := range inputs {
		group.Go(func() (err error) {
			if err = ctx.Err(); err == nil {
				files[i], err = b.pack(arch, in, to)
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

func (b *build) pack(arch string, in input, to target) (image.File, error) {
	file := image.File{Path: to.path, Mode: in.mode, Role: to.role}
	if to.isFolder || in.inFolder {
		if in.name == "/" {
			return file, fmt.Errorf("%s ends in no file's name: give the target one", in.shown)
		}
		file.Path = path.Join(to.path, in.name)
	}
	onHosts := !strings.HasPrefix(file.Path, image.WorkDir+"/")
	if !onHosts {
		file.Role = image.ControlPlanes
	}
	program, err := examine(in)
	if err != nil {
		return file, err
	}
	if program != nil {
		// Downloads and checkouts on Windows have no bit that says so.
		file.Mode, file.Module = 0o755, program.module
		// A workspace may hold a program for each CPU, and a script that chooses.
		if err := program.runsOn(arch); err != nil && onHosts {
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
	file.Size, file.Digest, file.Blob = packed.Plain.Size, packed.Plain.Digest, packed.Blob
	file.Blob.MediaType = image.FileType
	return file, err
}

// sortFiles divides the files between hosts and workspace.
func (b *build) sortFiles(context.Context) error {
	b.image.Files, b.image.Workspace = map[string][]image.File{}, map[string][]image.File{}
	for _, arch := range b.arches {
		b.image.Files[arch] = []image.File{}
		for _, file := range image.Under(b.files[arch], "") {
			for dir := path.Dir(file.Path); dir != "/"; dir = path.Dir(dir) {
				if _, clash := b.files[arch][dir]; clash {
					return fmt.Errorf("%s: %s is a file, and also the folder of %s: end a target that is a folder with a slash", b.file.Name, dir, file.Path)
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
