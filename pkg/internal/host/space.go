package host

import (
	"context"
	"fmt"

	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// spareMargin is left for etcd and logs to grow into, above what the kubelet keeps free.
const spareMargin = 512 << 20

// SpareBytes returns how much may be written in a folder without bringing its disk near the point at
// which the kubelet evicts pods. It is negative on a disk that is already there.
func SpareBytes(ctx context.Context, h Host, dir string) (int64, error) {
	out, err := Output(ctx, h, Cmd("stat", "-f", "-c", "%a %b %S", dir))
	if err != nil {
		return 0, err
	}
	var free, total, blockSize int64
	if _, err := fmt.Sscan(string(out), &free, &total, &blockSize); err != nil {
		return 0, fmt.Errorf("read the free space of %s: %w", dir, err)
	}
	return (free-total*nodeconfig.DiskReserve/100)*blockSize - spareMargin, nil
}
