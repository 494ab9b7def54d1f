package pools

import (
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/render"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps/objects"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons/settings"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

// listClusterWideChanges lists the parts of an image that differ from the cluster's image and do not belong to
// a pool. versioned are the ConfigMaps and Secrets that are updated together with the image's daemons.
func listClusterWideChanges(cluster, img *image.Image, versioned settings.Set) ([]string, error) {
	var names []string
	for _, app := range lists.Filter(img.Applications, func(app image.Application) bool { return !app.PerPool }) {
		installed := lists.Find(cluster.Applications, func(installed *image.Application) bool { return installed.Name == app.Name })
		ofApp := func(file image.File) bool { return strings.HasPrefix(file.Path, app.Dir()+"/") }
		if installed == nil || !equality.Semantic.DeepEqual(*installed, app) || !maps.Equal(cluster.Env, img.Env) ||
			slices.Contains(cluster.Launch, app.Name) != slices.Contains(img.Launch, app.Name) || len(changedFiles(cluster.Workspace, img.Workspace, ofApp)) > 0 {
			names = append(names, "the application "+app.Name)
		}
	}
	if len(img.Commands) > 0 && !slices.Equal(cluster.Commands, img.Commands) {
		names = append(names, "the image's commands")
	}
	// If rolledOut is true, the daemon "programs" installs the image's plain files on nodes, pool by pool.
	rolledOut := img.Kubernetes != "" && render.RollsOutPlainFiles(img)
	isClusterWide := func(file image.File) bool {
		return !state.IsProgram(file) && (!rolledOut || file.Role == image.ControlPlanes)
	}
	for _, path := range changedFiles(cluster.Files, img.Files, isClusterWide) {
		names = append(names, "the file "+path)
	}

	previous, err := render.DecodeManifests(cluster.Manifests)
	if err != nil {
		return nil, err
	}
	shipped, err := render.DecodeManifests(img.Manifests)
	for _, object := range shipped {
		if versioned.Find(objects.SettingsRefOf(object)) != nil {
			continue
		}
		for _, old := range previous {
			if render.DisplayName(old) == render.DisplayName(object) && !equality.Semantic.DeepEqual(old, object) {
				names = append(names, render.DisplayName(object))
			}
		}
	}
	return names, err
}

// changedFiles returns the paths that are new or different for an architecture that both images have.
func changedFiles(before, after map[string][]image.File, keep func(image.File) bool) []string {
	paths := sets.New[string]()
	for arch, files := range after {
		old, shared := before[arch]
		for _, file := range lists.Filter(files, keep) {
			same := func(previous image.File) bool {
				return previous.Path == file.Path && previous.Digest == file.Digest && previous.Mode == file.Mode
			}
			if shared && !slices.ContainsFunc(old, same) {
				paths.Insert(file.Path)
			}
		}
	}
	return sets.List(paths)
}
