package builder

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"

	"github.com/moby/patternmatcher"
	"github.com/moby/patternmatcher/ignorefile"

	"github.com/yurtadm/yurtadm/pkg/internal/textfile"
)

const ignoreFile = ".dockerignore"

// inputFile is one file that an instruction reads.
type inputFile struct {
	// displayName is the file's name in errors.
	displayName string
	// name is its base name, or its path relative to the directory that the instruction names.
	name string
	// fromDirectory is set if the instruction named a directory, and not this file.
	fromDirectory bool
	// mode is 0755 or 0644, as the other bits differ from checkout to checkout.
	mode fs.FileMode
	size int64
	open func() (*os.File, error)
	// symlinkTarget is the target of a symbolic link that is not followed.
	symlinkTarget string
}

func (in inputFile) write(w io.Writer) error {
	file, err := in.open()
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = io.Copy(w, file)
	return err
}

// buildContext is a directory that sources are read from. Paths and links cannot escape from it.
type buildContext struct {
	root    *os.Root
	ignored *patternmatcher.PatternMatcher
	// keepLinks keeps the symbolic links under a directory as links, instead of following them.
	keepLinks bool
	// lockFileInfo identifies Kubefile.lock. Globs and directories skip it, or the build that writes it would differ
	// from the next.
	lockFileInfo fs.FileInfo
}

func isFile(name string) bool {
	info, err := os.Stat(name)
	return err == nil && !info.IsDir()
}

// openContext opens the build context that --from names, or the main one.
func (b *build) openContext(l expandedInstruction) (*buildContext, error) {
	dir := b.opts.Dir
	if name, given := l.flags["from"]; given {
		if dir = b.opts.Contexts[name]; dir == "" {
			return nil, fmt.Errorf("--from=%s is not a known build context: pass --build-context %[1]s=DIR", name)
		}
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	f := &buildContext{root: root}
	f.lockFileInfo, _ = os.Stat(b.lockFile.path) // it may not exist
	data, err := root.ReadFile(ignoreFile)
	if errors.Is(err, fs.ErrNotExist) {
		return f, nil
	}
	if err == nil {
		f.ignored, err = parseIgnoreFile(data)
	}
	if err != nil {
		root.Close()
		return nil, err
	}
	return f, nil
}

func parseIgnoreFile(data []byte) (matcher *patternmatcher.PatternMatcher, err error) {
	text, err := textfile.Decode(ignoreFile, data)
	if err != nil {
		return nil, err
	}
	patterns, err := ignorefile.ReadAll(strings.NewReader(textfile.UnixLines(text)))
	if err == nil {
		matcher, err = patternmatcher.New(patterns)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", ignoreFile, err)
	}
	return matcher, nil
}

func (f *buildContext) Close() error { return f.root.Close() }

// match returns the files of each path that a glob matches, sorted. At least one path has a file.
func (f *buildContext) match(pattern string) ([][]inputFile, error) {
	clean := path.Clean(strings.TrimLeft(pattern, "/"))
	if pattern == "" || !fs.ValidPath(clean) {
		return nil, fmt.Errorf("the source %q is outside the build context %s: add another directory with --build-context", pattern, f.root.Name())
	}
	names := []string{clean}
	if _, err := f.root.Lstat(clean); errors.Is(err, fs.ErrNotExist) || err != nil && strings.ContainsAny(clean, "*?[") {
		if names, err = fs.Glob(f.root.FS(), clean); err != nil {
			return nil, fmt.Errorf("%s: %w", pattern, err)
		}
	}
	var matches [][]inputFile
	for _, name := range names {
		inputs, err := f.walk(name, "")
		if err != nil {
			return nil, err
		}
		if len(inputs) > 0 {
			matches = append(matches, inputs)
		}
	}
	if len(matches) == 0 {
		return nil, fmt.Errorf("%s matches no file in %s", pattern, f.root.Name())
	}
	return matches, nil
}

func (f *buildContext) walk(top, relative string) ([]inputFile, error) {
	name := path.Join(top, relative)
	in := inputFile{displayName: path.Join(f.root.Name(), name), name: relative, fromDirectory: relative != ""}
	if !in.fromDirectory {
		in.name = path.Base(name)
	}
	ignored := false
	if f.ignored != nil && name != "." {
		var err error
		if ignored, err = f.ignored.MatchesOrParentMatches(name); err != nil || ignored && !f.ignored.Exclusions() {
			return nil, err
		}
	}
	stat := f.root.Stat
	if f.keepLinks && in.fromDirectory {
		stat = f.root.Lstat
	}
	info, err := stat(name)
	switch {
	case ignored && (err != nil || !info.IsDir()), err == nil && os.SameFile(info, f.lockFileInfo):
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("%s cannot be read, or is a link that points outside the build context: %w", in.displayName, err)
	case info.IsDir():
		return f.walkDirectory(top, relative)
	case info.Mode()&fs.ModeSymlink != 0:
		in.symlinkTarget, err = f.root.Readlink(name)
		return []inputFile{in}, err
	case !info.Mode().IsRegular():
		return nil, fmt.Errorf("%s is neither a file nor a directory", in.displayName)
	}
	in.mode, in.size, in.open = 0o644, info.Size(), func() (*os.File, error) { return f.root.Open(name) }
	if info.Mode()&0o100 != 0 {
		in.mode = 0o755
	}
	return []inputFile{in}, nil
}

func (f *buildContext) walkDirectory(top, relative string) ([]inputFile, error) {
	entries, err := fs.ReadDir(f.root.FS(), path.Join(top, relative))
	if err != nil {
		return nil, err
	}
	var inputs []inputFile
	for _, entry := range entries {
		more, err := f.walk(top, path.Join(relative, entry.Name()))
		if err != nil {
			return nil, err
		}
		inputs = append(inputs, more...)
	}
	return inputs, nil
}
