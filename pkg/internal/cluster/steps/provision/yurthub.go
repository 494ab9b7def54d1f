package provision

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
	"github.com/yurtadm/yurtadm/templates"
)

func edgeNodes(hosts []*session.Host) []*session.Host {
	return lists.Filter(hosts, func(h *session.Host) bool { return h.Desired.Edge })
}

func (b Builder) startYurthub(nodes []*session.Host) *steps.Step {
	return steps.RunService(stepid.StartYurthub, edgeNodes(nodes), templates.YurthubService, func(_ *session.Host, s *steps.Service) {
		// This file is yurthub's own /etc/hosts. A change to it restarts yurthub.
		s.RestartFiles.AddTemplate(nodeconfig.YurthubHostsFile, templates.YurthubHosts{ServerName: nodeconfig.ControlPlaneServerName})
	})
}

// awaitYurthub prevents a kubelet back-off while yurthub waits for its first certificate.
func (b Builder) awaitYurthub(nodes []*session.Host) *steps.Step {
	checkListening := func(ctx context.Context, h *session.Host) error {
		// In /proc/net/tcp, ports are hexadecimal, and the state 0A is LISTEN.
		listening, err := host.CheckCondition(ctx, h.Conn, `grep -q "$1" /proc/net/tcp`, fmt.Sprintf(":%04X 00000000:0000 0A", nodeconfig.YurthubPort))
		if listening {
			return nil
		}
		return cmp.Or(err, errors.New("it is not listening yet; kubectl get csr shows whether its certificate was approved"))
	}
	const unit = "yurthub"
	describe := func(*session.Host) string { return "yurthub" }
	return steps.Await(stepid.WaitYurthub.Named("wait for yurthub certificate"), edgeNodes(nodes), unit, describe, checkListening)
}
