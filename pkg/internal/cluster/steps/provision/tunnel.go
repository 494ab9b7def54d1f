package provision

import (
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
	"github.com/yurtadm/yurtadm/templates"
)

// StartTunnelServer runs the server through which an API server reaches nodes.
func (b Builder) StartTunnelServer(controlPlanes []*session.Host) *steps.Step {
	return steps.RunService(stepid.StartKonnectivityServer, controlPlanes, templates.KonnectivityServerService, nil)
}

// StartTunnelAgent runs the agent that opens the tunnel.
func (b Builder) StartTunnelAgent(hosts []*session.Host) *steps.Step {
	return steps.RunService(stepid.StartKonnectivityAgent, hosts, templates.KonnectivityAgentService, func(h *session.Host, s *steps.Service) {
		s.RestartFiles.AddTemplate(nodeconfig.TunnelHostsFile, templates.KonnectivityAgentHosts{Name: h.Name(), IP: h.Observed.IP, ServerName: nodeconfig.ControlPlaneServerName})
	})
}
