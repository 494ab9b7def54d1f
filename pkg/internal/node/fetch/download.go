package fetch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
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
	// downloads is the folder, in Mirror.Dir, of blobs that are not yet unpacked.
	downloads = "downloads"
	// syncEvery bounds how much of a download a power cut can undo.
	syncEvery = 2 * time.Second

	firstPause = 100 * time.Millisecond
	maxPause   = 10 * time.Second
)

// download is a blob, or its beginning, in a file that this process has locked.
type download struct {
	blob   v1.Descriptor
	file   *os.File
	size   int64
	synced time.Time
}

// passing is a failure that another try may not meet.
type passing struct{ error }

func (p passing) Unwrap() error { return p.error }

func openDownload(ctx context.Context, dir string, blob v1.Descriptor) (*download, error) {
	if err := atomicfile.MkdirAll(dir, 0o755); err != nil {
		return nil, err
	}
	for {
		file, err := os.OpenFile(filepath.Join(dir, blob.Digest.Hex), os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600)
		if err != nil {
			return nil, err
		}
		var stat syscall.Stat_t
		if err = tryLock(file); err == nil {
			err = errors.Join(syscall.Fstat(int(file.Fd()), &stat), atomicfile.Sync(dir))
		}
		// It has no name left if its last holder removed it between the open and the lock.
		if err == nil && stat.Nlink > 0 {
			return &download{blob: blob, file: file, size: stat.Size, synced: time.Now()}, nil
		}
		_ = file.Close()
		if err != nil && !errors.Is(err, syscall.EWOULDBLOCK) {
			return nil, err
		}
		if err := sleep(ctx, firstPause); err != nil {
			return nil, err
		}
	}
}

// complete fetches the rest of the blob, and checks the whole.
func (d *download) complete(ctx context.Context, m Mirror, transport http.RoundTripper) error {
	for inherited := d.size > 0; ; inherited = false {
		if err := d.persist(ctx, m, transport); err != nil {
			return err
		}
		digest, _, err := v1.SHA256(io.NewSectionReader(d.file, 0, d.size))
		if err != nil || digest == d.blob.Digest {
			return err
		}
		if err := d.drop(); err != nil {
			return err
		}
		if !inherited {
			return fmt.Errorf("blob %s is damaged in the image store: try again in a minute, and if it still is, see yurtadm status", d.blob.Digest)
		}
		m.Log.Warn("an unfinished download was damaged, and starts again", "blob", d.blob.Digest)
	}
}

// persist asks again and again, until the blob has ended or has made no progress for m.Wait.
func (d *download) persist(ctx context.Context, m Mirror, transport http.RoundTripper) error {
	since, reported := time.Now(), ""
	pauses := backoff.ExponentialBackOff{InitialInterval: firstPause, Multiplier: 1.5, MaxInterval: maxPause}
	for d.size < d.blob.Size {
		before := d.size
		err := d.extend(ctx, m.URL, transport)
		if _, again := errors.AsType[passing](err); !again || ctx.Err() != nil {
			return err
		}
		if d.size > before {
			since = time.Now()
			pauses.Reset()
		}
		if time.Since(since) > m.Wait {
			return err
		}
		if err.Error() != reported {
			reported = err.Error()
			m.Log.Info("waiting for the image store", "blob", d.blob.Digest, "have", d.size, "of", d.blob.Size, "cause", err)
		}
		// Once the link is down no write comes that would flush the last bytes.
		if err := errors.Join(d.file.Sync(), sleep(ctx, pauses.NextBackOff())); err != nil {
			return err
		}
	}
	return nil
}

// extend appends what one request yields.
func (d *download) extend(ctx context.Context, mirror string, transport http.RoundTripper) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, mirror+registry.Ref{Kind: registry.Blob, Digest: d.blob.Digest}.Path(), nil)
	if err != nil {
		return err
	}
	if d.size > 0 {
		req.Header.Set("Range", fmt.Sprintf("bytes=%d-", d.size))
	}
	resp, err := transport.RoundTrip(req)
	if err != nil {
		return passing{fmt.Errorf("the mirror does not answer (see systemctl status yurt-node): %w", err)}
	}
	defer resp.Body.Close()
	switch status := resp.StatusCode; {
	case status == http.StatusOK:
		if err := d.drop(); err != nil {
			return err
		}
	case status == http.StatusRequestedRangeNotSatisfiable:
		return nil // The store's copy is short, as the digest will show.
	case status >= http.StatusInternalServerError:
		return passing{registry.Refusal(resp)}
	case status != http.StatusPartialContent:
		return registry.Refusal(resp)
	}
	_, err = io.Copy(d, io.LimitReader(resp.Body, d.blob.Size-d.size))
	if _, fromDisk := errors.AsType[*os.PathError](err); err == nil || fromDisk {
		return err
	}
	return passing{fmt.Errorf("blob %s was cut off at byte %d of %d: %w", d.blob.Digest, d.size, d.blob.Size, err)}
}

func (d *download) Write(p []byte) (int, error) {
	n, err := d.file.Write(p)
	d.size += int64(n)
	if err == nil && time.Since(d.synced) > syncEvery {
		err = d.file.Sync()
		d.synced = time.Now()
	}
	return n, err
}

func (d *download) drop() error {
	d.size = 0
	return d.file.Truncate(0)
}

func (d *download) unpack() (io.ReadCloser, error) {
	decoder, err := zstd.NewReader(io.NewSectionReader(d.file, 0, d.size), zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(image.MaxWindow))
	if err != nil {
		return nil, err
	}
	return decoder.IOReadCloser(), nil
}

// close keeps the file only if a later try can use it.
func (d *download) close(installed bool) {
	if installed || d.size == 0 {
		_ = os.Remove(d.file.Name())
	}
	_ = d.file.Close()
}

// Abandon removes the unfinished downloads, beneath a Mirror's Dir, that no process is working on.
func Abandon(parent string) {
	dir := filepath.Join(parent, downloads)
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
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

func sleep(ctx context.Context, pause time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(pause):
		return nil
	}
}
