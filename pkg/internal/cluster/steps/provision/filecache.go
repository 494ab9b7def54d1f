package provision

import (
	"bytes"
	"context"
	"io"
	"sync"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
)

// fileCache unpacks each file once for all hosts, and keeps it in memory. Decompressing it for each host would use more
// memory.
type fileCache struct {
	from   image.Blobs
	mu     sync.Mutex
	cached map[v1.Hash][]byte
}

func (c *fileCache) hostFile(ctx context.Context, file image.File) host.File {
	result := steps.HostFileFromImage(ctx, c.from, file)
	result.Open = func() (io.ReadCloser, error) {
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.cached[file.Digest] == nil {
			var data bytes.Buffer
			if err := file.Unpack(ctx, &data, c.from); err != nil {
				return nil, err
			}
			c.cached[file.Digest] = data.Bytes()
		}
		return io.NopCloser(bytes.NewReader(c.cached[file.Digest])), nil
	}
	return result
}
