package serve

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"path/filepath"

	"github.com/yurtadm/yurtadm/pkg/internal/node/apihosts"
	"github.com/yurtadm/yurtadm/pkg/internal/node/deltastore"
	"github.com/yurtadm/yurtadm/pkg/internal/node/durable"
	"github.com/yurtadm/yurtadm/pkg/internal/node/managementproxy"
	"github.com/yurtadm/yurtadm/pkg/internal/node/registry"
	"github.com/yurtadm/yurtadm/pkg/internal/node/remotelink"
	"github.com/yurtadm/yurtadm/pkg/internal/node/renewal"
	"github.com/yurtadm/yurtadm/pkg/internal/node/replica"
	"github.com/yurtadm/yurtadm/pkg/internal/node/scrub"
	"github.com/yurtadm/yurtadm/pkg/internal/node/site"
	"github.com/yurtadm/yurtadm/pkg/internal/node/trust"
	"github.com/yurtadm/yurtadm/pkg/internal/node/tunnel"
	"github.com/yurtadm/yurtadm/pkg/internal/node/watch"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// startControlPlane serves on one port: the image store, tunnels, the renewal of expired kubelet certificates, gossip
// keys, the nodes' links, the management API, and the authorization webhook that denies revoked nodes and users.
func (s *services) startControlPlane(ctx context.Context, addr netip.Addr) (stop func(), err error) {
	self := netip.AddrPortFrom(addr, s.host.StorePort)
	listener, err := listen(ctx, self)
	if err != nil {
		return nil, fmt.Errorf("start the image store: %w", err)
	}
	if err := s.revokedNodes.Load(); err != nil {
		s.log.Error("cannot load the revoked nodes, so they are not denied until the list is read from the API again", "cause", err)
	}
	auth := &registry.Authenticator{API: s.api.URL, Transport: s.transport, CheckRevoked: s.revokedNodes.Check, Log: s.log}
	scrubber := &scrub.Scrubber{Dir: s.host.StoreDir, Log: s.log} // It finds corrupt blobs.
	ctx, cancel := context.WithCancel(ctx)
	deltas := deltastore.New(ctx, deltastore.DefaultConfig(s.host.StoreDir, s.host.DeltaDir, s.log))
	mux := http.NewServeMux()
	mux.Handle("POST "+renewal.Path, renewal.Server{Admin: s.adminAPI, CAFile: s.host.CACert, CheckRevoked: s.revokedNodes.Check, Log: s.log})
	mux.Handle("/", registry.StoreHandler(registry.OCILayout(s.host.StoreDir), auth, scrubber.MarkServed, deltas))
	mux.Handle(nodeconfig.ManagementPath, managementproxy.New(nodeconfig.ManagementSocket, s.log))
	mux.Handle("POST "+tunnel.ConnectPath, s.tunnelServerProxy)
	mux.HandleFunc("POST "+nodeconfig.AuthorizePath, s.revokedNodes.Authorize)
	mux.Handle("GET "+site.CredentialsPath, site.Issuer{SecretFile: s.host.SiteSecret, API: s.adminAPI, CheckRevoked: s.revokedNodes.Check})
	links := &remotelink.Server{CheckRevoked: s.revokedNodes.Check, Log: s.log}
	links.Register(ctx, mux)
	server := s.httpServer(mux)
	tunnel.ConfigureServer(server)
	stopServing := s.serveHTTP(tls.NewListener(listener, trust.ServerConfig(s.host.CACert, s.host.ServingCert, s.host.ServingKey)), server)

	go s.api.WatchConfigMap(ctx, nodeconfig.RevokedNodesConfigMap, func(source watch.ConfigMap) error {
		defer s.tunnelServerProxy.CloseRevokedTunnels()
		defer links.CloseRevoked()
		return s.revokedNodes.Apply(source)
	})
	go s.adminAPI.WatchSecret(ctx, nodeconfig.RecordSecret, s.saveClusterRecord)
	if s.host.Root != "" { // Add the nodes' names to /etc/hosts in the API server's pod.
		pods := filepath.Join(s.host.Root, "var/lib/kubelet/pods")
		go (&apihosts.Writer{PodsDir: pods, Name: s.name, Address: addr, Nodes: s.tunnelServerProxy.Nodes, Lookup: net.DefaultResolver.LookupHost, Log: s.log}).Run(ctx)
	}
	s.ownImageStore.Store(&self)
	peers := func() []nodeconfig.Endpoint {
		others, _ := s.otherImageStores()
		return others
	}
	go (&replica.Replica{Dir: s.host.StoreDir, Scrubber: scrubber, Peers: peers, Transport: s.transport, Log: s.log}).Run(ctx)
	return func() { cancel(); stopServing(); s.ownImageStore.Store(nil) }, nil
}

// saveClusterRecord keeps the copy from which yurtadm restores a deleted cluster record. yurtadm also writes that
// file, with the same bytes, so neither undoes the other's write.
func (s *services) saveClusterRecord(secret watch.Secret) error {
	if len(secret.Data) == 0 {
		return errors.New("it has no data, so the saved copy is kept")
	}
	data, err := json.Marshal(secret.Data)
	if err != nil {
		return err
	}
	_, err = durable.Write(s.host.RecordFile, 0o600, data)
	return err
}
