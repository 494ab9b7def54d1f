package session

import (
	"slices"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/helm"
	"github.com/yurtadm/yurtadm/pkg/internal/image/launch"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

// ReadHelmReleases returns the Helm releases that the record lists, by name. It also returns installed with the objects
// of those releases, because a chart that is rendered again may give other objects, such as a new password.
func (s *Session) ReadHelmReleases(record *state.Record, installed []launch.Step) ([]launch.Step, map[string]helm.Release, error) {
	installed, releases := slices.Clone(installed), map[string]helm.Release{}
	for _, app := range record.Launched {
		if app.HelmNamespace == "" {
			continue
		}
		release, err := helm.ReadRelease(s.API, app.HelmNamespace, app.Name)
		if err != nil {
			return nil, nil, err
		}
		step := lists.Find(installed, func(step *launch.Step) bool { return step.Name == app.Name })
		if step != nil {
			step.Manifest = release.Manifest
		}
		// The user may uninstall an application that the image no longer launches.
		if step != nil || !release.IsUninstalled() {
			releases[app.Name] = release
		}
	}
	return installed, releases, nil
}
