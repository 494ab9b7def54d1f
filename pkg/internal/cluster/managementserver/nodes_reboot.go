package managementserver

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/history"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/etcd"
	"github.com/yurtadm/yurtadm/pkg/internal/node/remotelink"
	"github.com/yurtadm/yurtadm/pkg/internal/remote"
)

// maxRebootTime is how long a control plane that does not return keeps the others from doing maintenance.
const maxRebootTime = 10 * time.Minute

func isControlPlane(record *state.Record, node string) bool {
	return slices.ContainsFunc(record.EtcdMembers(), func(member etcd.Member) bool { return member.Name == node })
}

// rebootControlPlane calls reboot if etcd can spare the node's member. That member still looks healthy while its host
// shuts down, so the maintenance lock, which ReserveReboot takes, is held until the host has booted.
func (s *server) rebootControlPlane(ctx context.Context, cluster *session.Session, n nodeSession, bootID string, reboot func(context.Context) error) error {
	// An apply or an upgrade may be about to restart another member.
	if _, err := cluster.LockWithoutSSH(history.WithoutRecording(ctx)); err != nil {
		return err
	}
	if err := checkNoOtherControlPlaneInPoolRun(ctx, cluster.API, n.node); err != nil {
		return err
	}
	release, err := s.ReserveReboot(context.WithoutCancel(ctx), n.node, n.Reboot.Force)
	if err != nil {
		return err
	}
	err = reboot(ctx)
	if _, hasFailed := errors.AsType[*remote.ExitError](err); hasFailed { // After any other error, the host may be rebooting.
		release()
		return err
	}
	links := s.newLinkClient(cluster.StoredRecord)
	go func() {
		defer release()
		defer links.close()
		links.awaitBoot(context.WithoutCancel(ctx), n.node, bootID)
	}()
	return err
}

func (l linkClient) awaitBoot(ctx context.Context, node, oldBootID string) {
	for start := time.Now(); time.Since(start) < maxRebootTime; time.Sleep(2 * time.Second) {
		if linked, err := remotelink.Find(ctx, l.transport, l.endpoints, node); err == nil && linked.BootID != oldBootID {
			return
		}
	}
}
