package launch

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"text/template"

	"helm.sh/helm/v4/pkg/chart/common"
	valuesutil "helm.sh/helm/v4/pkg/chart/common/util"
	chart "helm.sh/helm/v4/pkg/chart/v2"
	chartutil "helm.sh/helm/v4/pkg/chart/v2/util"
	"helm.sh/helm/v4/pkg/engine"
	release "helm.sh/helm/v4/pkg/release/v1"
	releaseutil "helm.sh/helm/v4/pkg/release/v1/util"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/manifest"
)

// renderedChart is what `helm template` prints, without the chart's tests. Each list is in Helm's order.
type renderedChart struct {
	crds, preInstall, objects, postInstall []manifest.Object
	// nonInstallHooks run only at an upgrade, a rollback or a deletion.
	nonInstallHooks []manifest.Object
}

func (r renderedChart) installOrder() []manifest.Object {
	return slices.Concat(r.crds, r.preInstall, r.objects, r.postInstall)
}

func (r renderedChart) all() []manifest.Object {
	return slices.Concat(r.installOrder(), r.nonInstallHooks)
}

// renderChart renders the chart in the directory dir without a cluster, so `lookup` finds nothing.
func (w *workspace) renderChart(ctx context.Context, dir string, app image.Application) (c *Chart, rendered renderedChart, err error) {
	if c, err = w.readChart(ctx, dir, app); err == nil {
		rendered, err = c.render(app.Name, w.image.Kubernetes)
	}
	if err != nil {
		return nil, rendered, fmt.Errorf("chart %s: %w", displayPath(dir), err)
	}
	return c, rendered, nil
}

func (c *Chart) render(name, kubernetes string) (r renderedChart, err error) {
	loaded, values, err := c.Load()
	if err != nil {
		return r, err
	}
	texts, err := c.executeTemplates(loaded, values, name, kubernetes)
	if err != nil {
		return r, err
	}
	hooks, plain, err := releaseutil.SortManifests(texts, nil, releaseutil.InstallOrder)
	parseInto := func(list *[]manifest.Object, file, text string) {
		objects, parseErr := manifest.Parse(file+" as rendered", []byte(text))
		*list, err = append(*list, objects...), cmp.Or(err, parseErr)
	}
	for _, crd := range loaded.CRDObjects() {
		parseInto(&r.crds, crd.Filename, string(crd.File.Data))
	}
	for _, text := range plain {
		parseInto(&r.objects, text.Name, text.Content)
	}
	slices.SortStableFunc(hooks, func(a, b *release.Hook) int { return cmp.Compare(a.Weight, b.Weight) })
	for _, hook := range hooks {
		before, after := slices.Contains(hook.Events, release.HookPreInstall), slices.Contains(hook.Events, release.HookPostInstall)
		if before {
			parseInto(&r.preInstall, hook.Path, hook.Manifest)
		}
		if after {
			parseInto(&r.postInstall, hook.Path, hook.Manifest)
		}
		if !before && !after && slices.ContainsFunc(hook.Events, func(event release.HookEvent) bool { return event != release.HookTest }) {
			parseInto(&r.nonInstallHooks, hook.Path, hook.Manifest)
		}
	}
	return r, err
}

// executeTemplates returns the text of each template by file name. It removes disabled subcharts from loaded.
func (c *Chart) executeTemplates(loaded *chart.Chart, values common.Values, name, kubernetes string) (map[string]string, error) {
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
	options := common.ReleaseOptions{Name: name, Namespace: c.Namespace, Revision: 1, IsInstall: true}
	all, err := valuesutil.ToRenderValuesWithSchemaValidation(loaded, values, options, capabilities, c.isPreview)
	if err != nil {
		return nil, err
	}
	var renderer engine.Engine
	// A preview renders a per-pool application without a pool's values, so a missing value is no error.
	if c.isPreview { // Helm's LintMode does the same, but logs each call.
		renderer.CustomTemplateFuncs = template.FuncMap{
			"required": func(_ string, value any) any {
				if value == nil {
					return ""
				}
				return value
			},
			"fail": func(string) string { return "" },
		}
	}
	texts, err := renderer.Render(loaded, all)
	maps.DeleteFunc(texts, func(name, _ string) bool { return path.Base(name) == "NOTES.txt" })
	return texts, err
}

// capabilitiesOf returns what a new cluster of that Kubernetes version serves: only the stable API versions.
func capabilitiesOf(kubernetes string) (*common.Capabilities, error) {
	capabilities := common.DefaultCapabilities.Copy()
	// client-go has no types for these two groups.
	capabilities.APIVersions = common.VersionSet{
		"apiextensions.k8s.io/v1", "apiextensions.k8s.io/v1/CustomResourceDefinition", "apiregistration.k8s.io/v1", "apiregistration.k8s.io/v1/APIService",
	}
	// Charts also check for kinds, as in "policy/v1/PodDisruptionBudget".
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
