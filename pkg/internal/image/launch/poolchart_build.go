package launch

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"helm.sh/helm/v4/pkg/chart/loader/archive"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/container"
	"github.com/yurtadm/yurtadm/pkg/internal/image/manifest"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/textfile"
)

// previewPool is the name of the pool for which a chart is rendered before any real one is known.
const previewPool = "example-pool"

// helmObjectPattern matches a template action that reads Helm's values or release.
var helmObjectPattern = regexp.MustCompile(`\{\{[^}]*\.(Values|Release)\b`)

// PoolCharts returns the per-pool applications that an image launches. It ignores overrides for other applications,
// because a pool's image need not have those of the cluster's.
func PoolCharts(ctx context.Context, img *image.Image, blobs image.Blobs, overrides Overrides) (charts []*PoolChart, err error) {
	perPool := *img
	if perPool.Applications = overrides.PoolApplications(img); len(perPool.Applications) == 0 {
		return nil, nil
	}
	arch := img.Architectures()[0] // One Helm release serves all nodes of a pool.
	perPool.Workspace = map[string][]image.File{arch: lists.Filter(img.Workspace[arch], func(file image.File) bool {
		return slices.ContainsFunc(perPool.Applications, func(app image.Application) bool { return strings.HasPrefix(file.Path, app.Dir()+"/") })
	})}
	w, err := newWorkspace(ctx, &perPool, blobs, arch, overrides.LimitedTo(perPool.Applications))
	if err != nil {
		return nil, err
	}
	for _, app := range w.apps {
		chart, _, err := w.previewPoolChart(ctx, app)
		if err != nil {
			return nil, fmt.Errorf("application %s of image %s: %w", app.Name, img.Name, err)
		}
		charts = append(charts, chart)
	}
	return charts, nil
}

// PoolApplications returns the per-pool applications that an image launches with these overrides.
func (o Overrides) PoolApplications(img *image.Image) []image.Application {
	launched, _ := o.selectLaunch(img)
	return lists.Filter(img.Applications, func(app image.Application) bool { return app.PerPool && slices.Contains(launched, app.Name) })
}

// ClusterApplications returns the image's cluster-wide applications that are launched.
func (o Overrides) ClusterApplications(img *image.Image) []image.Application {
	launched, _ := o.selectLaunch(img)
	return lists.Filter(img.Applications, func(app image.Application) bool { return !app.PerPool && slices.Contains(launched, app.Name) })
}

// LimitedTo returns the overrides without those for other applications.
func (o Overrides) LimitedTo(applications []image.Application) Overrides {
	isOther := func(name string) bool {
		return !slices.ContainsFunc(applications, func(app image.Application) bool { return app.Name == name })
	}
	o.AppEnv, o.AppCommands = maps.Clone(o.AppEnv), maps.Clone(o.AppCommands)
	maps.DeleteFunc(o.AppEnv, func(name string, _ map[string]string) bool { return isOther(name) })
	maps.DeleteFunc(o.AppCommands, func(name string, _ []string) bool { return isOther(name) })
	o.Files = lists.Filter(o.Files, func(override FileOverride) bool { return override.Application == "" || !isOther(override.Application) })
	return o
}

// previewPoolChart reads a per-pool application, and renders it for a pool without values, to find its errors and images.
func (w *workspace) previewPoolChart(ctx context.Context, app image.Application) (p *PoolChart, rendered renderedChart, err error) {
	if len(app.Commands) > 0 {
		return nil, rendered, errors.New("a per-pool application cannot be installed by a command: remove its cmds")
	}
	if p, err = w.readPoolChart(ctx, app); err != nil {
		return nil, rendered, err
	}
	c, err := p.chartFor(Pool{Name: previewPool}, nil)
	if err != nil {
		return nil, rendered, err
	}
	c.isPreview = true
	if rendered, err = c.render(app.Name, w.image.Kubernetes); err != nil {
		if strings.Contains(err.Error(), "nil pointer") {
			err = fmt.Errorf("%w\nif it reads a value that only pools set, give that a default in a values file", err)
		}
		return nil, rendered, err
	}
	if err := cmp.Or(checkNamespaces(rendered.all(), c.Namespace), checkClusterScoped(rendered.objects)); err != nil {
		return nil, rendered, err
	}
	return p, rendered, p.setVersionAndImages(c, rendered, w.image.Containers)
}

func (w *workspace) readPoolChart(ctx context.Context, app image.Application) (*PoolChart, error) {
	manifests := app.Files
	if app.Kind == image.Manifests {
		app.Files = nil
	}
	c, err := w.readChart(ctx, app.Dir(), app)
	if err == nil && app.Kind == image.Manifests {
		c.files, err = wrapManifests(app.Name, manifests, c.files)
	}
	if err != nil {
		return nil, err
	}
	fromHelm := func(file *archive.BufferedFile) ChartFileData { return ChartFileData{file.Name, file.Data} }
	return &PoolChart{
		Format: poolChartFormat, Name: app.Name, PoolSelector: app.PoolSelector,
		Files: lists.Map(c.files, fromHelm), Archive: c.archive, ValuesFiles: lists.Map(c.values, fromHelm),
	}, nil
}

