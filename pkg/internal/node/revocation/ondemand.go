package revocation

import (
	"context"
	"crypto/x509"
	"fmt"
	"sync"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/node/trust"
	"github.com/yurtadm/yurtadm/pkg/internal/node/watch"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

const (
	// reuseList is how long a revoked node can still be accepted.
	reuseList = time.Minute
	// reuseRefusal is shorter, because a new node may have just taken a removed node's name.
	reuseRefusal = 5 * time.Second
)

// OnDemand checks certificates on a node. It reads the list only when it is needed, because a watch would cost traffic
// on an idle link. While the list cannot be read, it accepts nobody.
type OnDemand struct {
	API watch.Client

	mu      sync.Mutex
	revoked nodeconfig.RevokedNodes
	readAt  time.Time
}

// Check returns an error unless a node's certificate is known not to be revoked.
func (o *OnDemand) Check(ctx context.Context, certificate *x509.Certificate) error {
	name, _ := trust.NodeName(certificate)
	id := nodeconfig.CredentialID(certificate.Raw)
	o.mu.Lock()
	defer o.mu.Unlock()
	if age := time.Since(o.readAt); age > reuseList || age > reuseRefusal && o.revoked.IsRevoked(name, id) {
		list, err := watch.Get[watch.ConfigMap](ctx, o.API, "/api/v1/namespaces/kube-system/configmaps/"+nodeconfig.RevokedNodesConfigMap)
		if err != nil {
			return fmt.Errorf("read the list of revoked nodes: %w", err)
		}
		if err := checkFormat(list); err != nil {
			return fmt.Errorf("the list of revoked nodes: %w", err)
		}
		o.revoked, o.readAt = list.Data, time.Now()
	}
	if o.revoked.IsRevoked(name, id) {
		return fmt.Errorf("the certificate of node %s is revoked", name)
	}
	return nil
}
