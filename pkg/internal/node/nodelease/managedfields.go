// Package nodelease lowers the traffic around an edge node's Lease, which yurthub renews every 10 s.
package nodelease

import (
	"context"
	"net/url"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/node/watch"
)

const (
	leasesPath = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/"
	// clearPeriod is how soon a Lease that was created again, with its Node, is made small again.
	clearPeriod = time.Hour
)

type patch struct {
	Metadata struct {
		ManagedFields []struct{} `json:"managedFields"`
	} `json:"metadata"`
}

// ClearManagedFields keeps the node's Lease without managedFields, until ctx ends. They are half of the Lease, which
// each renewal sends in both directions, and only server-side apply uses them. The API server does not track them
// again once they are empty.
func ClearManagedFields(ctx context.Context, api watch.Client, node string) {
	var request patch
	request.Metadata.ManagedFields = []struct{}{{}} // An empty list would mean no change.
	for retryDelay := 5 * time.Second; ; {
		delay := clearPeriod
		// A failure is not logged: it is normal while the node joins or is offline, and only costs traffic.
		if api.Patch(ctx, leasesPath+url.PathEscape(node), request) != nil {
			delay, retryDelay = retryDelay, min(2*retryDelay, clearPeriod)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(delay):
		}
	}
}
