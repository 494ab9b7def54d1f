package watch

import (
	"context"
	"math/rand/v2"
	"time"
)

// Repeat calls try until ctx ends, with pauses that grow while it returns early. It logs an
// unchanging failure once.
func (c Client) Repeat(ctx context.Context, subject string, try func() error) {
	const firstPause, longestPause = 100 * time.Millisecond, 15 * time.Second
	var last string
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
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
			pause = firstPause
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause + rand.N(pause/2)):
		}
	}
}
