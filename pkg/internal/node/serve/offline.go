package serve

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"sigs.k8s.io/yaml"

	"github.com/yurtadm/yurtadm/pkg/internal/node/certprune"
	"github.com/yurtadm/yurtadm/pkg/internal/node/containerd"
	"github.com/yurtadm/yurtadm/pkg/internal/node/cri"
	"github.com/yurtadm/yurtadm/pkg/internal/node/hubcache"
	"github.com/yurtadm/yurtadm/pkg/internal/node/imageproxy"
	"github.com/yurtadm/yurtadm/pkg/internal/node/layerdelta"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// OfflinePaths are the paths for keeping a node able to boot offline, and its disk from filling.
type OfflinePaths struct {
	ImageProxySocket, PodImageHistoryFile, KubeletPods, YurthubCache string
	CertDirs                                                         []string
}

func defaultOfflinePaths() OfflinePaths {
	return OfflinePaths{
		ImageProxySocket: imageproxy.Socket, PodImageHistoryFile: imageproxy.HistoryFile,
		KubeletPods: "/var/lib/kubelet/pods", YurthubCache: hubcache.Dir,
		CertDirs: []string{filepath.Dir(nodeconfig.KubeletCert), "/var/lib/yurthub/pki"},
	}
}

const (
	// storeDialTimeout is how long the image mirror waits for each control plane that drops its packets.
	storeDialTimeout = 5 * time.Second
	// registryTimeout is how long the upstream registry then has to resolve the name.
	registryTimeout = 10 * time.Second
)

// startImageProxy serves the kubelet's CRI image service, so that a pod with imagePullPolicy: Always can start while
// the node is offline. Wrap the image mirror with the result's ObserveMirror, which tells the proxy about downloads.
func (s *services) startImageProxy(ctx context.Context) (proxy *imageproxy.Proxy, stop func(), err error) {
	socket := s.host.Offline.ImageProxySocket
	if err := os.Remove(socket); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, nil, err
	}
	if err := os.MkdirAll(filepath.Dir(socket), 0o700); err != nil {
		return nil, nil, err
	}
	listener, err := net.Listen("unix", socket)
	if err != nil {
		return nil, nil, err
	}
	if err := os.Chmod(socket, 0o600); err != nil {
		return nil, nil, errors.Join(err, listener.Close())
	}
	layers := &layerdelta.Unpacker{
		Containerd: containerd.New(s.imageServiceSocket), TempDir: s.host.DeltaDir, Log: s.log,
		Mirror: layerdelta.Mirror{URL: "http://" + loopback(s.host.MirrorPort).String(), Transport: &http.Transport{DisableKeepAlives: true}},
	}
	proxy = &imageproxy.Proxy{
		Runtime:      cri.NewDynamic(func() string { return *s.criSocket.Load() }),
		ImageService: cri.NewDynamic(s.imageServiceSocket),
		History:      &imageproxy.History{File: s.host.Offline.PodImageHistoryFile, PodsDir: s.host.Offline.KubeletPods},
		Offline:      func() bool { return !s.balancer.HasReady() },
		ResolveTimeout: func() time.Duration {
			return time.Duration(len(s.balancer.RankedEndpoints()))*storeDialTimeout + registryTimeout
		},
		Prepare: layers.Prepare, // Before a pull, it rebuilds layers from deltas.
		Log:     s.log,
	}
	if s.edge.Load() { // Other hosts start no pods without the API.
		go proxy.RecordExistingContainers(ctx)
	}
	server := s.httpServer(proxy)
	server.Protocols, server.IdleTimeout, server.ReadHeaderTimeout = &http.Protocols{}, 0, 0 // The kubelet keeps one connection.
	server.Protocols.SetUnencryptedHTTP2(true)
	return proxy, s.serveHTTP(listener, server), nil
}

// imageServiceSocket returns where the proxy forwards to. It respects an imageServiceEndpoint in the Clusterfile's
// spec.kubelet, which the kubelet ignores because a drop-in points it to the proxy.
func (s *services) imageServiceSocket() string {
	var config struct {
		Endpoint string `json:"imageServiceEndpoint"`
	}
	data, err := os.ReadFile(s.host.KubeletConfig.ConfigFile)
	if err != nil || yaml.Unmarshal(data, &config) != nil || config.Endpoint == "unix://"+s.host.Offline.ImageProxySocket {
		config.Endpoint = ""
	}
	return cmp.Or(config.Endpoint, *s.criSocket.Load())
}

// startCertAndCacheCleanup removes old certificate files, and repairs and cleans up yurthub's cache. The repair requires that
// yurthub is not running, so call this before yurt-node reports that it is ready: yurthub starts then.
func (s *services) startCertAndCacheCleanup(ctx context.Context) {
	paths, hub := s.host.Offline, loopback(s.host.YurthubPort).String()
	go certprune.Run(ctx, paths.CertDirs, s.log)
	if conn, err := net.DialTimeout("tcp", hub, time.Second); err == nil {
		_ = conn.Close()
	} else if errors.Is(err, syscall.ECONNREFUSED) {
		if err := hubcache.Repair(paths.YurthubCache, s.log); err != nil {
			s.log.Error("cannot repair yurthub's cache", "cause", err)
		}
	}
	collector := &hubcache.Collector{
		Dir: paths.YurthubCache, PodsDir: paths.KubeletPods, Node: s.name, Online: s.balancer.HasReady, Log: s.log,
		Hub: hubcache.Server{URL: "http://" + hub, Transport: &http.Transport{DisableKeepAlives: true}},
		API: hubcache.Server{URL: s.api.URL, Transport: s.transport},
	}
	go collector.Run(ctx)
}
