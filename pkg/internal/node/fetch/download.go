package fetch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/cenkalti/backoff/v5"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/klauspost/compress/zstd"

	"github.com/yurtadm/yurtadm/pkg/internal/atomicfile"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/node/registry"
)

const (
	// downloadsDir is the directory, in Mirror.ReleaseRootDir, for blobs that are not yet decompressed.
	downloadsDir = "downloads"
	// syncInterval limits how much of a download is lost in a power failure.
	syncInterval = 2 * time.Second

	minRetryDelay = 100 * time.Millisecond
	maxRetryDelay = 10 * time.Second
)

// download is a complete or partial blob in a file that this process has locked.
type download struct {
	blob     v1.Descriptor
	file     *os.File
	size     int64
	lastSync time.Time
}

// retryableError is a failure that may not happen on a retry.
type retryableError struct{ error }

func (e retryableError) Unwrap() error { return e.error }

func openDownload(ctx context.Context, dir string, blob v1.Descriptor) (*download, error) {
	return openDownloadAs(ctx, dir, blob.Digest.Hex, blob)
}

func openDownloadAs(ctx context.Context, dir, name string, blob v1.Descriptor) (*download, error) {
	if err := atomicfile.MkdirAll(dir, 0o755); err != nil {
		return nil, err
	}
	for {
		file, err := os.OpenFile(filepath.Join(dir, name), os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600)
		if err != nil {
			return nil, err
		}
		var stat syscall.Stat_t
		if err = tryLock(file); err == nil {
			err = errors.Join(syscall.Fstat(int(file.Fd()), &stat), atomicfile.Sync(dir))
		}
		// Nlink is 0 if the process that had the lock removed the file between our open and lock.
		if err == nil && stat.Nlink > 0 {
			return &download{blob: blob, file: file, size: stat.Size, lastSync: time.Now()}, nil
		}
		_ = file.Close()
		if err != nil && !errors.Is(err, syscall.EWOULDBLOCK) {
			return nil, err
		}
		if err := sleep(ctx, minRetryDelay); err != nil {
			return nil, err
		}
	}
}

// fetchAndVerify downloads the rest of the blob, and verifies its digest.
func (d *download) fetchAndVerify(ctx context.Context, m Mirror, transport http.RoundTripper) error {
	for resumed := d.size > 0; ; resumed = false {
		if err := d.fetchWithRetry(ctx, m, transport); err != nil {
			return err
		}
		digest, _, err := v1.SHA256(io.NewSectionReader(d.file, 0, d.size))
		if err != nil || digest == d.blob.Digest {
			return err
		}
		if err := d.truncate(); err != nil {
			return err
		}
		if !resumed {
			return fmt.Errorf("blob %s is corrupt in the image store: retry in a minute, and if it is still corrupt, run yurtadm status", d.blob.Digest)
		}
		m.Log.Warn("partial download is corrupt, restarting it", "blob", d.blob.Digest)
	}
}

// fetchWithRetry retries until the blob is complete, or has made no progress for m.RetryTimeout.
func (d *download) fetchWithRetry(ctx context.Context, m Mirror, transport http.RoundTripper) error {
	lastProgress, lastLogged := time.Now(), ""
	delays := backoff.ExponentialBackOff{InitialInterval: minRetryDelay, Multiplier: 1.5, MaxInterval: maxRetryDelay}
	for d.size < d.blob.Size {
		before := d.size
		err := d.fetchOnce(ctx, m.URL, transport)
		if _, retryable := errors.AsType[retryableError](err); !retryable || ctx.Err() != nil {
			return err
		}
		if d.size > before {
			lastProgress = time.Now()
			delays.Reset()
		}
		if time.Since(lastProgress) > m.RetryTimeout {
			return err
		}
		if err.Error() != lastLogged {
			lastLogged = err.Error()
			m.Log.Info("waiting for the image store", "blob", d.blob.Digest, "downloaded", d.size, "size", d.blob.Size, "cause", err)
		}
		// Sync now: while the network is down, no Write happens that would flush the last bytes.
		if err := errors.Join(d.file.Sync(), sleep(ctx, delays.NextBackOff())); err != nil {
			return err
		}
	}
	return nil
}

// fetchOnce makes one request, and appends the response to the file.
func (d *download) fetchOnce(ctx context.Context, mirror string, transport http.RoundTripper) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, mirror+registry.Ref{Kind: registry.Blob, Digest: d.blob.Digest}.Path(), nil)
	if err != nil {
		return err
	}
	if d.size > 0 {
		req.Header.Set("Range", fmt.Sprintf("bytes=%d-", d.size))
	}
	resp, err := transport.RoundTrip(req)
	if err != nil {
		return retryableError{fmt.Errorf("the image mirror is unreachable (see systemctl status yurt-node): %w", err)}
	}
	defer resp.Body.Close()
	switch status := resp.StatusCode; {
	case status == http.StatusOK:
		if err := d.truncate(); err != nil {
			return err
		}
	case status == http.StatusRequestedRangeNotSatisfiable:
		return nil // The image store's copy is truncated, which the digest check detects.
	case status >= http.StatusInternalServerError:
		return retryableError{registry.ResponseError(resp)}
	case status != http.StatusPartialContent:
		return registry.ResponseError(resp)
	}
	_, err = io.Copy(d, io.LimitReader(resp.Body, d.blob.Size-d.size))
	if _, fromDisk := errors.AsType[*os.PathError](err); err == nil || fromDisk {
		return err
	}
	return retryableError{fmt.Errorf("download of blob %s was interrupted at byte %d of %d: %w", d.blob.Digest, d.size, d.blob.Size, err)}
}

func (d *download) Write(p []byte) (int, error) {
	n, err := d.file.Write(p)
	d.size += int64(n)
	if err == nil && time.Since(d.lastSync) > syncInterval {
		err = d.file.Sync()
		d.lastSync = time.Now()
	}
	return n, err
}

func (d *download) truncate() error {
	d.size = 0
	return d.file.Truncate(0)
}

func (d *download) decompress() (io.ReadCloser, error) {
	decoder, err := zstd.NewReader(io.NewSectionReader(d.file, 0, d.size), zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(image.MaxZstdWindow))
	if err != nil {
		return nil, err
	}
	return decoder.IOReadCloser(), nil
}

// close keeps the file only if a retry can resume from it.
func (d *download) close(installed bool) {
	if installed || d.size == 0 {
		_ = os.Remove(d.file.Name())
	}
	_ = d.file.Close()
}

// RemovePartialDownloads removes the partial downloads under a Mirror's ReleaseRootDir that no process has locked,
// except those of the files to keep.
func RemovePartialDownloads(parent string, keep ...image.File) {
	dir := filepath.Join(parent, downloadsDir)
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if slices.ContainsFunc(keep, func(f image.File) bool { return strings.HasPrefix(entry.Name(), f.Blob.Digest.Hex) }) {
			continue
		}
		if file, err := os.Open(filepath.Join(dir, entry.Name())); err == nil {
			if tryLock(file) == nil {
				_ = os.Remove(file.Name())
			}
			_ = file.Close()
		}
	}
}

func tryLock(file *os.File) error {
	return syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
}

func sleep(ctx context.Context, delay time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(delay):
		return nil
	}
}
