package serve

import (
	"context"
	"net"
	"path/filepath"

	"github.com/yurtadm/yurtadm/pkg/internal/node/certsd"
	"github.com/yurtadm/yurtadm/pkg/internal/node/condition"
	"github.com/yurtadm/yurtadm/pkg/internal/node/hostsettings"
	"github.com/yurtadm/yurtadm/pkg/internal/node/network"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// startHostSettings returns after the first attempt to apply the release's settings, because containerd and the
// kubelet start after yurt-node and may need them.
func (s *services) startHostSettings(ctx context.Context) {
	if s.host.Root == "" { // Without a directory to use as /, the host's files are left alone.
		return
	}
	problem := hostsettings.Host{Root: s.host.Root}.Start(ctx, s.log)
	go condition.Report(ctx, s.api, s.name, nodeconfig.HostSettingsCondition, problem)
	go network.PublishMTU(ctx, s.api, s.name, s.host.PodNetworkStateDir)
}

func (s *services) withMirrorTLS(listener net.Listener) net.Listener {
	return certsd.WithOptionalTLS(listener, filepath.Join(s.host.Root, hostsettings.MirrorCert))
}
