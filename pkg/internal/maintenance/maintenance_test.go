package maintenance

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/backup"
)

func TestBackupIsDueAtStartEveryTwelveHoursAndAfterClockMovesBack(t *testing.T) {
	next, err := backup.Policy{}.ParseSchedule()
	require.NoError(t, err)
	last := time.Date(2026, 5, 1, 8, 0, 0, 0, time.UTC)
	require.True(t, isBackupDue(next, time.Time{}, last))
	for after, want := range map[time.Duration]bool{0: false, 12*time.Hour - time.Second: false, 12 * time.Hour: true, 90 * 24 * time.Hour: true, -time.Hour: true} {
		require.Equal(t, want, isBackupDue(next, last, last.Add(after)), "after %s", after)
	}
}

func TestFailedTaskBacksOffButLockedTaskDoesNot(t *testing.T) {
	j, now := &job{interval: time.Minute}, time.Now()
	delayAfter := func(err error) time.Duration {
		j.scheduleNext(now, err)
		return j.next.Sub(now)
	}
	failure := errors.New("no etcd")
	require.Equal(t, initialRetryDelay, delayAfter(failure))
	require.Equal(t, 2*initialRetryDelay, delayAfter(failure))
	for range 20 {
		delayAfter(failure)
	}
	require.Equal(t, maxRetryDelay, delayAfter(failure))
	require.Zero(t, delayAfter(errLocked))
	require.Equal(t, time.Minute, delayAfter(nil))
	require.Equal(t, initialRetryDelay, delayAfter(failure))
}
