package backup

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestScheduleIsIntervalOrCronExpressionInUTC(t *testing.T) {
	last := time.Date(2026, 3, 1, 9, 30, 0, 0, time.FixedZone("east", 8*3600))
	// The empty schedule means the default, 12h.
	for schedule, want := range map[string]string{"": "2026-03-01T13:30:00Z", "90m": "2026-03-01T03:00:00Z", "0 3 * * *": "2026-03-01T03:00:00Z", "@daily": "2026-03-02T00:00:00Z"} {
		next, err := Policy{Schedule: schedule}.ParseSchedule()
		require.NoError(t, err)
		require.Equal(t, want, next(last).Format(time.RFC3339), schedule)
	}
	for schedule, want := range map[string]string{"daily": "neither", "12": "neither", "TZ=UTC": "time zone", "0 0 31 2 *": "never", "10s": "too short", "-1h": "too short", "0": "too short"} {
		_, err := Policy{Schedule: schedule}.ParseSchedule()
		require.ErrorContains(t, err, want, schedule)
	}
}
