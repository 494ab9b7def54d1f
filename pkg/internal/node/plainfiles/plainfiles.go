// Package plainfiles copies a release's plain files to their paths on the host, and backs up the files that they
// replace.
package plainfiles

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/yurtadm/yurtadm/pkg/internal/atomicfile"
	"github.com/yurtadm/yurtadm/pkg/internal/node/durable"
	"github.com/yurtadm/yurtadm/pkg/internal/node/fetch"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/release"
)

// ErrNotDownloaded means that the release does not have a file's content yet, as while the host joins.
var ErrNotDownloaded = errors.New("it has not been downloaded")

// Host is the host whose files are under Root. Each of its changes can be interrupted and repeated.
type Host struct{ Root string }

// Check changes nothing, and returns an error for the first thing that Install would change.
func (h Host) Check(r release.Release) error {
	listed, err := h.readList()
	if err != nil {
		return err
	}
	if dropped := droppedPaths(listed, r); len(dropped) > 0 {
		return fmt.Errorf("%s is left over from another release", dropped[0])
	}
	for _, file := range r.PlainFiles() {
		if !slices.Contains(listed, file.Path) || !h.rooted(fetch.TargetFile(file)).Matches() {
			return fmt.Errorf("%s is missing or differs", file.Path)
		}
	}
	return nil
}

// Install makes the host have exactly the release's plain files.
func (h Host) Install(ctx context.Context, r release.Release) error {
	listed, err := h.readList()
	if err != nil {
		return err
	}
	for _, path := range droppedPaths(listed, r) {
		if err := copyOrRemove(ctx, h.backupPath(path), filepath.Join(h.Root, path)); err != nil {
			return fmt.Errorf("remove %s: %w", path, err)
		}
		listed = slices.DeleteFunc(listed, func(other string) bool { return other == path })
		if err := h.writeList(listed); err != nil {
			return err
		}
		if err := os.RemoveAll(h.backupPath(path)); err != nil {
			return err
		}
	}
	for _, file := range r.PlainFiles() {
		target, source := h.rooted(fetch.TargetFile(file)), filepath.Join(h.Root, r.Dir(), release.PlainFilesDir, file.Path)
		if _, err := os.Stat(source); errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("install %s: %w", file.Path, ErrNotDownloaded)
		}
		if !slices.Contains(listed, file.Path) {
			if err := copyOrRemove(ctx, target.Path, h.backupPath(file.Path)); err != nil {
				return fmt.Errorf("back up %s: %w", file.Path, err)
			}
			listed = append(listed, file.Path)
			if err := h.writeList(listed); err != nil {
				return err
			}
		}
		// A copy, because editing a hard link would damage the release.
		if _, err := target.Ensure(func() (io.ReadCloser, error) { return os.Open(source) }); err != nil {
			return err
		}
	}
	return nil
}

func droppedPaths(listed []string, r release.Release) []string {
	wanted := map[string]bool{}
	for _, file := range r.PlainFiles() {
		wanted[file.Path] = true
	}
	return slices.DeleteFunc(slices.Clone(listed), func(path string) bool { return wanted[path] })
}

func (h Host) rooted(file durable.File) durable.File {
	file.Path = filepath.Join(h.Root, file.Path)
	return file
}

func (h Host) backupPath(path string) string {
	return filepath.Join(h.Root, nodeconfig.PlainFileBackups, path)
}

// readList returns the paths of the plain files that are installed.
func (h Host) readList() ([]string, error) {
	data, err := os.ReadFile(filepath.Join(h.Root, nodeconfig.PlainFilesList))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	lines := strings.Split(strings.TrimSuffix(string(data), "\n"), "\n")
	if lines[0] != nodeconfig.PlainFilesFormat {
		return nil, fmt.Errorf("%s does not start with %q: upgrade this host's programs, or repair the file", nodeconfig.PlainFilesList, nodeconfig.PlainFilesFormat)
	}
	return lines[1:], nil
}

func (h Host) writeList(paths []string) error {
	text := strings.Join(append([]string{nodeconfig.PlainFilesFormat}, paths...), "\n") + "\n"
	_, err := durable.Write(filepath.Join(h.Root, nodeconfig.PlainFilesList), 0o644, []byte(text))
	return err
}

// copyOrRemove atomically copies a file or a symbolic link. If the source is missing, it removes the destination.
func copyOrRemove(ctx context.Context, from, to string) error {
	info, err := os.Lstat(from)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		if _, err := os.Lstat(to); errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return atomicfile.Remove(to)
	case err != nil:
		return err
	case info.IsDir():
		return errors.New("it is a directory: move it away, or change the path in the image")
	}
	// Only root may enter a new backup directory: the original's directory may have been all that protected it.
	mode := fs.FileMode(0o755)
	if strings.Contains(to, nodeconfig.PlainFileBackups) {
		mode = 0o700
	}
	if err := atomicfile.MkdirAll(filepath.Dir(to), mode); err != nil {
		return err
	}
	// cp keeps the owner, the times, ACLs and the SELinux label.
	temp := filepath.Join(filepath.Dir(to), "."+filepath.Base(to)+".part")
	if out, err := exec.CommandContext(ctx, "cp", "-aT", "--remove-destination", from, temp).CombinedOutput(); err != nil {
		return errors.Join(fmt.Errorf("%w: %s", err, strings.TrimSpace(string(out))), os.RemoveAll(temp))
	}
	if info.Mode().IsRegular() {
		if err := atomicfile.Sync(temp); err != nil {
			return err
		}
	}
	if err := os.Rename(temp, to); err != nil {
		return err
	}
	return atomicfile.Sync(filepath.Dir(to))
}
