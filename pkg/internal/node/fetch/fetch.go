// Package fetch puts a cluster image's files on this host, from the image store.
package fetch

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"time"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/sync/errgroup"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/node/durable"
	"github.com/yurtadm/yurtadm/pkg/internal/node/registry"
)

const (
	sideBySide = 4
	// maxWindow bounds the memory that a blob can make its decoder take.
	maxWindow  = 128 << 20
	retryPause = 250 * time.Millisecond
)

// ReadList reads and checks a JSON array of files.
func ReadList(r io.Reader) ([]image.File, error) {
	var files []image.File
	decoder := json.NewDecoder(r)
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&files); err != nil {
		return nil, fmt.Errorf("read the JSON array of files: %w", err)
	}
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
			return nil, fmt.Errorf("file %d (%q): %s", i+1, file.Path, fault)
		}
		seen[file.Path] = true
	}
	return files, nil
}

// Mirror is this host's image mirror.
type Mirror struct {
	URL string
	// Wait is how long a file waits for the mirror or a store to come up.
	Wait time.Duration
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
			target := durable.File{Path: file.Path, Mode: file.Mode, Size: file.Size, Digest: file.Digest}
			changed[i], failures[i] = target.Ensure(func() (io.ReadCloser, error) { return m.open(ctx, transport, file) })
			return nil
		})
	}
	_ = group.Wait()
	var paths []string
	for i, file := range files {
		if changed[i] {
			paths = append(paths, file.Path)
		}
	}
	return paths, errors.Join(failures...)
}

func (m Mirror) open(ctx context.Context, transport http.RoundTripper, file image.File) (io.ReadCloser, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, m.URL+registry.Ref{Kind: registry.Blob, Digest: file.Blob.Digest}.Path(), nil)
	if err != nil {
		return nil, err
	}
	for deadline := time.Now().Add(m.Wait); ; time.Sleep(retryPause) {
		resp, err := transport.RoundTrip(req) //nolint:bodyclose // the unpacker or Refusal closes it
		switch {
		case err != nil:
			err = fmt.Errorf("the mirror does not answer (see systemctl status yurt-node): %w", err)
		case resp.StatusCode == http.StatusOK:
			return unpack(resp.Body, file)
		case resp.StatusCode < http.StatusInternalServerError:
			return nil, registry.Refusal(resp)
		default:
			err = registry.Refusal(resp)
		}
		if ctx.Err() != nil || time.Now().After(deadline) {
			return nil, err
		}
	}
}

type unpacker struct {
	file    image.File
	blob    io.Closer
	decoder *zstd.Decoder
}

func unpack(blob io.ReadCloser, file image.File) (io.ReadCloser, error) {
	decoder, err := zstd.NewReader(blob, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow))
	if err != nil {
		return nil, errors.Join(err, blob.Close())
	}
	return &unpacker{file: file, blob: blob, decoder: decoder}, nil
}

func (u *unpacker) Read(p []byte) (int, error) {
	n, err := u.decoder.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = fmt.Errorf("blob %s is damaged or was cut off: %w", u.file.Blob.Digest, err)
	}
	return n, err
}

func (u *unpacker) Close() error {
	u.decoder.Close()
	return u.blob.Close()
}
