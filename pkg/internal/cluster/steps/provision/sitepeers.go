package provision

import (
	"context"
	"encoding/json"
	"io"
	"net/netip"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/render"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/kube"
	"github.com/yurtadm/yurtadm/pkg/internal/node/registry"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// maxSitePeers limits the Nodes that are read, possibly over the site's uplink, and the time that dead peers can take.
const maxSitePeers = 4

// prepareSiteDownloads tells a new node its site and rate limit, which it needs before its Node exists. It also tries to
// copy yurt-node from a node of that site.
func (b Builder) prepareSiteDownloads(ctx context.Context, h *session.Host, yurtNode host.File) error {
	settings := b.downloadSettings(h)
	if h.ControlPlane || settings.Site == "" && settings.RateLimit == "" {
		return nil
	}
	data, err := json.Marshal(settings)
	if err != nil {
		return err
	}
	if err := h.Conn.Write(ctx, host.NewFile(nodeconfig.DownloadSettingsFile, 0o644, append(data, '\n'))); err != nil {
		return err
	}
	for _, peer := range b.readyPeers(ctx, h, settings.Site) {
		// A failure only means that yurt-node is uploaded.
		if copyFromPeer(ctx, h, peer, yurtNode) == nil {
			break
		}
	}
	return nil
}

func (b Builder) downloadSettings(h *session.Host) nodeconfig.DownloadSettings {
	if record := b.Desired.Record; record != nil {
		if listed := state.FindHost(record.Spec, h.Address); listed != nil {
			return nodeconfig.NewDownloadSettings(render.NodeLabels(record, listed))
		}
	}
	return h.Desired.Downloads
}

// readyPeers returns none for a new cluster, whose API may not be up yet.
func (b Builder) readyPeers(ctx context.Context, h *session.Host, site string) (peers []netip.Addr) {
	if isNew := b.Desired.Record != nil && b.Session.StoredRecord == nil; isNew || site == "" {
		return nil
	}
	var nodes corev1.NodeList
	if err := b.Session.API.List(ctx, &nodes, client.MatchingLabels{nodeconfig.SiteLabel: site}, client.Limit(maxSitePeers)); err != nil {
		return nil
	}
	for _, node := range nodes.Items {
		i := slices.IndexFunc(node.Status.Addresses, func(a corev1.NodeAddress) bool { return a.Type == corev1.NodeInternalIP })
		if i < 0 || node.Name == h.Name() || kube.NodeReadyCondition(&node).Status != corev1.ConditionTrue {
			continue
		}
		if address, err := netip.ParseAddr(node.Status.Addresses[i].Address); err == nil {
			peers = append(peers, address)
		}
	}
	return peers
}

// copyFromPeer installs the file only if it has the right digest.
func copyFromPeer(ctx context.Context, h *session.Host, peer netip.Addr, file host.File) error {
	ref := registry.Ref{Kind: registry.Blob, Digest: v1.Hash{Algorithm: "sha256", Hex: file.SHA256}}
	url := "https://" + netip.AddrPortFrom(peer, nodeconfig.DownloadSharingPort).String() + ref.Path()
	if h.OpenPeerURL == nil { // yurtadm itself runs on another machine.
		return h.Conn.Run(ctx, curlFromPeer(url, nodeconfig.KubeletCert, file))
	}
	file.Open = func() (io.ReadCloser, error) { return h.OpenPeerURL(ctx, url, file.Size) }
	return h.Conn.Write(ctx, file)
}
