//go:build linux && e2e

package lab

import (
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestDelayAddsLatencyForTheOperator(t *testing.T) {
	l := newLab(t, "selftest-delay", "a")
	serve(t, l.Host("a"), 80)
	download := func() time.Duration {
		start := time.Now()
		out, err := l.Command(t.Context(), "bash", "-c", `exec 3<>/dev/tcp/$0/80; printf 'GET /bulk HTTP/1.0\r\n\r\n' >&3; tail -c $1 <&3`,
			l.Host("a").Address, strconv.Itoa(bulkSize)).Output()
		require.NoError(t, err)
		require.Len(t, out, bulkSize)
		return time.Since(start)
	}
	download()
	const roundTrip = 200 * time.Millisecond
	undo, err := l.Delay(roundTrip)
	require.NoError(t, err)
	require.Greater(t, download(), 2*roundTrip)
	require.NoError(t, undo())
	download()
}
