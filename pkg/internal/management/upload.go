package management

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"time"

	"github.com/cenkalti/backoff/v5"
	"golang.org/x/sync/errgroup"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

const (
	parallelBlobs = 4
	// maxStallTime is how long an upload is retried while the server gets no further.
	maxStallTime = 5 * time.Minute
)

var errStillMissing = errors.New("the control plane does not keep the blobs")

// ReadManifests sets Manifests from the images' blobs. It rejects images that are too large.
func (u *Upload) ReadManifests(ctx context.Context, from image.Blobs) error {
	blobs, err := image.Walk(ctx, from, u.Roots()...)
	if err != nil {
		return err
	}
	u.Manifests = nil
	for _, blob := range blobs {
		if blob.MediaType.IsIndex() || blob.MediaType.IsImage() {
			manifest, err := image.ReadBlob(ctx, from, blob)
			if err != nil {
				return err
			}
			u.Manifests = append(u.Manifests, manifest)
		}
	}
	return CheckUploadSize(blobs)
}

// FindMissing returns the blobs of an upload that the control plane does not have, and allows this user to send them.
func (c *Client) FindMissing(ctx context.Context, upload Upload) ([]MissingBlob, error) {
	result, err := call[UploadStatus](ctx, c, http.MethodPost, UploadsPath, upload)
	return result.Missing, err
}

// Upload sends the missing blobs. It resumes each at its offset, also after an earlier run. The images are not in the
// image store until an index lists them.
func (c *Client) Upload(ctx context.Context, upload Upload, from image.Blobs) error {
	delays := backoff.ExponentialBackOff{InitialInterval: 100 * time.Millisecond, Multiplier: 2, MaxInterval: 5 * time.Second}
	lastRemaining := int64(-1)
	var failure error
	var failingSince time.Time
	for {
		missing, err := c.FindMissing(ctx, upload)
		remaining := RemainingBytes(missing)
		switch {
		case err == nil && len(missing) == 0:
			return nil
		case err == nil && remaining != lastRemaining: // It grows if the client has moved to another control plane.
			lastRemaining, failingSince = remaining, time.Time{}
			delays.Reset()
		case !failingSince.IsZero() && time.Since(failingSince) > maxStallTime:
			return fmt.Errorf("the upload has stalled: %w\nrun the same command again to resume it", cmp.Or(err, failure))
		}
		if failure = err; err == nil {
			ui.TaskFromContext(ctx).ExpectBytes(remaining)
			// The next round finds the blobs that were garbage-collected in the meantime.
			failure = cmp.Or(c.sendBlobs(ctx, missing, from), errStillMissing)
		}
		if !isRetriable(failure) {
			return failure
		}
		if failingSince.IsZero() {
			failingSince = time.Now()
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(delays.NextBackOff()):
		}
	}
}

// RemainingBytes returns how much of the blobs is still to be sent.
func RemainingBytes(missing []MissingBlob) (total int64) {
	for _, m := range missing {
		total += m.Blob.Size - m.Offset
	}
	return total
}

// sourceError is a failure to read a blob on this machine.
type sourceError struct{ error }

func (e sourceError) Unwrap() error { return e.error }

// isRetriable is true for a failure of the network or of the control plane, and for a wrong offset.
func isRetriable(err error) bool {
	_, isLocal := errors.AsType[sourceError](err)
	return !isLocal && !errors.Is(err, ErrNoManagementAPI) && (isServerDown(err) || hasCode(err, http.StatusConflict))
}

func (c *Client) sendBlobs(ctx context.Context, missing []MissingBlob, from image.Blobs) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelBlobs)
	for _, m := range missing {
		group.Go(func() error { return c.sendBlob(ctx, m, from) })
	}
	return group.Wait()
}

func (c *Client) sendBlob(ctx context.Context, m MissingBlob, from image.Blobs) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	blob, err := image.OpenBlob(context.WithoutCancel(ctx), from, m.Blob)
	if err != nil {
		return sourceError{err}
	}
	defer blob.Close()
	if _, err := io.CopyN(io.Discard, blob, m.Offset); err != nil {
		return sourceError{err}
	}
	response, err := c.do(ctx, request{
		method: http.MethodPatch, path: BlobsPath + m.Blob.Digest.String(),
		header: http.Header{OffsetHeader: {strconv.FormatInt(m.Offset, 10)}}, body: sourceReader{ui.TaskFromContext(ctx).CountReads(blob)},
	})
	if err != nil {
		return err
	}
	return response.Body.Close()
}

// sourceReader marks its errors, which the HTTP client returns like those of the network.
type sourceReader struct{ io.Reader }

func (r sourceReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = sourceError{err}
	}
	return n, err
}
