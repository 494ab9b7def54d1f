package session

import (
	"context"
	"maps"

	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/render"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// ReadRevoked returns the names of the nodes that were removed, with the certificates that count under them now.
func (s *Session) ReadRevoked(ctx context.Context) (nodeconfig.Removed, error) {
	list := render.RevokedNodes()
	err := s.API.Get(ctx, client.ObjectKeyFromObject(list), list)
	return list.Data, client.IgnoreNotFound(err)
}

// EditRevoked changes that list.
func (s *Session) EditRevoked(ctx context.Context, edit func(nodeconfig.Removed)) error {
	backoff := retry.DefaultRetry
	backoff.Steps = 2 * ParallelHosts
	return retry.RetryOnConflict(backoff, func() error {
		list := render.RevokedNodes()
		if err := s.API.Get(ctx, client.ObjectKeyFromObject(list), list); err != nil {
			return err
		}
		edited := nodeconfig.Removed{}
		maps.Copy(edited, list.Data)
		if edit(edited); maps.Equal(edited, list.Data) {
			return nil
		}
		list.Data = edited
		return s.API.Update(ctx, list)
	})
}

// AllowCertificates lets the hosts' present certificates count, under names that were once removed.
func (s *Session) AllowCertificates(ctx context.Context, machines []*Host) error {
	return s.EditRevoked(ctx, func(removed nodeconfig.Removed) {
		for _, h := range machines {
			removed.Allow(h.Name(), nodeconfig.CredentialID(h.Has.KubeletCert.Raw))
		}
	})
}
