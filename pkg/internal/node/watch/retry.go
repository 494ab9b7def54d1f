package watch

import (
	"context"
	"strings"
	"time"
	"unicode"

	"github.com/cenkalti/backoff/v5"
)

// RunWithBackoff calls try again each time it returns, until ctx ends. The delay between calls grows exponentially,
// and is reset after a call that ran for more than a minute. It logs a repeated error only once.
func (c Client) RunWithBackoff(ctx context.Context, subject string, try func() error) {
	var last string
	delays := backoff.ExponentialBackOff{InitialInterval: 100 * time.Millisecond, Multiplier: 2, MaxInterval: 15 * time.Second, RandomizationFactor: 0.25}
	for {
		started := time.Now()
		err := try()
		if ctx.Err() != nil {
			return
		}
		if err == nil {
			last = ""
		} else if cause := strings.Map(dropDigit, err.Error()); cause != last {
			last = cause
			c.Log.Warn("cannot sync "+subject+", so the last known state stays in effect", "cause", err)
		}
		if time.Since(started) > time.Minute {
			delays.Reset()
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(delays.NextBackOff()):
		}
	}
}

// dropDigit is for comparing errors without their numbers, such as a connection's port.
func dropDigit(r rune) rune {
	if unicode.IsDigit(r) {
		return -1
	}
	return r
}
