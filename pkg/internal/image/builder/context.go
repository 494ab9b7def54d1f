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

// input is one file that an instruction reads.
type input struct {
	// shown names the file in errors.
	shown string
	// name is its base name, or its path beneath the folder that was named.
	name string
	// inFolder is set if the instruction named a folder, and not this file.
	inFolder bool
	// mode is 0755 or 0644, as the other bits differ from checkout to checkout.
	mode fs.FileMode
	size int64
	open func() (*os.File, error)
	// link is the target of a symbolic link that is kept as one.
	link string
}

func (in input) write(w io.Writer) error {
	file, err := in.open()
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = io.Copy(w, file)
	return err
}

// folder is a build context. No path and no link leads out of it.
type folder struct {
	root    *os.Root
	ignored *patternmatcher.PatternMatcher
	// keepLinks makes the links beneath a folder inputs of their own, where otherwise they are followed.
	keepLinks bool
	// lock is the lock file, which no glob or folder takes in: the build that writes it would differ from the next.
	lock fs.FileInfo
}

func isFile(name string) bool {
	info, err := os.Stat(name)
	return err == nil && !info.IsDir()
}

// openContext opens the folder that the line's --from names, or the main one.
func (b *build) openContext(l line) (*folder, error) {
	dir := b.opts.Dir
	if name, given := l.flags["from"]; given {
		if dir = b.opts.Contexts[name]; dir == "" {
			return nil, fmt.Errorf("--from=%s names no context: pass --build-context %[1]s=DIR", name)
		}
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	f := &folder{root: root}
	f.lock, _ = os.Stat(b.lock.path) // there may be none
	data, err := root.ReadFile(ignoreFile)
	if errors.Is(err, fs.ErrNotExist) {
		return f, nil
	}
	if err == nil {
		f.ignored, err = parseIgnored(data)
	}
	if err != nil {
		root.Close()
		return nil, err
	}
	return f, nil
}

func parseIgnored(data []byte) (matcher *patternmatcher.PatternMatcher, err error) {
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

func (f *folder) Close() error { return f.root.Close() }

// match returns the files of each path that a glob matches, sorted. At least one path has a file.
func (f *folder) match(pattern string) ([][]input, error) {
	clean := path.Clean(strings.TrimLeft(pattern, "/"))
	if pattern == "" || !fs.ValidPath(clean) {
		return nil, fmt.Errorf("the source %q leaves the context %s: name another folder with --build-context", pattern, f.root.Name())
	}
	names := []string{clean}
	if _, err := f.root.Lstat(clean); errors.Is(err, fs.ErrNotExist) || err != nil && strings.ContainsAny(clean, "*?[") {
		if names, err = fs.Glob(f.root.FS(), clean); err != nil {
			return nil, fmt.Errorf("%s: %w", pattern, err)
		}
	}
	var matches [][]input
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

func (f *folder) walk(top, beneath string) ([]input, error) {
	name := path.Join(top, beneath)
	in := input{shown: path.Join(f.root.Name(), name), name: beneath, inFolder: beneath != ""}
	if !in.inFolder {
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
	if f.keepLinks && in.inFolder {
		stat = f.root.Lstat
	}
	info, err := stat(name)
	switch {
	case ignored && (err != nil || !info.IsDir()), err == nil && os.SameFile(info, f.lock):
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("%s cannot be read, or is a link that leaves the context: %w", in.shown, err)
	case info.IsDir():
		return f.walkFolder(top, beneath)
	case info.Mode()&fs.ModeSymlink != 0:
		in.link, err = f.root.Readlink(name)
		return []input{in}, err
	case !info.Mode().IsRegular():
		return nil, fmt.Errorf("%s is neither a file nor a folder", in.shown)
	}
	in.mode, in.size, in.open = 0o644, info.Size(), func() (*os.File, error) { return f.root.Open(name) }
	if info.Mode()&0o100 != 0 {
		in.mode = 0o755
	}
	return []input{in}, nil
}

func (f *folder) walkFolder(top, beneath string) ([]input, error) {
	entries, err := fs.ReadDir(f.root.FS(), path.Join(top, beneath))
	if err != nil {
		return nil, err
	}
	var inputs []input
	for _, entry := range entries {
		more, err := f.walk(top, path.Join(beneath, entry.Name()))
		if err != nil {
			return nil, err
		}
		inputs = append(inputs, more...)
	}
	return inputs, nil
}
