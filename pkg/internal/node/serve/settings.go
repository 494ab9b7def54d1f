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

// follow keeps the last good settings while the file is bad.
func (s *services) follow(ctx context.Context) {
	var last string
	for ticks := time.Tick(reloadPeriod); ; {
		switch err := errors.Join(s.saveAnnounced(), s.reload(ctx), s.followPodNetwork(ctx)); {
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
	if s.applied != nil && bytes.Equal(data, s.applied) {
		return nil
	}
	config, err := nodeconfig.Parse(data)
	if err != nil {
		return fmt.Errorf("%s: %w", s.host.ConfigFile, err)
	}
	s.balancer.SetBackends(ctx, config.ControlPlanes, config.Address)
	s.agentProxy.SetControlPlanes(config.ControlPlanes)
	s.serverProxy.SetCluster(config.Name, len(config.ControlPlanes))
	s.name = config.Name
	s.edge.Store(config.Edge)
	s.criSocket.Store(new(cmp.Or(config.CRISocket, s.host.CRISocket)))
	s.followCluster(ctx, followsCluster(config))
	var storeAddr netip.Addr
	if config.ServeStore {
		storeAddr = config.Address
	}
	if err := s.controlPlane.moveTo(ctx, storeAddr); err != nil {
		return err
	}
	s.applied = data
	s.log.Info("applied the settings", "controlPlanes", config.ControlPlanes, "serveStore", config.ServeStore, "edge", config.Edge)
	return nil
}

// followsCluster is false where the list is yurtadm's to write, or holds addresses that the cluster
// does not know.
func followsCluster(config nodeconfig.Config) bool { return !config.ServeStore && !config.Forwarded }

func (s *services) followCluster(ctx context.Context, wanted bool) {
	switch following := s.stopFollowing != nil; {
	case wanted && !following:
		ctx, s.stopFollowing = context.WithCancel(ctx)
		go s.api.FollowConfigMap(ctx, nodeconfig.NodesConfigMap, s.announce)
	case following && !wanted:
		s.stopFollowing()
		s.stopFollowing = nil
	}
}

func (s *services) announce(source watch.ConfigMap) error {
	var cluster nodeconfig.Cluster
	switch err := yaml.Unmarshal([]byte(source.Data[nodeconfig.ClusterKey]), &cluster); {
	case err != nil:
		return err
	case cluster.APIVersion != nodeconfig.APIVersion || cluster.Kind != nodeconfig.ClusterKind:
		return fmt.Errorf("it has apiVersion %q and kind %q, want %q and %q", cluster.APIVersion, cluster.Kind, nodeconfig.APIVersion, nodeconfig.ClusterKind)
	case len(cluster.ControlPlanes) == 0 || slices.Contains(cluster.ControlPlanes, nodeconfig.Endpoint{}):
		return errors.New("its controlPlanes must list one address or more")
	}
	s.announced.Store(&cluster.ControlPlanes)
	return nil
}

// saveAnnounced writes each announcement once. So an edit by hand holds, which rescues a node that
// was away while all control planes moved.
func (s *services) saveAnnounced() error {
	announced := s.announced.Load()
	if announced == nil {
		return nil
	}
	data, err := os.ReadFile(s.host.ConfigFile)
	if err != nil {
		return fmt.Errorf("save the control planes: %w", err)
	}
	config, err := nodeconfig.Parse(data)
	if err != nil {
		return fmt.Errorf("save the control planes in %s: %w", s.host.ConfigFile, err)
	}
	if followsCluster(config) && !slices.Equal(config.ControlPlanes, *announced) {
		config.ControlPlanes = *announced
		if data, err = yaml.Marshal(config); err != nil {
			return err
		}
		if _, err := durable.Write(s.host.ConfigFile, 0o644, data); err != nil {
			return fmt.Errorf("save the control planes: %w", err)
		}
	}
	s.announced.CompareAndSwap(announced, nil)
	return nil
}
