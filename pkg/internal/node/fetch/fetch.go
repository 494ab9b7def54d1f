// Package fetch puts a cluster image's files on this host, from the image store.
package fetch

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"net/http"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/node/durable"
)

const sideBySide = 4

// ReadList reads and checks a JSON array of files.
func ReadList(r io.Reader) ([]image.File, error) {
	var files []image.File
	decoder := json.NewDecoder(r)
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&files); err != nil {
		return nil, fmt.Errorf("read the JSON array of files: %w", err)
	}
	return files, Check(files)
}

// Check refuses a list of files that cannot be installed as it is.
func Check(files []image.File) error {
	seen := map[string]bool{}
	for i, file := range files {
		var fault string
		switch {
		case !filepath.IsAbs(file.Path) || filepath.Clean(file.Path) != file.Path || file.Path == "/":
			fault = "its path must be absolute and clean"
		case seen[file.Path]:
			fault = "it is listed twice"
		case file.Mode == 0 || file.Mode != file.Mode.Perm():
			fault = "its mode must be plain permission bits"
		case file.Size < 0 || file.Digest.Hex == "" || file.Blob.Digest.Hex == "":
			fault = "it needs a size, a digest and a blob"
		}
		if fault != "" {
			return fmt.Errorf("file %d (%q): %s", i+1, file.Path, fault)
		}
		seen[file.Path] = true
	}
	return nil
}

// InPlace fails with the first file that Install would change.
func InPlace(files []image.File) error {
	for _, file := range files {
		if !Target(file).Matches() {
			return fmt.Errorf("%s is missing or differs", file.Path)
		}
	}
	return nil
}

// Mirror is this host's image mirror.
type Mirror struct {
	URL string
	// Wait is how long a file that makes no progress waits for the mirror or a store.
	Wait time.Duration
	// Dir holds the host's releases, whose files need no download, and unfinished downloads.
	Dir string
	Log *slog.Logger
}

// Install makes every file match, and returns the paths that it changed. One file's failure does
// not stop the others.
func (m Mirror) Install(ctx context.Context, files []image.File) ([]string, error) {
	transport := &http.Transport{}
	defer transport.CloseIdleConnections()
	changed := make([]bool, len(files))
	failures := make([]error, len(files))
	var group errgroup.Group
	group.SetLimit(sideBySide)
	for i, file := range files {
		group.Go(func() error {
			changed[i], failures[i] = m.install(ctx, transport, file)
			return nil
		})
	}
	_ = group.Wait()
	var paths []string
	for i, file := range files {
		if changed[i] && failures[i] == nil {
			paths = append(paths, file.Path)
		}
	}
	return paths, errors.Join(failures...)
}

func (m Mirror) install(ctx context.Context, transport http.RoundTripper, file image.File) (bool, error) {
	target := Target(file)
	if target.Matches() {
		return false, nil
	}
	if twin, ok := m.findTwin(target); ok {
		return true, target.Share(twin)
	}
	var blob *download
	changed, err := target.Ensure(func() (content io.ReadCloser, err error) {
		if blob, err = openDownload(ctx, filepath.Join(m.Dir, downloads), file.Blob); err != nil {
			return nil, err
		}
		if err := blob.complete(ctx, m, transport); err != nil {
			return nil, err
		}
		return blob.unpack()
	})
	if blob != nil {
		blob.close(err == nil)
	}
	return changed, err
}

// findTwin looks in the host's releases for another file with the target's content.
func (m Mirror) findTwin(target durable.File) (twin string, found bool) {
	_ = filepath.Walk(filepath.Join(m.Dir, "releases"), func(path string, info fs.FileInfo, err error) error {
		if err != nil || path == target.Path || strings.HasPrefix(info.Name(), ".") {
			return nil //nolint:nilerr // a release that is being collected has no twin to offer
		}
		if (durable.File{Path: path, Mode: info.Mode(), Size: target.Size, Digest: target.Digest}).Matches() {
			twin = path
			return filepath.SkipAll
		}
		return nil
	})
	return twin, twin != ""
}

// Target is an image's file as it must be on disk.
func Target(file image.File) durable.File {
	return durable.File{Path: file.Path, Mode: file.Mode, Size: file.Size, Digest: file.Digest}
}
