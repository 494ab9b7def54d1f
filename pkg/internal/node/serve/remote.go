package serve

import (
	"context"

	"github.com/yurtadm/yurtadm/pkg/internal/node/condition"
	"github.com/yurtadm/yurtadm/pkg/internal/node/remotehost"
	"github.com/yurtadm/yurtadm/pkg/internal/node/remotelink"
	"github.com/yurtadm/yurtadm/pkg/internal/node/trust"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// keepRemoteLink serves yurtadm node logs, shell and reboot until ctx ends.
func (s *services) keepRemoteLink(ctx context.Context) {
	agent := &remotelink.Agent{
		ControlPlanes: s.balancer.RankedEndpoints, IsUnreachable: s.balancer.IsUnreachable,
		Transport: &trust.Transport{CAFile: s.host.CACert, Identity: trust.IdentityWithoutToken{Identity: s.host.KubeletIdentity}},
		Handler:   remotehost.Local(s.log).Handler(), Log: s.log,
	}
	go condition.Report(ctx, s.api, s.name, nodeconfig.RemoteAccessProblemCondition, agent.Problem)
	agent.Run(ctx)
}
