package launch

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"helm.sh/helm/v4/pkg/chart/common"
	"helm.sh/helm/v4/pkg/chart/loader/archive"
	chart "helm.sh/helm/v4/pkg/chart/v2"
	"helm.sh/helm/v4/pkg/chart/v2/loader"
	chartutil "helm.sh/helm/v4/pkg/chart/v2/util"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/json"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/manifest"
	"github.com/yurtadm/yurtadm/pkg/internal/textfile"
)

// The file that identifies a chart, and the file that sets its values.
const (
	ChartFile  = "Chart.yaml"
	ValuesFile = "values.yaml"
)

// Chart is a Helm chart with the values that override its own.
type Chart struct {
	// Namespace is the namespace of its release.
	Namespace string
	// CRDs is the YAML of its directory crds, and of those of its enabled subcharts.
	CRDs string

	// A chart has either files or an archive.
	files   []*archive.BufferedFile
	archive []byte
	// values are in the order of `helm install --values`.
	values     []*archive.BufferedFile
	containers []image.ContainerImage
	// poolValues is set for a per-pool application, and overrides all other values.
	poolValues []byte
	// isPreview is set while a per-pool application is rendered for no real pool, and so without a pool's values.
	isPreview bool
}

// Load returns the chart and the merged values files. Each call returns new copies, because Helm changes both.
func (c *Chart) Load() (*chart.Chart, map[string]any, error) {
	values := common.Values{}
	for _, file := range c.values {
		more, err := parseValues(file)
		if err != nil {
			return nil, nil, err
		}
		values = loader.MergeMaps(values, more)
	}
	loaded, err := c.loadFiles()
	if err != nil || c.poolValues == nil {
		return loaded, values, err
	}
	// Unlike Helm's loader, this keeps integers, which a template would otherwise print as in 1.234567e+06.
	var own map[string]any
	err = json.Unmarshal(c.poolValues, &own)
	loaded.Schema = allowPoolValues(loaded.Schema) // The chart's schema must accept the value that yurtadm adds.
	return loaded, loader.MergeMaps(values, own), err
}

func (c *Chart) loadFiles() (*chart.Chart, error) {
	if c.archive != nil {
		return loader.LoadArchive(bytes.NewReader(c.archive))
	}
	return loader.LoadFiles(c.files)
}

func parseValues(file *archive.BufferedFile) (common.Values, error) {
	text, err := textfile.Decode(file.Name, file.Data)
	if err != nil {
		return nil, err
	}
	values, err := loader.LoadValues(strings.NewReader(textfile.UnixLines(text)))
	if err != nil {
		return nil, fmt.Errorf("%s must be a YAML mapping of values: %w", file.Name, err)
	}
	if values["apiVersion"] != nil && values["kind"] != nil && values["metadata"] != nil {
		return nil, fmt.Errorf("%s is a Kubernetes object, not a values file: move it to the chart's templates, or to an APP of its own", file.Name)
	}
	return values, nil
}

// PostRender adds a digest to each of the objects' images that the cluster image contains. In a per-pool application
// it also makes StatefulSets keep their volumes, because such an application can be uninstalled automatically.
func (c *Chart) PostRender(objects []manifest.Object) error {
	for _, object := range objects {
		if c.poolValues != nil && object.GetKind() == "StatefulSet" {
			unstructured.RemoveNestedField(object.Object, "spec", "persistentVolumeClaimRetentionPolicy", "whenDeleted")
		}
	}
	_, _, err := pinImages(c.containers, objects)
	return err
}

// readChart reads the chart in the directory dir, or the packaged chart that app.Files names in it.
func (w *workspace) readChart(ctx context.Context, dir string, app image.Application) (*Chart, error) {
	c := &Chart{Namespace: cmp.Or(app.Namespace, metav1.NamespaceDefault), containers: w.image.Containers}
	contents := map[string][]byte{}
	for _, file := range image.FilesUnder(w.files, dir) {
		data, err := w.read(ctx, file.Path)
		if err != nil {
			return nil, err
		}
		name := strings.TrimPrefix(file.Path, dir+"/")
		if contents[name] = data; !slices.Contains(app.ValuesFiles, name) {
			// As in Helm, only a UTF-8 byte order mark is removed, because a chart may contain binary files.
			c.files = append(c.files, &archive.BufferedFile{Name: name, Data: bytes.TrimPrefix(data, []byte("\ufeff"))})
		}
	}
	valuesFiles := app.ValuesFiles
	if len(app.Files) > 0 {
		// A values.yaml beside a packaged chart is not part of that chart. A Clusterfile can add one.
		c.files, c.archive, valuesFiles = nil, contents[app.Files[0]], slices.Concat([]string{ValuesFile}, valuesFiles)
	}
	for _, name := range valuesFiles {
		c.values = append(c.values, &archive.BufferedFile{Name: path.Base(name), Data: contents[name]})
	}
	return c, nil
}

// chartStep renders a chart without a cluster, to find its errors and images before anything is installed.
func (w *workspace) chartStep(ctx context.Context, app image.Application) (Step, error) {
	c, rendered, err := w.renderChart(ctx, app.Dir(), app)
	if err != nil {
		return Step{}, err
	}
	step, err := w.manifestStep(app, rendered.installOrder())
	// Images from an earlier yurtadm can have a name that no release may have. Their objects are applied without Helm.
	if err != nil || chartutil.ValidateReleaseName(app.Name) != nil {
		return step, err
	}
	_, missing, err := pinImages(c.containers, rendered.nonInstallHooks)
	if err != nil {
		return step, err
	}
	step.Chart, step.MissingImages = c, append(step.MissingImages, missing...)
	if c.CRDs, err = manifest.Encode(rendered.crds); err != nil {
		return step, err
	}
	step.Manifest, err = manifest.Encode(rendered.objects)
	return step, err
}
