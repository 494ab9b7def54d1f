package provision

import (
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// StartTunnelServer runs the server through which an API server reaches nodes.
func (b Builder) StartTunnelServer(planes []*session.Host) *steps.Step {
	return steps.RunService(planes, "konnectivity-server", nil)
}

// StartTunnelAgent runs the agent that opens the tunnel.
func (b Builder) StartTunnelAgent(on []*session.Host) *steps.Step {
	return steps.RunService(on, "konnectivity-agent", func(h *session.Host, s *steps.Service) {
		s.Settings.AddLines(nodeconfig.TunnelHostsFile, "127.0.0.1 localhost", h.Has.IP.String()+" "+h.Name(), nodeconfig.ServerHostsLine)
	})
}
