package launch

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/spelling"
)

// FileOverride changes or adds one of the image's files under image.WorkDir.
type FileOverride struct {
	// Path is relative to the directory of Application, or, if that is empty, to image.WorkDir.
	Application, Path string
	// Merges is set if the override adds to a file's content.
	Merges bool
	// Change returns the file's new content. old is nil if the image has no such file.
	Change func(old []byte) ([]byte, error)
}

func (w *workspace) overrideFile(ctx context.Context, override FileOverride, mergeNeedsFile bool) error {
	dir := image.WorkDir
	if override.Application != "" {
		app, err := w.findApplication(override.Application)
		if err != nil {
			return err
		}
		dir = app.Dir()
	}
	name := path.Join(dir, override.Path)
	if !strings.HasPrefix(name, dir+"/") {
		return fmt.Errorf("the path is outside %s", dir)
	}
	name, isValues := w.resolveValuesFile(name)
	var data []byte
	var err error
	if _, exists := w.files[name]; exists {
		if data, err = w.read(ctx, name); err != nil {
			return err
		}
	} else if mergeNeedsFile && override.Merges && !isValues {
		return fmt.Errorf("the image has no such file to merge into: %s", w.suggestPath(dir, override.Path))
	}
	if data, err = override.Change(data); err != nil {
		return err
	}
	return w.write(name, w.files[name].Mode, data)
}

// resolveValuesFile returns where the file is stored that a user names as if it were in a chart's directory.
// values.yaml means the last of the application's values files, so that a FileOverride takes precedence over them all.
func (w *workspace) resolveValuesFile(name string) (stored string, isValues bool) {
	for _, app := range w.apps {
		if (app.Kind != image.Chart && !app.PerPool) || app.Dir() != path.Dir(name) {
			continue
		}
		for _, file := range slices.Backward(app.ValuesFiles) {
			if path.Base(name) == ValuesFile || path.Base(name) == path.Base(file) {
				return path.Join(app.Dir(), file), true
			}
		}
		return name, path.Base(name) == ValuesFile
	}
	return name, false
}

// suggestPath returns the next step for a path that does not exist in dir.
func (w *workspace) suggestPath(dir, written string) string {
	var paths []string
	for _, file := range image.FilesUnder(w.files, dir) {
		paths = append(paths, strings.TrimPrefix(file.Path, dir+"/"))
	}
	for _, app := range w.apps {
		if app.Dir() == dir && app.Kind == image.Chart {
			paths = append(paths, ValuesFile)
		}
	}
	likely := spelling.Nearest(written, paths)
	if i := slices.IndexFunc(paths, func(other string) bool { return path.Base(other) == path.Base(written) }); likely == "" && i >= 0 {
		likely = paths[i]
	}
	if likely == "" {
		return "correct the path, or use the strategy overwrite to create the file"
	}
	return fmt.Sprintf("did you mean %s?", likely)
}
