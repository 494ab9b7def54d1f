package provision

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io/fs"
	"slices"

	"sigs.k8s.io/yaml"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
)

// WriteHostConfig writes a host's identity file (its ID, node name and cluster), and the settings
// that it needs to reach the cluster.
func (b Builder) WriteHostConfig(hosts []*session.Host) *steps.Step {
	return &steps.Step{
		Name: stepid.WriteHostConfig.Named("write host configuration"), Targets: hosts,
		Done: func(ctx context.Context, h *session.Host) (bool, error) {
			set, err := b.hostFiles(ctx, h)
			if err != nil {
				return false, err
			}
			return set.IsUpToDate(ctx, h)
		},
		Do: func(ctx context.Context, h *session.Host) error {
			set, err := b.hostFiles(ctx, h)
			if err != nil {
				return err
			}
			return host.Sync(ctx, h.Conn, set.Files...)
		},
	}
}

// hostFiles returns the files that WriteHostConfig writes. It reads a running node's settings file again, and omits
// that file if it is up to date, because yurt-node may change its list of control planes at any time.
func (b Builder) hostFiles(ctx context.Context, h *session.Host) (_ *steps.FileSet, err error) {
	config := nodeconfig.Config{
		APIVersion: nodeconfig.APIVersion, Kind: nodeconfig.SettingsKind, Name: h.Name(), Address: h.Observed.IP,
		ControlPlanes: b.Desired.SharedNodeConfig.ControlPlanes, ServesImageStore: h.ControlPlane, Edge: h.Desired.Edge, CRISocket: h.Desired.CRISocket,
	}
	var current []byte
	if h.ControlPlane {
		config.ControlPlanes = b.Desired.Record.DirectAPIEndpoints()
	} else if config.Forwarded = h.Desired.ForwardedEndpoints != nil; config.Forwarded {
		config.ControlPlanes = h.Desired.ForwardedEndpoints // For example, ports that a NAT router forwards.
	} else if h.Observed.Config != nil && h.Observed.KubeletCert != nil {
		if current, err = host.ReadFile(ctx, h.Conn, nodeconfig.SettingsFile); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		if parsed, err := nodeconfig.Parse(current); err == nil && slices.ContainsFunc(parsed.ControlPlanes, b.Desired.SharedNodeConfig.HasEndpoint) {
			config.ControlPlanes = parsed.ControlPlanes
		}
	}
	var set steps.FileSet
	steps.AddYAML(&set, state.IdentityFile, b.identity(h))
	if desired, err := yaml.Marshal(config); err != nil || !bytes.Equal(current, desired) {
		set.Add(nodeconfig.SettingsFile, 0o644, desired, err)
	}
	set.Add(nodeconfig.CACert, 0o644, b.Desired.CACert, nil)
	if h.Desired.KeepCNIPlugins {
		set.AddMarker(nodeconfig.KeepPluginsFile)
	}
	return &set, nil
}

func (b Builder) identity(h *session.Host) state.Identity {
	id, cluster := h.Desired.ID, b.Session.Cluster
	if record := b.Desired.Record; record != nil {
		id = cmp.Or(record.HostEntry(h.Address).ID, id)
	}
	cluster.Name = cmp.Or(cluster.Name, h.Observed.Identity.Cluster)
	return state.NewIdentity(id, h.Name(), cluster)
}
