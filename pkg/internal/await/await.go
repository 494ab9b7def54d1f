// Package await polls for a condition. Its timeout errors name the condition and the last error.
package await

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v5"
)

const (
	initialInterval = 100 * time.Millisecond
	maxInterval     = 400 * time.Millisecond
	// attemptTimeout keeps one hung request from using up the whole wait.
	attemptTimeout = 20 * time.Second
)

// Until calls check until it returns nil. An error describes the current state and causes a retry, unless it
// is wrapped with Permanent. A timeout of zero means no timeout.
func Until(ctx context.Context, what string, timeout time.Duration, check func(context.Context) error) error {
	start := time.Now()
	intervals := backoff.ExponentialBackOff{InitialInterval: initialInterval, Multiplier: 2, MaxInterval: maxInterval}
	for {
		attempt, cancel := context.WithTimeout(ctx, attemptTimeout)
		lastErr := check(attempt)
		cancel()
		if permanent, ok := errors.AsType[permanentError](lastErr); ok {
			return permanent.error
		}
		if lastErr == nil {
			return nil
		}
		if timeout > 0 && time.Since(start) >= timeout {
			return fmt.Errorf("timed out after %s waiting for %s; last error: %w", timeout, what, lastErr)
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("stopped waiting for %s: %w", what, ctx.Err())
		case <-time.After(intervals.NextBackOff()):
		}
	}
}

// Permanent wraps an error that retrying cannot fix, so that Until returns it at once.
func Permanent(err error) error { return permanentError{err} }

type permanentError struct{ error }
