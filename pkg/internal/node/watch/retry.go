package watch

import (
	"context"
	"time"

	"github.com/cenkalti/backoff/v5"
)

// Repeat calls try until ctx ends, with pauses that grow while it returns early. It logs an
// unchanging failure once.
func (c Client) Repeat(ctx context.Context, subject string, try func() error) {
	var last string
	pauses := backoff.ExponentialBackOff{InitialInterval: 100 * time.Millisecond, Multiplier: 2, MaxInterval: 15 * time.Second, RandomizationFactor: 0.25}
	for {
		began := time.Now()
		err := try()
		if ctx.Err() != nil {
			return
		}
		if err == nil {
			last = ""
		} else if err.Error() != last {
			last = err.Error()
			c.Log.Warn("cannot follow "+subject+", so what was last seen stays in force", "cause", err)
		}
		if time.Since(began) > time.Minute {
			pauses.Reset()
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pauses.NextBackOff()):
		}
	}
}
