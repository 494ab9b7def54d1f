package etcd

import (
	"context"
	"errors"

	"go.etcd.io/etcd/client/v3/concurrency"

	"github.com/yurtadm/yurtadm/pkg/internal/host"
)

const (
	// lockKey is outside Kubernetes' key prefix. The lock is not a Lease object, because its holder restarts the API server.
	lockKey = "/yurtadm/maintenance-lock"
	// lockTTLSeconds is longer than a defragmentation, during which the lease cannot be renewed.
	lockTTLSeconds = 120
)

// ErrLocked means that another control plane holds the lock.
var ErrLocked = concurrency.ErrLocked

// TryLock takes the lock that lets one control plane at a time do maintenance, through the member on h.
func TryLock(ctx context.Context, h host.Host) (unlock func(), err error) {
	client, err := connect(ctx, h)
	if err != nil {
		return nil, err
	}
	lockCtx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	lease, err := client.Grant(lockCtx, lockTTLSeconds)
	if err != nil {
		return nil, errors.Join(err, client.Close())
	}
	session, err := concurrency.NewSession(client, concurrency.WithLease(lease.ID), concurrency.WithTTL(int(timeout.Seconds())))
	if err != nil {
		return nil, errors.Join(err, client.Close())
	}
	// If the lease cannot be revoked, it expires.
	unlock = func() { _, _ = session.Close(), client.Close() }
	if err := concurrency.NewMutex(session, lockKey).TryLock(lockCtx); err != nil {
		unlock()
		return nil, err
	}
	return unlock, nil
}
