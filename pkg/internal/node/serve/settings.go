package serve

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"time"

	"sigs.k8s.io/yaml"

	"github.com/yurtadm/yurtadm/pkg/internal/node/durable"
	"github.com/yurtadm/yurtadm/pkg/internal/node/watch"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

const reloadPeriod = 500 * time.Millisecond

// reloadLoop applies changes until ctx ends. It keeps the last valid settings while the file is invalid.
func (s *services) reloadLoop(ctx context.Context) {
	var last string
	for ticks := time.Tick(reloadPeriod); ; {
		switch err := errors.Join(s.savePendingControlPlanes(), s.reload(ctx), s.syncAPIBalancerForPods(ctx)); {
		case err == nil:
			last = ""
		case err.Error() != last:
			last = err.Error()
			s.log.Error("cannot apply the new settings", "cause", err)
		}
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
	}
}

func (s *services) reload(ctx context.Context) error {
	data, err := os.ReadFile(s.host.ConfigFile)
	if err != nil {
		return fmt.Errorf("read the settings that yurtadm writes: %w", err)
	}
	if s.appliedSettings != nil && bytes.Equal(data, s.appliedSettings) {
		return nil
	}
	config, err := nodeconfig.Parse(data)
	if err != nil {
		return fmt.Errorf("%s: %w", s.host.ConfigFile, err)
	}
	s.balancer.SetBackends(ctx, config.ControlPlanes, config.Address)
	if before := s.address.Swap(&config.Address); before != nil && *before != config.Address {
		s.balancer.CloseConnections()
		s.transport.CloseIdleConnections()
	}
	s.tunnelAgentProxy.SetControlPlanes(config.ControlPlanes)
	s.tunnelServerProxy.SetCluster(config.Name, len(config.ControlPlanes))
	s.name = config.Name
	s.edge.Store(config.Edge)
	s.criSocket.Store(new(cmp.Or(config.CRISocket, s.host.CRISocket)))
	s.runtimeFromYurtadm.Store(config.CRISocket == "")
	s.setClusterWatch(ctx, shouldWatchCluster(config))
	var storeAddr netip.Addr
	if config.ServesImageStore {
		storeAddr = config.Address
	}
	if err := s.controlPlaneServer.rebind(ctx, storeAddr); err != nil {
		return err
	}
	s.appliedSettings = data
	s.log.Info("applied the settings", "controlPlanes", config.ControlPlanes, "serveStore", config.ServesImageStore, "edge", config.Edge)
	return nil
}

// shouldWatchCluster is false on a control plane (ServesImageStore), where yurtadm writes the list of control planes. It
// is also false if the list has port-forwarded (NAT) addresses that are unknown to the cluster. Other hosts read
// the list from a ConfigMap.
func shouldWatchCluster(config nodeconfig.Config) bool {
	return !config.ServesImageStore && !config.Forwarded
}

func (s *services) setClusterWatch(ctx context.Context, wanted bool) {
	switch watching := s.stopClusterWatch != nil; {
	case wanted && !watching:
		ctx, s.stopClusterWatch = context.WithCancel(ctx)
		api := watch.Client{URL: s.api.URL, Transport: s.sharedTransport, Log: s.log}
		go api.WatchConfigMap(ctx, nodeconfig.NodesConfigMap, s.onClusterConfig)
	case watching && !wanted:
		s.stopClusterWatch()
		s.stopClusterWatch = nil
	}
}

func (s *services) onClusterConfig(source watch.ConfigMap) error {
	var cluster nodeconfig.Cluster
	switch err := yaml.Unmarshal([]byte(source.Data[nodeconfig.ClusterKey]), &cluster); {
	case err != nil:
		return err
	case cluster.APIVersion != nodeconfig.APIVersion || cluster.Kind != nodeconfig.ClusterKind:
		return fmt.Errorf("it has apiVersion %q and kind %q, want %q and %q", cluster.APIVersion, cluster.Kind, nodeconfig.APIVersion, nodeconfig.ClusterKind)
	case len(cluster.ControlPlanes) == 0 || slices.Contains(cluster.ControlPlanes, nodeconfig.Endpoint{}):
		return errors.New("its controlPlanes must list at least one address")
	}
	s.pendingControlPlanes.Store(&cluster.ControlPlanes)
	return nil
}

// savePendingControlPlanes writes each update from the cluster only once. So a manual edit is kept, which can
// recover a node that was offline while all control plane addresses changed.
func (s *services) savePendingControlPlanes() error {
	pending := s.pendingControlPlanes.Load()
	if pending == nil {
		return nil
	}
	s.settingsLock.Lock()
	defer s.settingsLock.Unlock()
	data, err := os.ReadFile(s.host.ConfigFile)
	if err != nil {
		return fmt.Errorf("save the control planes: %w", err)
	}
	config, err := nodeconfig.Parse(data)
	if err != nil {
		return fmt.Errorf("save the control planes in %s: %w", s.host.ConfigFile, err)
	}
	if shouldWatchCluster(config) && !slices.Equal(config.ControlPlanes, *pending) {
		config.ControlPlanes = *pending
		if data, err = yaml.Marshal(config); err != nil {
			return err
		}
		if _, err := durable.Write(s.host.ConfigFile, 0o644, data); err != nil {
			return fmt.Errorf("save the control planes: %w", err)
		}
	}
	s.pendingControlPlanes.CompareAndSwap(pending, nil)
	return nil
}
