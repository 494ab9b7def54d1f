package provision

import (
	"cmp"
	"slices"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// WriteHostConfig tells a host who it is, and how to reach the cluster.
func (b Builder) WriteHostConfig(on []*session.Host) *steps.Step {
	return steps.WriteFiles("write the host's settings", on, func(h *session.Host) *steps.FileSet {
		var set steps.FileSet
		config := nodeconfig.Config{
			APIVersion: nodeconfig.APIVersion, Kind: nodeconfig.Kind, Name: h.Name(), Address: h.Has.IP,
			ControlPlanes: b.Desired.Shared.ControlPlanes, ServeStore: h.ControlPlane, Edge: h.Want.Edge, CRISocket: h.Want.CRISocket,
		}
		if h.ControlPlane {
			config.ControlPlanes = b.Desired.Record.Endpoints()
		} else if config.Forwarded = h.Want.Forwarded != nil; config.Forwarded {
			config.ControlPlanes = h.Want.Forwarded
		} else if h.Has.Config != nil && h.Has.KubeletCert != nil && slices.ContainsFunc(h.Has.Config.ControlPlanes, b.Desired.Shared.HasEndpoint) {
			config.ControlPlanes = h.Has.Config.ControlPlanes // yurt-node keeps them current.
		}
		steps.AddYAML(&set, state.IdentityFile, b.identity(h))
		steps.AddYAML(&set, nodeconfig.File, config)
		set.Add(nodeconfig.CACert, 0o644, b.Desired.CACert, nil)
		if h.Want.KeepPlugins {
			set.AddLines(nodeconfig.KeepPluginsFile)
		}
		return &set
	})
}

func (b Builder) identity(h *session.Host) state.Identity {
	id, cluster := h.Want.ID, b.Session.Cluster
	if record := b.Desired.Record; record != nil {
		id = cmp.Or(record.Member(h.Address).ID, id)
	}
	cluster.Name = cmp.Or(cluster.Name, h.Has.Identity.Cluster)
	return state.NewIdentity(id, h.Name(), cluster)
}
