package share

import (
	"io/fs"
	"os"
	"path/filepath"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/image/store"
	"github.com/yurtadm/yurtadm/pkg/internal/release"
)

// Installed is the content that a node has for its own use, however long ago it was downloaded.
type Installed struct {
	// ContentStore is containerd's. ReleasesDir has a directory for each release of the host's programs.
	ContentStore, ReleasesDir string
}

// HasBlob reports whether containerd has a blob.
func (i Installed) HasBlob(digest v1.Hash) bool {
	_, err := os.Stat(store.BlobPath(i.ContentStore, digest))
	return err == nil
}

func (i Installed) openContainerdBlob(digest v1.Hash) (*os.File, error) {
	return os.Open(store.BlobPath(i.ContentStore, digest))
}

// openReleaseFile opens a release's file by the digest of its uncompressed content.
func (i Installed) openReleaseFile(digest v1.Hash) (*os.File, error) {
	dirs, _ := os.ReadDir(i.ReleasesDir)
	for _, dir := range dirs {
		// A release that is being written or deleted has no files here.
		data, _ := os.ReadFile(filepath.Join(i.ReleasesDir, dir.Name(), release.ManifestFile))
		r, _ := release.Parse[release.Release](data)
		for _, file := range r.Files {
			if file.Digest != digest {
				continue
			}
			if opened, err := os.OpenInRoot(i.ReleasesDir, filepath.Join(dir.Name(), file.Path)); err == nil {
				return opened, nil
			}
		}
	}
	return nil, fs.ErrNotExist
}
