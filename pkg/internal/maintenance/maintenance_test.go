package maintenance

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/backup"
)

func TestABackupIsDueAtOnceThenEveryTwelveHoursAndAfterTheClockWentBack(t *testing.T) {
	next, err := backup.Policy{}.ParseSchedule()
	require.NoError(t, err)
	last := time.Date(2026, 5, 1, 8, 0, 0, 0, time.UTC)
	require.True(t, backupDue(next, time.Time{}, last))
	for after, want := range map[time.Duration]bool{0: false, 12*time.Hour - time.Second: false, 12 * time.Hour: true, 90 * 24 * time.Hour: true, -time.Hour: true} {
		require.Equal(t, want, backupDue(next, last, last.Add(after)), "after %s", after)
	}
}

func TestAFailingTaskBacksOffAndALockedOneDoesNot(t *testing.T) {
	j, now := &job{interval: time.Minute}, time.Now()
	pauseAfter := func(err error) time.Duration {
		j.finish(now, err)
		return j.next.Sub(now)
	}
	failure := errors.New("no etcd")
	require.Equal(t, firstRetry, pauseAfter(failure))
	require.Equal(t, 2*firstRetry, pauseAfter(failure))
	for range 20 {
		pauseAfter(failure)
	}
	require.Equal(t, lastRetry, pauseAfter(failure))
	require.Zero(t, pauseAfter(errBusy))
	require.Equal(t, time.Minute, pauseAfter(nil))
	require.Equal(t, firstRetry, pauseAfter(failure))
}
