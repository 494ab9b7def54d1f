package session

import (
	"context"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
)

// Observe reads what the planner needs: the Nodes, the revoked certificates, the etcd members, and the state
// of the given hosts. For a cluster that has no record yet, it returns only the hosts.
func (s *Session) Observe(ctx context.Context, hosts []*Host) (*state.Observed, error) {
	observed := &state.Observed{Record: s.StoredRecord, CACertHash: s.Cluster.CACertHash, Hosts: map[string]*state.Host{}, Nodes: map[string]state.Node{}}
	for _, h := range hosts {
		observed.Hosts[h.Address] = &h.Host
	}
	if s.StoredRecord == nil {
		return observed, nil
	}
	var nodes corev1.NodeList
	group, groupCtx := errgroup.WithContext(ctx)
	group.Go(func() error { return s.API.List(groupCtx, &nodes) })
	group.Go(func() (err error) {
		observed.Revoked, err = s.ReadRevoked(groupCtx)
		return err
	})
	observed.Etcd = EtcdHealth(groupCtx, s.EtcdHosts())
	err := group.Wait()
	for i := range nodes.Items {
		observed.Nodes[nodes.Items[i].Name] = state.NewNode(&nodes.Items[i])
	}
	return observed, err
}
