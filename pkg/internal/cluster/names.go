package cluster

import (
	"context"

	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
)

// PoolNames lists the pools, for a shell to complete.
func (c *Cluster) PoolNames(ctx context.Context) ([]string, error) {
	pools, err := c.listPools(ctx)
	return namesOf(pools, func(pool daemons.Pool) string { return pool.Name }), err
}

// NodeNames lists the nodes.
func (c *Cluster) NodeNames(ctx context.Context) ([]string, error) {
	nodes, err := c.nodeStatus(ctx)
	return namesOf(nodes, func(node NodeStatus) string { return node.Name }), err
}

// DaemonNames lists the daemons.
func (c *Cluster) DaemonNames(ctx context.Context) ([]string, error) {
	all, err := daemons.List(ctx, c.api)
	return namesOf(all, func(d daemons.Daemon) string { return d.Name }), err
}
