package session

import (
	"context"
	"slices"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/helm"
	"github.com/yurtadm/yurtadm/pkg/internal/image/launch"
)

// ReadHelmReleases returns the Helm releases of installed applications, by name. It also returns the applications with
// the objects of those releases. A chart that is rendered again may give other objects, such as a new password.
func (s *Session) ReadHelmReleases(ctx context.Context, record *state.Record, installed []launch.Step) ([]launch.Step, map[string]helm.Release, error) {
	installed, releases := slices.Clone(installed), map[string]helm.Release{}
	for i, app := range installed {
		namespace := record.FindLaunched(app.Name).HelmNamespace
		if namespace == "" {
			continue
		}
		release, err := helm.ReadRelease(ctx, s.API, namespace, app.Name)
		if err != nil {
			return nil, nil, err
		}
		installed[i].Manifest, releases[app.Name] = release.Manifest, release
	}
	return installed, releases, nil
}
