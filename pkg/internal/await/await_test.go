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

func TestTimeoutReportsLastError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		err := Until(t.Context(), "the API server", time.Minute, func(context.Context) error {
			return fmt.Errorf("not ready after %s", time.Since(start).Truncate(time.Minute))
		})
		require.EqualError(t, err, "timed out after 1m0s waiting for the API server; last error: not ready after 1m0s")
	})
}

func TestHungAttemptIsRetried(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		attempts := 0
		require.NoError(t, Until(t.Context(), "the API server", time.Minute, func(ctx context.Context) error {
			if attempts++; attempts == 1 {
				<-ctx.Done()
			}
			return ctx.Err()
		}))
		require.Equal(t, 2, attempts)
	})
}

func TestPermanentErrorStopsWaitWithoutTimeout(t *testing.T) {
	broken := errors.New("broken")
	require.Equal(t, broken, Until(t.Context(), "the API server", 0, func(context.Context) error { return Permanent(broken) }))
}
