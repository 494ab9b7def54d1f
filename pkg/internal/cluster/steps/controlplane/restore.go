package controlplane

import (
	"context"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/backup"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/etcd"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
)

// Etcdutl is the path of the program that restores an etcd snapshot.
const Etcdutl = state.ProgramDir + "etcdutl"

// RestoreSteps stop control planes, and create a new etcd cluster on them from a backup's snapshot. They
// always start from the beginning, so an interrupted restore is simply repeated.
func (b Builder) RestoreSteps(controlPlanes []*session.Host, saved *backup.Backup) []*steps.Step {
	// $1 is etcd's data directory. The other arguments are the etcdutl command that restores into $1/restored.
	const script = `data=$1; shift
rm -rf "$data/restored"; "$@"
find "$data/restored" -exec sync {} +
mv "$data/restored/member" "$data/member"; rm -rf "$data/restored" "$data/snapshot.db"; chmod 700 "$data"; sync "$data"`
	members, dataDir := b.Desired.Record.EtcdMembers(), state.EtcdDataDir(b.Desired.Record.Spec)
	restore := etcd.NewRestore(members, time.Since(saved.Time))
	stop := steps.Always(stepid.StopControlPlane.Named("stop control plane"), controlPlanes, b.stopAndMoveEtcdData)
	load := steps.Always(stepid.RestoreEtcdSnapshot.Named("restore etcd snapshot"), controlPlanes, func(ctx context.Context, h *session.Host) error {
		self, _ := etcd.FindMember(members, etcd.PeerURL(h.Observed.IP))
		h.Desired.EtcdBootstrap = state.EtcdBootstrap{InitialCluster: etcd.InitialCluster(members)}
		if err := h.Conn.Write(ctx, saved.Snapshot(dataDir+"/snapshot.db")); err != nil {
			return err
		}
		args := append([]string{dataDir, h.Desired.Release.Dir() + Etcdutl}, restore.Args(self, dataDir+"/snapshot.db", dataDir+"/restored")...)
		return h.Conn.Run(ctx, host.Script(script, args...))
	})
	return b.Steps(controlPlanes, stop, steps.After(stop, load), b.WriteStaticPods(controlPlanes))
}
