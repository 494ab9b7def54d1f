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

// fileCache unpacks each file once for all hosts, and keeps it in memory. A decoder for each host would take more.
type fileCache struct {
	from image.Blobs
	mu   sync.Mutex
	kept map[v1.Hash][]byte
}

func (k *fileCache) hostFile(ctx context.Context, file image.File) host.File {
	sent := steps.HostFile(ctx, k.from, file)
	sent.Open = func() (io.ReadCloser, error) {
		k.mu.Lock()
		defer k.mu.Unlock()
		if k.kept[file.Digest] == nil {
			var data bytes.Buffer
			if err := file.Unpack(ctx, &data, k.from); err != nil {
				return nil, err
			}
			k.kept[file.Digest] = data.Bytes()
		}
		return io.NopCloser(bytes.NewReader(k.kept[file.Digest])), nil
	}
	return sent
}
