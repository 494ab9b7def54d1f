// Package await waits for a condition, and says what it waited for and last saw when that fails.
package await

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v5"
)

const (
	firstPause   = 100 * time.Millisecond
	longestPause = 400 * time.Millisecond
	// attemptLimit keeps one hung request from using up the whole wait.
	attemptLimit = 20 * time.Second
)

// Until calls check until it returns nil. Any other result describes what is seen instead, unless
// it comes from GiveUp. A limit of zero means no limit.
func Until(ctx context.Context, what string, limit time.Duration, check func(context.Context) error) error {
	start := time.Now()
	pauses := backoff.ExponentialBackOff{InitialInterval: firstPause, Multiplier: 2, MaxInterval: longestPause}
	for {
		attempt, cancel := context.WithTimeout(ctx, attemptLimit)
		seen := check(attempt)
		cancel()
		if final, ok := errors.AsType[finalError](seen); ok {
			return final.error
		}
		if seen == nil {
			return nil
		}
		if limit > 0 && time.Since(start) >= limit {
			return fmt.Errorf("waited %s for %s; last seen: %w", limit, what, seen)
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("stopped waiting for %s: %w", what, ctx.Err())
		case <-time.After(pauses.NextBackOff()):
		}
	}
}

// GiveUp marks an error that no waiting will mend.
func GiveUp(err error) error { return finalError{err} }

type finalError struct{ error }
