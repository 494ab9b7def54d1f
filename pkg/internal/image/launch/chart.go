package launch

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"helm.sh/helm/v4/pkg/chart/common"
	valuesutil "helm.sh/helm/v4/pkg/chart/common/util"
	"helm.sh/helm/v4/pkg/chart/loader/archive"
	chart "helm.sh/helm/v4/pkg/chart/v2"
	"helm.sh/helm/v4/pkg/chart/v2/loader"
	chartutil "helm.sh/helm/v4/pkg/chart/v2/util"
	"helm.sh/helm/v4/pkg/engine"
	release "helm.sh/helm/v4/pkg/release/v1"
	releaseutil "helm.sh/helm/v4/pkg/release/v1/util"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/manifest"
)

// The file that identifies a chart, and the file that sets its values.
const (
	ChartFile  = "Chart.yaml"
	ValuesFile = "values.yaml"
)

// renderChart returns the objects that `helm install` would create, in Helm's order. The chart is the directory
// dir, or the packaged chart in it. A values.yaml next to a packaged chart overrides its values.
func (w *workspace) renderChart(ctx context.Context, name, dir string, packaged []string) ([]manifest.Object, error) {
	loaded, values, err := w.loadChart(ctx, dir, packaged)
	if err != nil {
		return nil, fmt.Errorf("chart %s: %w", displayPath(dir), err)
	}
	texts, err := render(loaded, values, name, w.image.Kubernetes)
	if err != nil {
		return nil, fmt.Errorf("chart %s: %w", displayPath(dir), err)
	}
	var objects []manifest.Object
	for _, text := range texts {
		more, err := manifest.Parse(text.Name+" as rendered", []byte(text.Content))
		if err != nil {
			return nil, err
		}
		objects = append(objects, more...)
	}
	return objects, nil
}

func (w *workspace) loadChart(ctx context.Context, dir string, packaged []string) (*chart.Chart, common.Values, error) {
	var files []*archive.BufferedFile
	for _, file := range image.FilesUnder(w.files, dir) {
		data, err := w.read(ctx, file.Path)
		if err != nil {
			return nil, nil, err
		}
		// As in Helm, only a UTF-8 byte order mark is removed, because a chart may contain binary files.
		files = append(files, &archive.BufferedFile{Name: strings.TrimPrefix(file.Path, dir+"/"), Data: bytes.TrimPrefix(data, []byte("\ufeff"))})
	}
	if len(packaged) == 0 {
		loaded, err := loader.LoadFiles(files)
		return loaded, common.Values{}, err
	}
	contents := map[string][]byte{}
	for _, file := range files {
		contents[file.Name] = file.Data
	}
	values, err := loader.LoadValues(bytes.NewReader(contents[ValuesFile]))
	if err != nil {
		return nil, nil, err
	}
	loaded, err := loader.LoadArchive(bytes.NewReader(contents[packaged[0]]))
	return loaded, values, err
}

func render(loaded *chart.Chart, values common.Values, name, kubernetes string) ([]releaseutil.Manifest, error) {
	for _, wanted := range loaded.Metadata.Dependencies {
		if !slices.ContainsFunc(loaded.Dependencies(), func(have *chart.Chart) bool { return have.Name() == wanted.Name }) {
			return nil, fmt.Errorf("its dependency %s is missing: run `helm dependency build` on it", wanted.Name)
		}
	}
	capabilities, err := capabilitiesOf(kubernetes)
	if err != nil {
		return nil, err
	}
	if wanted := loaded.Metadata.KubeVersion; wanted != "" && kubernetes != "" && !chartutil.IsCompatibleRange(wanted, kubernetes) {
		return nil, fmt.Errorf("it needs Kubernetes %s, and the image has %s", wanted, kubernetes)
	}
	if err := chartutil.ProcessDependencies(loaded, values); err != nil {
		return nil, err
	}
	all, err := valuesutil.ToRenderValues(loaded, values, common.ReleaseOptions{Name: name, Namespace: metav1.NamespaceDefault, Revision: 1, IsInstall: true}, capabilities)
	if err != nil {
		return nil, err
	}
	rendered, err := engine.Render(loaded, all)
	if err != nil {
		return nil, err
	}
	maps.DeleteFunc(rendered, func(name, _ string) bool { return path.Base(name) == "NOTES.txt" })
	hooks, plain, err := releaseutil.SortManifests(rendered, nil, releaseutil.InstallOrder)
	if err != nil {
		return nil, err
	}
	var crds []releaseutil.Manifest
	for _, crd := range loaded.CRDObjects() {
		crds = append(crds, releaseutil.Manifest{Name: crd.Filename, Content: string(crd.File.Data)})
	}
	return slices.Concat(crds, hooksFor(hooks, release.HookPreInstall), plain, hooksFor(hooks, release.HookPostInstall)), nil
}

func capabilitiesOf(kubernetes string) (*common.Capabilities, error) {
	capabilities := common.DefaultCapabilities.Copy()
	// Charts also check for kinds, as in "policy/v1/PodDisruptionBudget", and depend on which API versions are
	// served. A new cluster serves only the stable versions.
	capabilities.APIVersions = nil
	for kind := range scheme.Scheme.AllKnownTypes() {
		if version := kind.GroupVersion().String(); !strings.Contains(kind.Version, "alpha") && !strings.Contains(kind.Version, "beta") {
			capabilities.APIVersions = append(capabilities.APIVersions, version, version+"/"+kind.Kind)
		}
	}
	slices.Sort(capabilities.APIVersions)
	capabilities.APIVersions = slices.Compact(capabilities.APIVersions)
	if kubernetes == "" {
		return capabilities, nil
	}
	version, err := common.ParseKubeVersion(kubernetes)
	if err != nil {
		return nil, err
	}
	capabilities.KubeVersion = *version
	return capabilities, nil
}

func hooksFor(hooks []*release.Hook, event release.HookEvent) []releaseutil.Manifest {
	slices.SortStableFunc(hooks, func(a, b *release.Hook) int { return cmp.Compare(a.Weight, b.Weight) })
	var texts []releaseutil.Manifest
	for _, hook := range hooks {
		if slices.Contains(hook.Events, event) {
			texts = append(texts, releaseutil.Manifest{Name: hook.Path, Content: hook.Manifest})
		}
	}
	return texts
}
