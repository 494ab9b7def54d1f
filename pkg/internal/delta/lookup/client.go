package lookup

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/delta"
	"github.com/yurtadm/yurtadm/pkg/internal/node/registry"
)

const (
	maxAnswerSize = 4 << 10
	// pollDelay is short, because the image store itself waits before it answers Pending.
	pollDelay = time.Second
	// A client waits for a pending delta for minWait, and one more second for each waitBytesPerSecond of the blob.
	minWait            = 3 * time.Minute
	waitBytesPerSecond = 1 << 20
)

var (
	// ErrUnavailable means that no image store responded.
	ErrUnavailable = errors.New("the image store is unavailable")
	// ErrBusy means that the image store is still making this delta, or others.
	ErrBusy = errors.New("the image store has not made the delta")
)

// Client looks up deltas.
type Client struct {
	// URL is that of an image mirror or an image store.
	URL       string
	Transport http.RoundTripper
}

// Find returns the delta to a blob, and waits while the image store makes it. The Status is Ready or None. So a node
// that has one of the bases downloads the answer's Size if it is Ready, and otherwise the target's.
func (c Client) Find(ctx context.Context, target v1.Descriptor, bases []v1.Hash) (Answer, error) {
	if len(bases) == 0 || target.Size < delta.MinBlobSize {
		return Answer{Status: None}, nil
	}
	wait := minWait + time.Duration(target.Size/waitBytesPerSecond)*time.Second
	for start := time.Now(); time.Since(start) < wait; {
		answer, err := c.ask(ctx, Query{Target: target.Digest, Bases: bases})
		switch {
		case err != nil:
			return Answer{}, err
		case answer.Status == Ready && (!slices.Contains(bases, answer.Base) || answer.Digest.Hex == "" || answer.Size <= 0 || answer.Size >= target.Size):
			return Answer{}, fmt.Errorf("the image store offered an unusable delta of %d bytes from %s", answer.Size, answer.Base)
		case answer.Status == Ready:
			return answer, nil
		case answer.Status != Pending:
			return Answer{Status: None}, nil
		}
		select {
		case <-ctx.Done():
			return Answer{}, ctx.Err()
		case <-time.After(pollDelay):
		}
	}
	return Answer{}, fmt.Errorf("%w within %s", ErrBusy, wait)
}

func (c Client) ask(ctx context.Context, query Query) (Answer, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, c.URL+query.Ref().Path(), nil)
	if err != nil {
		return Answer{}, err
	}
	resp, err := c.Transport.RoundTrip(req)
	if err != nil {
		return Answer{}, fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	defer resp.Body.Close()
	switch {
	case resp.StatusCode == http.StatusNotFound: // The image store has no base, or is too old to make deltas.
		return Answer{Status: None}, nil
	case resp.StatusCode >= http.StatusInternalServerError:
		return Answer{}, fmt.Errorf("%w: %w", ErrUnavailable, registry.ResponseError(resp))
	case resp.StatusCode != http.StatusOK:
		return Answer{}, registry.ResponseError(resp)
	}
	data, err := io.ReadAll(io.LimitReader(resp.Body, maxAnswerSize))
	if err != nil {
		return Answer{}, fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	var answer Answer
	if err := json.Unmarshal(data, &answer); err != nil {
		return Answer{}, fmt.Errorf("decode the answer to a delta lookup: %w", err)
	}
	return answer, nil
}
