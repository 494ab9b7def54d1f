// Package fetch downloads a cluster image's files from the image store, and installs them on this host.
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

const maxParallelDownloads = 4

// ReadList reads and validates a JSON array of files.
func ReadList(r io.Reader) ([]image.File, error) {
	var files []image.File
	decoder := json.NewDecoder(r)
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&files); err != nil {
		return nil, fmt.Errorf("read the JSON array of files: %w", err)
	}
	return files, ValidateList(files)
}

// ValidateList returns an error for a list of files that cannot be installed.
func ValidateList(files []image.File) error {
	seen := map[string]bool{}
	for i, file := range files {
		var problem string
		switch {
		case !filepath.IsAbs(file.Path) || filepath.Clean(file.Path) != file.Path || file.Path == "/":
			problem = "its path must be absolute and clean"
		case seen[file.Path]:
			problem = "it is listed twice"
		case file.Mode == 0 || file.Mode != file.Mode.Perm():
			problem = "its mode must have only permission bits"
		case file.Size < 0 || file.Digest.Hex == "" || file.Blob.Digest.Hex == "":
			problem = "it needs a size, a digest and a blob"
		}
		if problem != "" {
			return fmt.Errorf("file %d (%q): %s", i+1, file.Path, problem)
		}
		seen[file.Path] = true
	}
	return nil
}

// CheckInstalled returns an error for the first file that Install would change.
func CheckInstalled(files []image.File) error {
	for _, file := range files {
		if !TargetFile(file).Matches() {
			return fmt.Errorf("%s is missing or differs", file.Path)
		}
	}
	return nil
}

// Mirror is this host's image mirror.
type Mirror struct {
	URL string
	// RetryTimeout is how long a download that makes no progress waits for the mirror or an image store.
	RetryTimeout time.Duration
	// ReleaseRootDir contains partial downloads and the host's releases, whose files are reused without a download.
	ReleaseRootDir string
	// AskPeers makes the mirror look for each file on the site's other nodes, before its blob is downloaded.
	AskPeers bool
	Log      *slog.Logger
}

// Install installs the files that are missing or differ, and returns the paths that it changed. If one
// file fails, the others continue.
func (m Mirror) Install(ctx context.Context, files []image.File) ([]string, error) {
	transport := &http.Transport{}
	defer transport.CloseIdleConnections()
	changed := make([]bool, len(files))
	errs := make([]error, len(files))
	var group errgroup.Group
	group.SetLimit(maxParallelDownloads)
	for i, file := range files {
		group.Go(func() error {
			changed[i], errs[i] = m.install(ctx, transport, file)
			return nil
		})
	}
	_ = group.Wait()
	var paths []string
	for i, file := range files {
		if changed[i] && errs[i] == nil {
			paths = append(paths, file.Path)
		}
	}
	return paths, errors.Join(errs...)
}

func (m Mirror) install(ctx context.Context, transport http.RoundTripper, file image.File) (bool, error) {
	target := TargetFile(file)
	if target.Matches() {
		return false, nil
	}
	if source, ok := m.findIdenticalFile(target); ok {
		return true, target.LinkOrCopy(source)
	}
	if m.AskPeers && m.installFromPeer(ctx, transport, target) {
		return true, nil
	}
	if installed, err := m.installFromDelta(ctx, transport, file); installed || err != nil {
		return installed, err
	}
	var blob *download
	changed, err := target.Ensure(func() (content io.ReadCloser, err error) {
		if blob, err = openDownload(ctx, filepath.Join(m.ReleaseRootDir, downloadsDir), file.Blob); err != nil {
			return nil, err
		}
		if err := blob.fetchAndVerify(ctx, m, transport); err != nil {
			return nil, err
		}
		return blob.decompress()
	})
	if blob != nil {
		installed := err == nil
		blob.close(installed)
	}
	return changed, err
}

// findIdenticalFile searches the host's releases for another file with the target's content.
func (m Mirror) findIdenticalFile(target durable.File) (source string, found bool) {
	_ = filepath.Walk(filepath.Join(m.ReleaseRootDir, "releases"), func(path string, info fs.FileInfo, err error) error {
		if err != nil || path == target.Path || strings.HasPrefix(info.Name(), ".") {
			return nil //nolint:nilerr // skip a release that is being deleted
		}
		if (durable.File{Path: path, Mode: info.Mode(), Size: target.Size, Digest: target.Digest}).Matches() {
			source = path
			return filepath.SkipAll
		}
		return nil
	})
	return source, source != ""
}

// TargetFile describes how a file of a cluster image must be on disk.
func TargetFile(file image.File) durable.File {
	return durable.File{Path: file.Path, Mode: file.Mode, Size: file.Size, Digest: file.Digest}
}
