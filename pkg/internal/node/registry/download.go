package registry

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"time"

	"github.com/cenkalti/backoff/v5"
)

// download reads one blob from the image stores, and resumes with a Range request if the connection
// breaks. containerd would restart a failed pull from its first byte.
type download struct {
	ctx    context.Context
	remote *Remote
	ref    Ref
	size   int64
	log    *slog.Logger // may be nil

	offset        int64          // of the next Read
	current       *storeResponse // nil when no response is open
	currentOffset int64          // the offset of current's next byte

	interrupted bool // the last response was truncated
	received    int64
	resumes     int
}

// Seek implements io.Seeker. It makes no request.
func (d *download) Seek(offset int64, whence int) (int64, error) {
	switch whence {
	case io.SeekCurrent:
		offset += d.offset
	case io.SeekEnd:
		offset += d.size
	}
	if offset < 0 {
		return 0, errors.New("seek to a negative offset")
	}
	d.offset = offset
	return offset, nil
}

func (d *download) Read(p []byte) (int, error) {
	if d.offset >= d.size {
		return 0, io.EOF
	}
	deadline := time.Now().Add(d.remote.RetryTimeout)
	delays := backoff.ExponentialBackOff{InitialInterval: 5 * time.Millisecond, Multiplier: 3, MaxInterval: 5 * time.Second}
	for {
		n, err := d.readOnce(d.remote.Limiter.limitReadSize(p))
		if n > 0 || err == nil {
			// The wait is outside readOnce, so it does not count as a stall.
			return n, d.remote.Limiter.wait(d.ctx, n)
		}
		if errors.Is(err, ErrNotFound) || time.Now().After(deadline) {
			return 0, fmt.Errorf("download %s, at byte %d of %d: %w", d.ref, d.offset, d.size, err)
		}
		select {
		case <-d.ctx.Done():
			return 0, d.ctx.Err()
		case <-time.After(delays.NextBackOff()):
		}
	}
}

func (d *download) readOnce(p []byte) (int, error) {
	if d.current == nil || d.currentOffset != d.offset {
		d.closeResponse()
		got, err := d.remote.requestFromAny(d.ctx, http.MethodGet, d.ref, byteRange{offset: d.offset})
		if err != nil {
			return 0, err
		}
		d.current, d.currentOffset = got, d.offset
		if d.interrupted {
			d.interrupted = false
			d.resumes++
		}
	}
	stall := time.AfterFunc(d.remote.StallTimeout, d.current.cancel)
	n, err := d.current.Body.Read(p)
	if !stall.Stop() {
		d.remote.markUnreachable(d.current.store)
	}
	d.offset += int64(n)
	d.received += int64(n)
	d.currentOffset = d.offset
	if err != nil {
		d.interrupted = d.offset < d.size
		d.closeResponse()
	}
	return n, err
}

func (d *download) Close() error {
	d.closeResponse()
	if d.log != nil && d.received > 0 {
		d.log.Info("fetched", "digest", d.ref.Digest.String(), "size", d.size, "bytes", d.received, "resumes", d.resumes)
		d.log = nil
	}
	return nil
}

func (d *download) closeResponse() {
	if d.current != nil {
		d.current.close()
		d.current = nil
	}
}
