package session

import (
	"context"
	"maps"

	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/render"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// ReadRevoked returns the names of the revoked nodes, each with the certificates that are now allowed for it.
func (s *Session) ReadRevoked(ctx context.Context) (nodeconfig.RevokedNodes, error) {
	list := render.RevokedNodes()
	err := s.API.Get(ctx, client.ObjectKeyFromObject(list), list)
	return list.Data, client.IgnoreNotFound(err)
}

// EditRevoked changes the list of revoked nodes.
func (s *Session) EditRevoked(ctx context.Context, edit func(nodeconfig.RevokedNodes)) error {
	backoff := retry.DefaultRetry
	// The steps of all parallel hosts may edit the list at once.
	backoff.Steps = 2 * ParallelHosts
	return retry.RetryOnConflict(backoff, func() error {
		list := render.RevokedNodes()
		if err := s.API.Get(ctx, client.ObjectKeyFromObject(list), list); err != nil {
			return err
		}
		edited := nodeconfig.RevokedNodes{}
		maps.Copy(edited, list.Data)
		if edit(edited); maps.Equal(edited, list.Data) {
			return nil
		}
		list.Data = edited
		return s.API.Update(ctx, list)
	})
}

// AllowCertificates allows the hosts' current certificates, for node names that were revoked earlier.
func (s *Session) AllowCertificates(ctx context.Context, hosts []*Host) error {
	return s.EditRevoked(ctx, func(revoked nodeconfig.RevokedNodes) {
		for _, h := range hosts {
			revoked.Allow(h.Name(), nodeconfig.CredentialID(h.Observed.KubeletCert.Raw))
		}
	})
}
