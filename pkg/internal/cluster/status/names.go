package status

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

// PoolNames lists the pools, for a shell to complete.
func PoolNames(ctx context.Context, s *session.Session) ([]string, error) {
	pools, err := s.ListPools(ctx)
	return lists.Map(pools, func(pool daemons.Pool) string { return pool.Name }), err
}

// NodeNames lists the nodes.
func NodeNames(ctx context.Context, s *session.Session) ([]string, error) {
	var nodes corev1.NodeList
	err := s.API.List(ctx, &nodes)
	return lists.Map(nodes.Items, func(node corev1.Node) string { return node.Name }), err
}

// DaemonNames lists the daemons.
func DaemonNames(ctx context.Context, s *session.Session) ([]string, error) {
	all, err := daemons.List(ctx, s.API)
	return lists.Map(all, func(d daemons.Daemon) string { return d.Name }), err
}

// ApplicationNames returns the names of the per-pool applications.
func ApplicationNames(ctx context.Context, s *session.Session) ([]string, error) {
	var all apps.PoolApplicationList
	err := s.API.List(ctx, &all)
	return lists.Map(all.Items, func(application apps.PoolApplication) string { return application.Name }), err
}
