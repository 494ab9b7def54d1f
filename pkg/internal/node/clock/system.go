package clock

import (
	"time"

	"golang.org/x/sys/unix"
)

// System is a host's clocks.
type System interface {
	// Now is the wall clock, without a monotonic reading.
	Now() time.Time
	// Uptime never jumps, and does not advance while the host is suspended. Programs' timers use it.
	Uptime() time.Duration
	// IsSynchronized reports whether an NTP client controls the wall clock.
	IsSynchronized() bool
	// Step moves the wall clock.
	Step(by time.Duration) error
}

// Kernel is the System of the host that this process runs on.
type Kernel struct{}

// Now implements System.
func (Kernel) Now() time.Time { return time.Now().Round(0) }

// Uptime implements System.
func (Kernel) Uptime() time.Duration {
	var uptime unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &uptime) // Every kernel has this clock.
	return time.Duration(uptime.Nano())
}

// IsSynchronized implements System, with the same test as timedatectl. The kernel sets its error estimate to the
// limit when the clock is set, and lets it grow to the limit within nine hours after an NTP client's last update.
func (Kernel) IsSynchronized() bool {
	const limitMicroseconds = 16_000_000
	var state unix.Timex
	_, err := unix.Adjtimex(&state)
	return err == nil && state.Maxerror < limitMicroseconds
}

// Step implements System.
func (Kernel) Step(by time.Duration) error {
	target, err := unix.TimeToTimespec(time.Now().Add(by))
	if err != nil {
		return err
	}
	return unix.ClockSettime(unix.CLOCK_REALTIME, &target)
}
