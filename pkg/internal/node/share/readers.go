package share

import (
	"context"
	"errors"
	"io"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// keepAliveBytes is how many bytes one request fetches for a verifiedReader to hand out one at a time.
const keepAliveBytes = 512

// offsetReader is like io.ReaderAt, but returns as soon as it has any bytes.
type offsetReader interface {
	readFrom(p []byte, offset int64) (int, error)
	io.Closer
}

// seeker makes an io.ReadSeekCloser of an offsetReader.
type seeker struct {
	offsetReader
	// position only keeps the offset. It is never read.
	position *io.SectionReader
}

func newSeeker(size int64, r offsetReader) seeker {
	return seeker{r, io.NewSectionReader(nil, 0, size)}
}

func (s seeker) Seek(offset int64, whence int) (int64, error) { return s.position.Seek(offset, whence) }

func (s seeker) Read(p []byte) (int, error) {
	offset, _ := s.Seek(0, io.SeekCurrent) // Only a negative offset fails.
	if offset >= s.position.Size() {
		return 0, io.EOF
	}
	n, err := s.readFrom(p, offset)
	_, _ = s.Seek(int64(n), io.SeekCurrent)
	return n, err
}

// peerReader gives a peer the bytes of a transfer as they arrive. The peer verifies them itself.
type peerReader struct {
	ctx      context.Context
	transfer *transfer
}

func (r peerReader) readFrom(p []byte, offset int64) (int, error) {
	return r.transfer.read(r.ctx, p, offset, func(now progress) int64 { return now.written })
}

func (r peerReader) Close() error {
	r.transfer.leave()
	return nil
}

// verifiedReader gives the mirror's client the trusted bytes of a transfer: those that are verified, or came from the
// image store. It joins the transfer at the first read, so a HEAD request downloads nothing.
type verifiedReader struct {
	ctx    context.Context
	sharer *Sharer
	blob   v1.Descriptor

	transfer *transfer
	// direct reads from the image store when the disk cannot take the blob, or has damaged it.
	direct io.ReadSeekCloser
	// spare has bytes from the image store, of which the first is at spareOffset.
	spare       []byte
	spareOffset int64
}

func (r *verifiedReader) readFrom(p []byte, offset int64) (n int, err error) {
	if r.direct == nil {
		if r.transfer == nil {
			r.transfer, err = r.sharer.joinOrStartTransfer(r.ctx, r.blob)
		}
		if err == nil {
			if n, err = r.readTransfer(p, offset); !isDiskError(err) {
				return n, err
			}
		}
		if r.ctx.Err() != nil {
			return 0, err
		}
		r.sharer.Log.Warn("cannot use the cache for a blob, so this node downloads its own copy", "digest", r.blob.Digest.String(), "cause", err)
		r.direct = r.sharer.Store.OpenBlob(r.ctx, r.blob)
	}
	if _, err := r.direct.Seek(offset, io.SeekStart); err != nil {
		return 0, err
	}
	return r.direct.Read(p)
}

// readTransfer returns a single byte from the image store when it has waited for Sharer.KeepAlive. On a slow uplink a
// peer can need hours for a blob, and containerd cancels a pull that gets no byte for five minutes.
func (r *verifiedReader) readTransfer(p []byte, offset int64) (int, error) {
	for {
		ctx, cancel := context.WithTimeout(r.ctx, r.sharer.KeepAlive)
		n, err := r.transfer.read(ctx, p, offset, func(now progress) int64 { return now.trusted })
		timedOut := ctx.Err() != nil && r.ctx.Err() == nil && errors.Is(err, context.DeadlineExceeded)
		if cancel(); !timedOut {
			return n, err
		}
		// The client would leave after the last byte, which cancels the transfer.
		if offset < r.blob.Size-1 && r.fillSpare(offset) {
			return copy(p, r.spare[offset-r.spareOffset:][:1]), nil
		}
	}
}

// fillSpare reports whether spare has the byte at offset. If the uplink is down, the transfer reports that.
func (r *verifiedReader) fillSpare(offset int64) bool {
	if offset >= r.spareOffset && offset < r.spareOffset+int64(len(r.spare)) {
		return true
	}
	data, err := r.sharer.Store.ReadRange(r.ctx, r.blob.Digest, offset, min(keepAliveBytes, r.blob.Size-offset))
	if err == nil {
		r.spare, r.spareOffset = data, offset
	}
	return err == nil
}

func (r *verifiedReader) Close() error {
	if r.transfer != nil {
		r.transfer.leave()
		r.transfer = nil
	}
	if r.direct != nil {
		return r.direct.Close()
	}
	return nil
}
