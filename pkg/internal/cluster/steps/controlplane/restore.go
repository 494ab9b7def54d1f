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

// Etcdutl loads a snapshot.
const Etcdutl = state.ProgramDir + "etcdutl"

// RestoreSteps stop control planes, and give them a new etcd cluster from a backup's snapshot. They
// always begin again, so a restore that was cut off is simply repeated.
func (b Builder) RestoreSteps(planes []*session.Host, saved *backup.Backup) []*steps.Step {
	const script = `data=$1; shift
rm -rf "$data/restored"; "$@"
find "$data/restored" -exec sync {} +
mv "$data/restored/member" "$data/member"; rm -rf "$data/restored" "$data/snapshot.db"; chmod 700 "$data"; sync "$data"`
	members, data := b.Desired.Record.EtcdMembers(), state.EtcdDataDir(b.Desired.Record.Spec)
	attempt := etcd.NewRestore(members, time.Since(saved.Time))
	stopped := steps.Always(stepid.StopControlPlane.Named("stop control plane"), planes, b.clearControlPlane)
	loaded := steps.Always(stepid.RestoreEtcdSnapshot.Named("restore etcd snapshot"), planes, func(ctx context.Context, h *session.Host) error {
		self, _ := etcd.At(members, etcd.PeerURL(h.Has.IP))
		h.Want.EtcdStart = state.EtcdStart{Peers: etcd.InitialCluster(members)}
		if err := h.Conn.Write(ctx, saved.Snapshot(data+"/snapshot.db")); err != nil {
			return err
		}
		args := append([]string{data, h.Want.Release.Folder() + Etcdutl}, attempt.Args(self, data+"/snapshot.db", data+"/restored")...)
		return h.Conn.Run(ctx, host.Script(script, args...))
	})
	return b.Steps(planes, stopped, steps.After(stopped, loaded), b.WriteStaticPods(planes))
}
