package backup

import (
	"context"
	"io"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/etcd"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/pki"
)

// FromControlPlane completes contents with the keys and the etcd of a control plane, and the time.
func FromControlPlane(ctx context.Context, h host.Host, contents Contents) (Source, error) {
	view, err := etcd.Ask(ctx, h)
	if err != nil {
		return Source{}, err
	}
	contents.Time, contents.Etcd = time.Now().UTC(), view.Version
	contents.PKI, err = pki.Read(ctx, h)
	return Source{Contents: contents, Snapshot: func(w io.Writer) error { return etcd.Snapshot(ctx, h, w) }}, err
}
