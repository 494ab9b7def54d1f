package registry

import (
	"context"

	"golang.org/x/time/rate"
)

// maxRead is the most that one read takes from a Limiter.
const maxRead = 32 << 10

// Limiter limits the rate of downloads by reading them slowly, so that TCP slows the sender. A nil Limiter has no limit.
type Limiter struct{ bucket *rate.Limiter }

// NewLimiter returns a Limiter that has no limit yet.
func NewLimiter() *Limiter { return &Limiter{rate.NewLimiter(rate.Inf, maxRead)} }

// Set changes the limit, also for running downloads. Zero removes it.
func (l *Limiter) Set(bytesPerSecond int64) {
	if bytesPerSecond == 0 {
		l.bucket.SetLimit(rate.Inf)
	} else {
		l.bucket.SetLimit(rate.Limit(bytesPerSecond))
	}
}

// limitReadSize limits a read to a tenth of a second's bytes. Parallel downloads then take turns often, and none looks stalled.
func (l *Limiter) limitReadSize(p []byte) []byte {
	if l == nil {
		return p
	}
	return p[:min(len(p), int(max(1, min(maxRead, l.bucket.Limit()/10))))]
}

func (l *Limiter) wait(ctx context.Context, bytes int) error {
	if l == nil {
		return nil
	}
	return l.bucket.WaitN(ctx, bytes)
}
