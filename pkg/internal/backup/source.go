package backup

import (
	"context"
	"io"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/etcd"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/pki"
)

// FromControlPlane returns a Source that adds the current time, and a control plane's keys and etcd snapshot, to contents.
func FromControlPlane(ctx context.Context, h host.Host, contents Contents) (Source, error) {
	etcdStatus, err := etcd.GetStatus(ctx, h)
	if err != nil {
		return Source{}, err
	}
	contents.Time, contents.Etcd = time.Now().UTC(), etcdStatus.Version
	contents.PKI, err = pki.Read(ctx, h)
	return Source{Contents: contents, Snapshot: func(w io.Writer) error { return etcd.Snapshot(ctx, h, w) }}, err
}
