package host

import (
	"context"
	"fmt"

	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// safetyMargin is left for etcd and logs to grow into, above what the kubelet keeps free.
const safetyMargin = 512 << 20

// UsableBytes returns how much can be written to a directory before its disk gets close to the kubelet's
// eviction threshold. It is negative if the disk is already past that point.
func UsableBytes(ctx context.Context, h Host, dir string) (int64, error) {
	out, err := Output(ctx, h, Cmd("stat", "-f", "-c", "%a %b %S", dir))
	if err != nil {
		return 0, err
	}
	var free, total, blockSize int64
	if _, err := fmt.Sscan(string(out), &free, &total, &blockSize); err != nil {
		return 0, fmt.Errorf("read the free space of %s: %w", dir, err)
	}
	return (free-total*nodeconfig.DiskReservePercent/100)*blockSize - safetyMargin, nil
}
