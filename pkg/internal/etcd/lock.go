package etcd

import (
	"context"
	"errors"

	"go.etcd.io/etcd/client/v3/concurrency"

	"github.com/yurtadm/yurtadm/pkg/internal/host"
)

const (
	// lockKey lies outside Kubernetes' keys. The lock is not a Lease, as its holder restarts the API server.
	lockKey = "/yurtadm/maintenance-lock"
	// lockSeconds outlasts a defragmentation, during which the holder's member renews nothing.
	lockSeconds = 120
)

// ErrLocked says that another control plane holds the lock.
var ErrLocked = concurrency.ErrLocked

// TryLock takes the lock that lets one control plane at a time do maintenance, through the member on h.
func TryLock(ctx context.Context, h host.Host) (unlock func(), err error) {
	client, err := connect(ctx, h)
	if err != nil {
		return nil, err
	}
	taking, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	lease, err := client.Grant(taking, lockSeconds)
	if err != nil {
		return nil, errors.Join(err, client.Close())
	}
	session, err := concurrency.NewSession(client, concurrency.WithLease(lease.ID), concurrency.WithTTL(int(timeout.Seconds())))
	if err != nil {
		return nil, errors.Join(err, client.Close())
	}
	// If the lease cannot be revoked, it expires.
	unlock = func() { _, _ = session.Close(), client.Close() }
	if err := concurrency.NewMutex(session, lockKey).TryLock(taking); err != nil {
		unlock()
		return nil, err
	}
	return unlock, nil
}
