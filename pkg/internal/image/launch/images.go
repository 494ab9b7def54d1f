package launch

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/container"
	"github.com/yurtadm/yurtadm/pkg/internal/image/manifest"
	"github.com/yurtadm/yurtadm/pkg/internal/textfile"
)

// RequiredImage is a container image that a cluster image's file under image.WorkDir refers to.
type RequiredImage struct {
	Name container.Name
	// Location is where the reference is, as "file:line".
	Location string
}

// IsYAML reports whether a file name has a YAML extension.
func IsYAML(name string) bool {
	return slices.Contains([]string{".yaml", ".yml"}, strings.ToLower(path.Ext(name)))
}

// RequiredImages returns the images of all applications, launched or not, and of the files that commands may use:
// the directories "manifests" and "charts", and files named "imageList". It fails for an application that could
// not be launched. For other invalid files it only warns, because a command may read any format.
func RequiredImages(ctx context.Context, img *image.Image, blobs image.Blobs, arch string, warn func(string)) ([]RequiredImage, error) {
	w, err := newWorkspace(ctx, img, blobs, arch, Overrides{})
	if err != nil {
		return nil, err
	}
	s := imageFinder{workspace: w, warn: warn}
	for _, app := range w.apps {
		switch {
		case app.PerPool:
			_, rendered, previewErr := w.previewPoolChart(ctx, app)
			err = s.add(rendered.all(), previewErr)
		case len(app.Commands) == 0 && app.Kind == image.Manifests:
			err = s.add(w.loadManifests(ctx, app))
		case len(app.Commands) == 0 && app.Kind == image.Chart:
			err = s.addChart(ctx, app.Dir(), app)
		default:
			err = s.scanDirectory(ctx, app.Dir())
		}
		if err != nil {
			return nil, fmt.Errorf("application %s: %w", app.Name, err)
		}
	}
	for _, dir := range []string{"manifests", "charts"} {
		if err := s.scanDirectory(ctx, path.Join(image.WorkDir, dir)); err != nil {
			return nil, err
		}
	}
	return s.images, nil
}

type imageFinder struct {
	*workspace
	warn   func(string)
	images []RequiredImage
}

func (s *imageFinder) add(objects []manifest.Object, err error) error {
	if err != nil {
		return err
	}
	refs, err := manifest.FindImages(objects)
	for _, ref := range refs {
		s.images = append(s.images, RequiredImage{Name: ref.Name, Location: ref.Location()})
	}
	return err
}

func (s *imageFinder) addChart(ctx context.Context, dir string, app image.Application) error {
	_, rendered, err := s.renderChart(ctx, dir, app)
	return s.add(rendered.all(), err)
}

func (s *imageFinder) scanDirectory(ctx context.Context, dir string) error {
	for _, file := range image.FilesUnder(s.files, dir) {
		var err error
		switch parent, base, chart := path.Dir(file.Path), path.Base(file.Path), s.enclosingChart(file.Path); {
		case base == "imageList":
			if err := s.addImageList(ctx, file.Path); err != nil {
				return err
			}
		case chart == parent && base == ChartFile:
			err = s.addChart(ctx, parent, image.Application{Name: path.Base(parent)})
		case chart != "":
		case IsPackagedChart(base):
			err = s.addChart(ctx, parent, image.Application{Name: path.Base(parent), Files: []string{base}})
		case IsYAML(base):
			err = s.add(s.parse(ctx, file.Path))
		}
		if err != nil {
			s.warn(fmt.Sprintf("skipped the images in %s: %v", displayPath(file.Path), err))
		}
	}
	return nil
}

// IsPackagedChart reports whether a file name has the extension that `helm package` uses.
func IsPackagedChart(name string) bool { return path.Ext(name) == ".tgz" }

// enclosingChart returns the directory of the outermost chart that a file is part of, if any.
func (s *imageFinder) enclosingChart(name string) string {
	chart := ""
	for dir := path.Dir(name); dir != "/"; dir = path.Dir(dir) {
		if _, ok := s.files[path.Join(dir, ChartFile)]; ok {
			chart = dir
		}
	}
	return chart
}

func (s *imageFinder) addImageList(ctx context.Context, list string) error {
	data, err := s.read(ctx, list)
	if err != nil {
		return err
	}
	if data, err = textfile.Decode(displayPath(list), data); err != nil {
		return err
	}
	for i, line := range strings.Split(textfile.UnixLines(data), "\n") {
		line, _, _ = strings.Cut(line, "#")
		if line = strings.TrimSpace(line); line == "" {
			continue
		}
		required := RequiredImage{Location: fmt.Sprintf("%s:%d", displayPath(list), i+1)}
		if required.Name, err = container.ParseName(line); err != nil {
			return fmt.Errorf("%s: %w", required.Location, err)
		}
		s.images = append(s.images, required)
	}
	return nil
}
