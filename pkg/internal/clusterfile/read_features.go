package clusterfile

import (
	"slices"
	"strings"

	"github.com/yurtadm/yurtadm/pkg/internal/feature"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/localvolume"
)

// Disables reports whether spec.disable lists a feature.
func (c *Cluster) Disables(name feature.Name) bool { return slices.Contains(c.Disable, name) }

func featureNames(features []feature.Name) []string {
	return lists.Map(features, func(name feature.Name) string { return string(name) })
}

func (r *reader) readDisable(spec *clusterSpec) (disabled []feature.Name) {
	for i, text := range spec.Disable {
		name := feature.Name(strings.TrimSpace(text))
		if !slices.Contains(feature.All(), name) {
			r.failf(max(r.valueLines[&spec.Disable], r.valueLines[&spec.Disable[i]]), "spec.disable has the unknown feature %q: %s", text, suggestChoice(string(name), featureNames(feature.All())))
		}
		disabled = append(disabled, name)
	}
	slices.Sort(disabled)
	return slices.Compact(disabled)
}

func (r *reader) readLocalStoragePath(spec *localStorageSpec) string {
	if spec.Path == "" {
		return ""
	}
	dir, err := localvolume.ParseDir(spec.Path)
	if err != nil {
		r.failf(r.valueLines[&spec.Path], "spec.localStorage.path %v", err)
	}
	return dir
}
