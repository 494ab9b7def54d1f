package controlplane

import (
	"context"
	"path"
	"strconv"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/staticpod"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
)

// recoverScript lists the manifests in $2 that differ from the last working ones in $1, and the units that are not
// running. If $3 is "true", it also restores and starts them. $4 is a manifest to skip.
// PlaceFileScript defines the shell function place, which copies a file atomically.
const recoverScript = staticpod.PlaceFileScript + `for file in "$1"/*.yaml; do
	name=${file##*/}
	[ ! -e "$file" ] || [ "$name" = "$4" ] || cmp -s "$file" "$2/$name" || { echo "$name"; ! "$3" || place "$file" "$2/$name"; }
done
for unit in yurt-node containerd kubelet; do systemctl -q is-active $unit || { echo $unit; ! "$3" || systemctl start $unit; }; done`

// Recover starts control planes from their last working manifests. It is for a cluster whose API is down: a run
// may have been interrupted between stopping and starting an API server, or a service was stopped manually.
func Recover(controlPlanes []*session.Host) *steps.Step {
	run := func(ctx context.Context, h *session.Host, repair bool) ([]byte, error) {
		// A healthy etcd may have been upgraded just before the interruption, and cannot be downgraded.
		skipped := ""
		if staticPodsOn(h).CheckHealth(ctx, staticpod.Etcd) == nil {
			skipped = path.Base(staticpod.Etcd.ManifestPath(state.ManifestsDir))
		}
		if skipped != "" && repair {
			// The control plane must start even if etcd's manifest cannot be saved as the last working one.
			_ = h.Conn.Run(ctx, host.Script(staticpod.PlaceFileScript+`place "$1" "$2"`, staticpod.Etcd.ManifestPath(state.ManifestsDir), staticpod.Etcd.ManifestPath(state.LastGoodManifestsDir)))
		}
		return host.Output(ctx, h.Conn, host.Script(recoverScript, state.LastGoodManifestsDir, state.ManifestsDir, strconv.FormatBool(repair), skipped))
	}
	return &steps.Step{
		Name: stepid.RecoverControlPlane.Named("start control plane from last working manifests"), Targets: controlPlanes,
		Done: func(ctx context.Context, h *session.Host) (bool, error) {
			problems, err := run(ctx, h, false)
			return len(problems) == 0, err
		},
		Do: func(ctx context.Context, h *session.Host) error {
			_, err := run(ctx, h, true)
			return err
		},
	}
}