// wrapManifests returns the files of a chart that has these manifests as its templates. One that does not read Helm's
// values may have braces for another program, such as Prometheus, and those stay text.
func wrapManifests(name string, manifests []string, files []*archive.BufferedFile) ([]*archive.BufferedFile, error) {
	wrapped := []*archive.BufferedFile{{Name: ChartFile, Data: fmt.Appendf(nil, "apiVersion: v2\nname: %q\nversion: 0.0.0\n", name)}}
	for _, file := range files {
		at := slices.Index(manifests, file.Name)
		if at < 0 {
			if file.Name == ValuesFile { // A Clusterfile has added it.
				wrapped = append(wrapped, file)
			}
			continue
		}
		data, err := textfile.DecodeUTF8(file.Name, file.Data)
		if err != nil {
			return nil, err
		}
		text := textfile.UnixLines(data)
		if !helmObjectPattern.MatchString(text) {
			if _, err := manifest.Parse(file.Name, data); err != nil {
				return nil, err
			}
			text = strings.ReplaceAll(text, "{{", `{{"{{"}}`)
		}
		wrapped = append(wrapped, &archive.BufferedFile{Name: fmt.Sprintf("templates/%03d-%s", at, path.Base(file.Name)), Data: []byte(text)})
	}
	return wrapped, nil
}

// defineVariables returns a Helm template that can also read the variables which it mentions, as in {{ .PORT }}.
func defineVariables(text []byte, env map[string]string) []byte {
	var definitions []byte
	for _, name := range slices.Sorted(maps.Keys(env)) {
		if bytes.Contains(text, []byte(name)) {
			definitions = fmt.Appendf(definitions, "{{ $_ := set $ %q %q }}", name, env[name])
		}
	}
	return append(definitions, bytes.TrimPrefix(text, []byte("\ufeff"))...)
}

// checkClusterScoped rejects the common objects without a namespace that would have the same name in every pool.
func checkClusterScoped(objects []manifest.Object) error {
	for _, object := range objects {
		if !strings.Contains(object.GetName(), previewPool) && slices.Contains([]string{
			"Namespace", "CustomResourceDefinition", "ClusterRole", "ClusterRoleBinding", "PersistentVolume", "StorageClass", "PriorityClass",
			"IngressClass", "RuntimeClass", "MutatingWebhookConfiguration", "ValidatingWebhookConfiguration",
		}, object.GetKind()) {
			return fmt.Errorf("%s: %s %s has no namespace, so only one pool could have it: put {{ .Release.Namespace }} in its name, or move it to a MANIFEST",
				object.Location(), object.GetKind(), object.GetName())
		}
	}
	return nil
}

// setVersionAndImages sets the version and the containers. Those are the ones that the preview uses or a file mentions, because a
// pool's values may enable more. With all of the image's, every new cluster image would be a new revision.
func (p *PoolChart) setVersionAndImages(c *Chart, rendered renderedChart, bundled []image.ContainerImage) error {
	loaded, err := c.loadFiles()
	if err != nil {
		return err
	}
	refs, err := manifest.FindImages(rendered.all())
	if err != nil {
		return err
	}
	texts := lists.Map(p.ValuesFiles, func(file ChartFileData) []byte { return file.Data })
	for _, file := range loaded.Raw {
		texts = append(texts, file.Data)
	}
	p.Containers = lists.Filter(bundled, func(candidate image.ContainerImage) bool {
		repository := container.Repository(candidate)
		shortName := strings.TrimPrefix(strings.TrimPrefix(repository, "docker.io/"), "library/")
		return slices.ContainsFunc(refs, func(ref manifest.ImageRef) bool { return ref.Name.Repository == repository }) ||
			slices.ContainsFunc(texts, func(text []byte) bool { return bytes.Contains(text, []byte(shortName)) })
	})

	// A name without a tag has a version only once it is pinned. The caller still needs the names as they are written.
	pinned := lists.Map(rendered.objects, func(object manifest.Object) manifest.Object {
		object.Unstructured = *object.DeepCopy()
		return object
	})
	if _, _, err := pinImages(p.Containers, pinned); err != nil {
		return err
	}
	p.Version = loaded.Metadata.AppVersion
	for _, template := range manifest.PodTemplates(pinned) {
		p.Version = cmp.Or(p.Version, apps.Version(&template))
	}
	p.Version = cmp.Or(p.Version, loaded.Metadata.Version)
	return nil
}
