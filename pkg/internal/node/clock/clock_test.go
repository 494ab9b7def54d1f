package clock

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/node/nodetest"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

const year = 365 * 24 * time.Hour

// fakeHost simulates a host, its control planes and the real time.
type fakeHost struct {
	t      *testing.T
	file   string
	keeper *Keeper

	realTime time.Time
	uptime   time.Duration
	// ahead and controlPlanesAhead are the errors of the clocks.
	ahead, controlPlanesAhead time.Duration
	hasNTP                    bool
	readError, stepError      error
	reads, jumps              int
}

func newFakeHost(t *testing.T) *fakeHost {
	return &fakeHost{t: t, file: filepath.Join(t.TempDir(), "clock.json"), realTime: time.Now().Round(0)}
}

func (h *fakeHost) Now() time.Time        { return h.realTime.Add(h.ahead) }
func (h *fakeHost) Uptime() time.Duration { return h.uptime }
func (h *fakeHost) IsSynchronized() bool  { return h.hasNTP }
func (h *fakeHost) Step(by time.Duration) error {
	if h.stepError == nil {
		h.ahead += by
	}
	return h.stepError
}

// boot starts the host after a power failure that lasted for outage. Its hardware clock is ahead by the given time.
func (h *fakeHost) boot(outage, ahead time.Duration) {
	h.realTime, h.uptime, h.ahead = h.realTime.Add(outage), time.Second, ahead
	h.keeper = &Keeper{File: h.file, System: h, Log: nodetest.Log(), OnJump: func(context.Context) error { h.jumps++; return nil }}
	h.keeper.Restore()
}

func (h *fakeHost) run(duration time.Duration) {
	for range duration / tickPeriod {
		h.keeper.tick(h.t.Context(), func(context.Context) (Reading, error) {
			h.reads++
			return Reading{Time: h.realTime.Add(h.controlPlanesAhead), Uptime: h.uptime}, h.readError
		})
		h.realTime, h.uptime = h.realTime.Add(tickPeriod), h.uptime+tickPeriod
	}
}

func (h *fakeHost) requireAhead(want, delta time.Duration) {
	h.t.Helper()
	require.InDelta(h.t, want.Seconds(), h.ahead.Seconds(), delta.Seconds())
}

func TestAnOfflineBootStartsAtTheLastTrustedTimePlusUptime(t *testing.T) {
	h := newFakeHost(t)
	h.boot(0, 0)
	h.run(time.Minute)
	h.readError = errors.New("offline")
	for boots := range time.Duration(3) {
		h.run(2 * time.Hour)
		h.boot(24*time.Hour, -7*year)
		require.Negative(t, h.ahead)
		h.requireAhead(-(boots+1)*24*time.Hour, (boots+1)*savePeriod)
	}
	require.Zero(t, h.jumps, "nothing has started yet when the time is restored")

	h.readError = nil
	h.run(time.Minute)
	h.requireAhead(0, minCorrectedOffset)
	require.Equal(t, 1, h.jumps)
}

func TestAHardwareClockThatIsAheadIsNeverSaved(t *testing.T) {
	h := newFakeHost(t)
	h.boot(0, 0)
	h.run(time.Minute)
	h.readError = errors.New("offline")
	h.boot(0, 5*year)
	h.run(time.Hour)
	h.requireAhead(5*year, 0)
	h.boot(0, 0)
	h.requireAhead(0, 0)
}

func TestATrustedSourceStepsTheClockAndTheSavedTimeBack(t *testing.T) {
	for _, source := range []string{"control planes", "NTP"} {
		h := newFakeHost(t)
		h.controlPlanesAhead = year
		h.boot(0, 0)
		h.run(time.Minute)
		h.requireAhead(year, minCorrectedOffset)
		if source == "NTP" {
			h.hasNTP, h.ahead = true, 0
			h.run(tickPeriod)
		} else {
			h.controlPlanesAhead = 0
			h.run(readPeriod)
		}
		h.requireAhead(0, minCorrectedOffset)
		require.Equal(t, 2, h.jumps, source)
		h.hasNTP = false
		h.boot(0, 0)
		h.requireAhead(0, 0)
	}
}

func TestAClockThatIsSteppedWhileRunningIsCorrectedAtOnce(t *testing.T) {
	h := newFakeHost(t)
	h.boot(0, 0)
	h.run(time.Minute)
	require.Equal(t, 1, h.reads)
	h.ahead = 3 * year
	h.run(tickPeriod)
	h.requireAhead(0, minCorrectedOffset)
	require.Equal(t, 1, h.jumps, "two jumps in a row need one restart of the kubelet")

	h.ahead, h.readError = -3*year, errors.New("offline")
	h.run(tickPeriod)
	h.requireAhead(0, minCorrectedOffset)
}

func TestAClockThatStaysWrongIsReported(t *testing.T) {
	for reason, prepare := range map[string]func(*fakeHost){
		nodeconfig.ClockFollowsNTP:  func(h *fakeHost) { h.hasNTP = true },
		nodeconfig.ClockCannotBeSet: func(h *fakeHost) { h.stepError = syscall.EPERM },
	} {
		h := newFakeHost(t)
		prepare(h)
		h.boot(0, time.Hour)
		h.run(time.Minute)
		h.requireAhead(time.Hour, 0)
		require.Equal(t, reason, h.keeper.Problem().Reason)
		require.Contains(t, h.keeper.Problem().Cause, "1h0m0s")
		h.ahead = 0
		h.run(tickPeriod)
		require.Zero(t, h.keeper.Problem())
	}
}

func TestTheOnlyControlPlaneKeepsItsTimeAndAcceptsACorrection(t *testing.T) {
	h := newFakeHost(t)
	h.readError = errNoOtherControlPlane
	h.boot(0, year)
	h.run(time.Minute)
	h.boot(0, -7*year)
	h.requireAhead(year, time.Minute)
	h.run(time.Minute)

	for _, corrected := range []time.Duration{30 * time.Second, 0} {
		h.ahead = corrected
		h.run(tickPeriod)
		h.boot(0, corrected)
		h.run(tickPeriod)
		h.requireAhead(corrected, 0)
	}
}

func TestAnUnreadableFileIsReplaced(t *testing.T) {
	for _, content := range []string{"", `{"version": 2, "earliest": "2999-01-01T00:00:00Z"}`} {
		h := newFakeHost(t)
		require.NoError(t, os.WriteFile(h.file, []byte(content), 0o600))
		h.boot(0, 0)
		h.requireAhead(0, 0)
		h.run(tickPeriod)
		saved, err := load(h.file)
		require.NoError(t, err)
		require.WithinDuration(t, h.realTime, saved, minCorrectedOffset)
	}
}
