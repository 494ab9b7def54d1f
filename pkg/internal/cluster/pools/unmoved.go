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

// unmoved names the parts of an image that differ from the cluster's, and that belong to no pool.
// versioned are the settings that move with its daemons.
func unmoved(cluster, img *image.Image, versioned settings.Set) ([]string, error) {
	var names []string
	for _, app := range img.Applications {
		has := lists.Find(cluster.Applications, func(has *image.Application) bool { return has.Name == app.Name })
		ofApp := func(file image.File) bool { return strings.HasPrefix(file.Path, app.Dir()+"/") }
		if has == nil || !equality.Semantic.DeepEqual(*has, app) || !maps.Equal(cluster.Env, img.Env) ||
			slices.Contains(cluster.Launch, app.Name) != slices.Contains(img.Launch, app.Name) || len(changedFiles(cluster.Workspace, img.Workspace, ofApp)) > 0 {
			names = append(names, "the application "+app.Name)
		}
	}
	if len(img.Commands) > 0 && !slices.Equal(cluster.Commands, img.Commands) {
		names = append(names, "the image's commands")
	}
	for _, path := range changedFiles(cluster.Files, img.Files, func(file image.File) bool { return !state.IsProgram(file) }) {
		names = append(names, "the file "+path)
	}

	had, err := render.DecodeManifests(cluster.Manifests)
	if err != nil {
		return nil, err
	}
	shipped, err := render.DecodeManifests(img.Manifests)
	for _, object := range shipped {
		if versioned.Find(objects.RefOf(object)) != nil {
			continue
		}
		for _, old := range had {
			if render.DisplayName(old) == render.DisplayName(object) && !equality.Semantic.DeepEqual(old, object) {
				names = append(names, render.DisplayName(object))
			}
		}
	}
	return names, err
}

// changedFiles returns the paths that are new or different for some CPU that both images have.
func changedFiles(before, after map[string][]image.File, keep func(image.File) bool) []string {
	paths := sets.New[string]()
	for arch, files := range after {
		old, shared := before[arch]
		for _, file := range lists.Filter(files, keep) {
			same := func(had image.File) bool {
				return had.Path == file.Path && had.Digest == file.Digest && had.Mode == file.Mode
			}
			if shared && !slices.ContainsFunc(old, same) {
				paths.Insert(file.Path)
			}
		}
	}
	return sets.List(paths)
}
