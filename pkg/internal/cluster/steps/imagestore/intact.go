package imagestore

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/image/store"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// BlobDir is a directory of blobs on a control plane.
type BlobDir struct {
	Host *session.Host
	Path string
}

// BlobDirs returns the blob directory of each control plane's image store.
func BlobDirs(controlPlanes []*session.Host) []BlobDir {
	return lists.Map(controlPlanes, func(h *session.Host) BlobDir { return BlobDir{h, store.BlobDir(nodeconfig.StoreDir)} })
}

// IntactBlobs maps a blob's hex digest to a directory with a copy that matches the digest.
type IntactBlobs map[string]BlobDir

// FindIntactBlobs hashes the blobs in the directories, on their hosts. It reads a second copy only if the first is corrupt.
func FindIntactBlobs(ctx context.Context, dirs ...BlobDir) (IntactBlobs, error) {
	intact := IntactBlobs{}
	for _, dir := range dirs {
		names, err := host.List(ctx, dir.Host.Conn, dir.Path)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", dir.Host.Address, err)
		}
		for batch := range slices.Chunk(lists.Filter(names, func(name string) bool { return intact[name].Host == nil }), 500) {
			out, err := host.Output(ctx, dir.Host.Conn, host.Script(`cd "$1"; shift; sha256sum -- "$@" 2>/dev/null || true`, append([]string{dir.Path}, batch...)...))
			if err != nil {
				return nil, fmt.Errorf("%s: %w", dir.Host.Address, err)
			}
			for line := range strings.Lines(string(out)) {
				if sum, name, _ := strings.Cut(strings.TrimSpace(line), "  "); sum == name {
					intact[name] = dir
				}
			}
		}
	}
	return intact, nil
}

// Has reports whether a blob has an intact copy.
func (i IntactBlobs) Has(digest v1.Hash) bool { return i[digest.Hex].Host != nil }

// Open implements image.Blobs.
func (i IntactBlobs) Open(ctx context.Context, digest v1.Hash) (io.ReadCloser, error) {
	dir, found := i[digest.Hex]
	if !found {
		return nil, fs.ErrNotExist
	}
	return host.Open(ctx, dir.Host.Conn, dir.Path+"/"+digest.Hex), nil
}
