package session

import (
	"context"
	"errors"
	"fmt"

	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/pki"
)

// ReadSharedKeys reads the CAs and keys that all control planes share, from one that has them.
func (s *Session) ReadSharedKeys(ctx context.Context, controlPlanes []*Host) (*pki.ClusterKeys, error) {
	controlPlanes = lists.Filter(s.FilterInstalledControlPlanes(controlPlanes), func(h *Host) bool { return h.Observed.CACertHash != "" })
	if len(controlPlanes) == 0 {
		return nil, errors.New("no control plane has the cluster's keys\nrestore a backup with yurtadm restore")
	}
	shared, err := pki.Read(ctx, controlPlanes[0].Conn)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", controlPlanes[0].Address, err)
	}
	return shared, nil
}
