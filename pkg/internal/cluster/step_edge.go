package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

func edgeNodes(machines []*machine) []*machine {
	return filter(machines, func(m *machine) bool { return m.edge })
}

func (r *run) startYurthub(nodes []*machine) *step {
	return runService(edgeNodes(nodes), "yurthub", nil)
}

// awaitYurthub spares the kubelet a back-off while yurthub waits for its first certificate.
func (r *run) awaitYurthub(nodes []*machine) *step {
	listens := func(ctx context.Context, m *machine) error {
		is, err := host.Holds(ctx, m.conn, `grep -q "$1" /proc/net/tcp`, fmt.Sprintf(":%04X 00000000:0000 0A", nodeconfig.HubPort))
		if is {
			return nil
		}
		return cmp.Or(err, errors.New("it does not listen yet; kubectl get csr shows whether its certificate was approved"))
	}
	return awaitStep("get yurthub its certificate", edgeNodes(nodes), "yurthub", func(*machine) string { return "yurthub" }, listens)
}
