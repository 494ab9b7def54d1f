package await

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestAWaitThatRunsOutSaysWhatItLastSaw(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		err := Until(t.Context(), "the kettle", time.Minute, func(context.Context) error {
			return fmt.Errorf("cold after %s", time.Since(start).Truncate(time.Minute))
		})
		require.EqualError(t, err, "waited 1m0s for the kettle; last seen: cold after 1m0s")
	})
}

func TestAHungAttemptIsTriedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		attempts := 0
		require.NoError(t, Until(t.Context(), "the kettle", time.Minute, func(ctx context.Context) error {
			if attempts++; attempts == 1 {
				<-ctx.Done()
			}
			return ctx.Err()
		}))
		require.Equal(t, 2, attempts)
	})
}

func TestGivingUpEndsAWaitWithoutLimit(t *testing.T) {
	broken := errors.New("broken")
	require.Equal(t, broken, Until(t.Context(), "the kettle", 0, func(context.Context) error { return GiveUp(broken) }))
}
