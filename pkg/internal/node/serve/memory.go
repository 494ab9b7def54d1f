package serve

import (
	"context"

	"github.com/yurtadm/yurtadm/pkg/internal/node/memory"
	"github.com/yurtadm/yurtadm/pkg/internal/node/systemd"
)

// configureMemory restarts nothing. An upgrade restarts the changed programs after yurt-node, and the others can wait.
func (s *services) configureMemory(ctx context.Context) {
	isControlPlane := s.controlPlaneServer.addr.IsValid()
	// Tests leave Root empty, so that this machine's files are not changed.
	if s.host.Root == "" || isControlPlane {
		return
	}
	changed, err := memory.Configure(s.host.Root, s.edge.Load(), s.runtimeFromYurtadm.Load())
	if changed && err == nil {
		err = systemd.Reload(ctx)
	}
	if err != nil {
		s.log.Warn("cannot configure the memory use of the node's services", "cause", err)
	}
}
