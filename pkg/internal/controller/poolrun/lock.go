package poolrun

import (
	"context"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// lockObserver follows the Lease of the cluster lock. A command that was killed leaves it behind, and its clock may be
// wrong, so only a recent change shows that the Lease is held.
type lockObserver struct {
	version string
	seenAt  time.Time
}

func (l *lockObserver) isHeld(ctx context.Context, api client.Reader, now time.Time) (bool, error) {
	var lease coordinationv1.Lease
	if err := api.Get(ctx, client.ObjectKey{Namespace: metav1.NamespaceSystem, Name: nodeconfig.LockLease}, &lease); err != nil {
		return false, client.IgnoreNotFound(err)
	}
	if lease.ResourceVersion != l.version {
		l.version, l.seenAt = lease.ResourceVersion, now
	}
	return now.Sub(l.seenAt) < nodeconfig.LockLeaseDuration, nil
}
