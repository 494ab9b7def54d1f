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

// reviveScript lists the manifests that are not the last good ones and the units that do not run, and
// with "true" as $3 puts them right. $4 names a manifest to leave alone.
const reviveScript = staticpod.PlaceFile + `for file in "$1"/*.yaml; do
	name=${file##*/}
	[ ! -e "$file" ] || [ "$name" = "$4" ] || cmp -s "$file" "$2/$name" || { echo "$name"; ! "$3" || place "$file" "$2/$name"; }
done
for unit in yurt-node containerd kubelet; do systemctl -q is-active $unit || { echo $unit; ! "$3" || systemctl start $unit; }; done`

// Revive starts control planes as they last worked. It is for a cluster whose API is down: a run may
// have died between stopping an API server and starting it, or somebody stopped a service.
func Revive(planes []*session.Host) *steps.Step {
	run := func(ctx context.Context, h *session.Host, act bool) ([]byte, error) {
		// An etcd that works may have been upgraded just before the run died, and cannot go back.
		kept := ""
		if podsOn(h).Check(ctx, staticpod.Etcd) == nil {
			kept = path.Base(staticpod.Etcd.In(state.ManifestsDir))
		}
		if kept != "" && act {
			// The control plane must start even if this copy cannot be saved.
			_ = h.Conn.Run(ctx, host.Script(staticpod.PlaceFile+`place "$1" "$2"`, staticpod.Etcd.In(state.ManifestsDir), staticpod.Etcd.In(state.GoodManifests)))
		}
		return host.Output(ctx, h.Conn, host.Script(reviveScript, state.GoodManifests, state.ManifestsDir, strconv.FormatBool(act), kept))
	}
	return &steps.Step{
		Name: stepid.RecoverControlPlane.Named("start control plane from last working manifests"), On: planes,
		Done: func(ctx context.Context, h *session.Host) (bool, error) {
			wrong, err := run(ctx, h, false)
			return len(wrong) == 0, err
		},
		Do: func(ctx context.Context, h *session.Host) error {
			_, err := run(ctx, h, true)
			return err
		},
	}
}
