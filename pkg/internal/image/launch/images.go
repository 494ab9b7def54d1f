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

// Need is a container image that the workspace names.
type Need struct {
	Name   container.Name
	Origin string
}

// IsYAML reports whether a file's name marks it as a manifest.
func IsYAML(name string) bool {
	return slices.Contains([]string{".yaml", ".yml"}, strings.ToLower(path.Ext(name)))
}

// Needs returns the images of all applications, launched or not, and of the files that commands may
// use: the folders "manifests" and "charts", and lists called "imageList". It fails for an application
// that could not be launched. Of other files it only warns, since a command may read anything.
func Needs(ctx context.Context, img *image.Image, blobs image.Blobs, arch string, warn func(string)) ([]Need, error) {
	w, err := open(ctx, img, blobs, arch, Overrides{})
	if err != nil {
		return nil, err
	}
	s := search{workspace: w, warn: warn}
	for _, app := range w.apps {
		if app.Kind != image.Manifests && app.Kind != image.Chart || len(app.Commands) > 0 {
			err = s.browse(ctx, app.Dir())
		} else {
			err = s.add(w.objects(ctx, app))
		}
		if err != nil {
			return nil, fmt.Errorf("application %s: %w", app.Name, err)
		}
	}
	for _, dir := range []string{"manifests", "charts"} {
		if err := s.browse(ctx, path.Join(image.WorkDir, dir)); err != nil {
			return nil, err
		}
	}
	return s.needs, nil
}

type search struct {
	*workspace
	warn  func(string)
	needs []Need
}

func (s *search) add(objects []manifest.Object, err error) error {
	if err != nil {
		return err
	}
	uses, err := manifest.Images(objects)
	for _, use := range uses {
		s.needs = append(s.needs, Need{Name: use.Name, Origin: use.Origin()})
	}
	return err
}

func (s *search) browse(ctx context.Context, dir string) error {
	for _, file := range image.Under(s.files, dir) {
		var err error
		switch folder, base, chart := path.Dir(file.Path), path.Base(file.Path), s.chartAround(file.Path); {
		case base == "imageList":
			if err := s.addList(ctx, file.Path); err != nil {
				return err
			}
		case chart == folder && base == ChartFile:
			err = s.add(s.renderChart(ctx, path.Base(folder), folder, nil))
		case chart != "":
		case IsPackedChart(base):
			err = s.add(s.renderChart(ctx, path.Base(folder), folder, []string{base}))
		case IsYAML(base):
			err = s.add(s.parse(ctx, file.Path))
		}
		if err != nil {
			s.warn(fmt.Sprintf("no images were taken from %s: %v", shown(file.Path), err))
		}
	}
	return nil
}

// IsPackedChart reports whether a file's name is one that `helm package` gives.
func IsPackedChart(name string) bool { return path.Ext(name) == ".tgz" }

// chartAround returns the folder of the outermost chart that a file is part of, if any.
func (s *search) chartAround(name string) string {
	chart := ""
	for dir := path.Dir(name); dir != "/"; dir = path.Dir(dir) {
		if _, ok := s.files[path.Join(dir, ChartFile)]; ok {
			chart = dir
		}
	}
	return chart
}

func (s *search) addList(ctx context.Context, list string) error {
	data, err := s.read(ctx, list)
	if err != nil {
		return err
	}
	if data, err = textfile.Decode(shown(list), data); err != nil {
		return err
	}
	for i, line := range strings.Split(textfile.UnixLines(data), "\n") {
		line, _, _ = strings.Cut(line, "#")
		if line = strings.TrimSpace(line); line == "" {
			continue
		}
		need := Need{Origin: fmt.Sprintf("%s:%d", shown(list), i+1)}
		if need.Name, err = container.ParseName(line); err != nil {
			return fmt.Errorf("%s: %w", need.Origin, err)
		}
		s.needs = append(s.needs, need)
	}
	return nil
}
