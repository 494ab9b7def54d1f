// Package clock keeps a host's wall clock right if no NTP client does: it restores the last trusted time at boot, and
// takes the time from the control planes.
package clock

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/node/condition"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

const (
	tickPeriod = 2 * time.Second
	// readPeriod is the interval between two readings. After a failure it starts at tickPeriod, and doubles up to maxRetryDelay.
	readPeriod, maxRetryDelay = time.Hour, 30 * time.Second
	savePeriod                = 10 * time.Minute
	// largeJump is the smallest change of the wall clock after which programs' timers count as wrong.
	largeJump = time.Minute
)

// Keeper corrects a host's clock. Call Restore, and then Run.
type Keeper struct {
	// File stores the earliest possible time across reboots.
	File   string
	System System
	// OnJump is called after the wall clock has jumped, whoever moved it. It is called again after an error.
	OnJump func(context.Context) error
	Log    *slog.Logger

	// earliest is the last time from NTP or the control planes. Only uptime is added to it, so it is never ahead of
	// the real time, whatever the hardware clock says.
	earliest Reading
	// observed is the wall clock at startup or at the last large jump. The next jump is measured against it.
	observed Reading
	// The uptimes at which the next reading and the next save are due.
	nextRead, nextSave time.Duration
	retryDelay         time.Duration
	jumpPending        bool
	// isAlone is set on a cluster's only control plane, whose clock only an operator can correct.
	isAlone bool
	problem atomic.Pointer[condition.Problem]
	lastLog string
}

// Restore moves the clock forward to the saved time. Call it before the container runtime starts.
func (k *Keeper) Restore() {
	saved, err := load(k.File)
	if err != nil {
		k.Log.Error("cannot read the last trusted time", "cause", err)
	}
	k.earliest = Reading{Time: saved, Uptime: k.System.Uptime()}
	k.enforceEarliest()
	k.observed = k.wallClock()
}

// Problem returns what keeps the clock from agreeing with the control planes.
func (k *Keeper) Problem() condition.Problem {
	if problem := k.problem.Load(); problem != nil {
		return *problem
	}
	return condition.Problem{}
}

// Run follows the time that read returns, until ctx ends.
func (k *Keeper) Run(ctx context.Context, read func(context.Context) (Reading, error)) {
	defer k.save()
	for ticks := time.Tick(tickPeriod); ; {
		k.tick(ctx, read)
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
	}
}

func (k *Keeper) tick(ctx context.Context, read func(context.Context) (Reading, error)) {
	if k.noticeJump() {
		k.nextRead, k.retryDelay = 0, 0
	}
	if k.System.IsSynchronized() {
		k.trust(k.wallClock())
	} else if k.isAlone && k.earliest.aheadOf(k.System) > minCorrectedOffset {
		// The operator has set the clock back.
		k.trust(k.wallClock())
		k.nextSave = 0
	}
	if k.System.Uptime() >= k.nextRead {
		k.follow(read(ctx))
		k.noticeJump()
	}
	if k.jumpPending {
		err := k.OnJump(ctx)
		k.logOnce("cannot restart the programs that depend on the clock", err)
		k.jumpPending = err != nil
	}
	if k.System.Uptime() >= k.nextSave {
		k.save()
	}
}

func (k *Keeper) noticeJump() bool {
	jump := -k.observed.aheadOf(k.System)
	if jump.Abs() < largeJump {
		return false
	}
	k.Log.Warn("the clock has jumped", "by", jump.Round(time.Second))
	k.observed, k.jumpPending = k.wallClock(), true
	return true
}

// follow acts on the result of reading the control planes' time.
func (k *Keeper) follow(reading Reading, err error) {
	k.nextRead = k.System.Uptime() + readPeriod
	if k.isAlone = errors.Is(err, errNoOtherControlPlane); k.isAlone {
		if k.earliest.Time.IsZero() {
			k.trust(k.wallClock()) // Preflight has compared this clock with that of the operator's machine.
		}
		return
	}
	k.logOnce("cannot read the time from a control plane", err)
	if err != nil {
		k.retryDelay = min(max(2*k.retryDelay, tickPeriod), maxRetryDelay)
		k.nextRead = k.System.Uptime() + k.retryDelay
		k.enforceEarliest()
		return
	}
	k.retryDelay = 0
	var problem condition.Problem
	offset, hasNTP := reading.aheadOf(k.System), k.System.IsSynchronized()
	if !hasNTP {
		k.trust(reading)
		if !reading.agreesWith(k.System) {
			err = k.step(offset, "the control planes")
		}
	}
	switch difference := fmt.Sprintf("its clock differs from the control planes' by %s", offset.Abs().Round(time.Minute)); {
	case offset.Abs() <= nodeconfig.MaxClockSkew:
	case hasNTP:
		problem = condition.Problem{Reason: nodeconfig.ClockFollowsNTP, Cause: difference}
	case err != nil:
		problem = condition.Problem{Reason: nodeconfig.ClockCannotBeSet, Cause: difference + ", and cannot be set: " + err.Error()}
	}
	if problem.Reason != "" {
		k.nextRead = k.System.Uptime() + savePeriod
	}
	k.problem.Store(&problem)
}

func (k *Keeper) enforceEarliest() {
	if offset := k.earliest.aheadOf(k.System); offset > minCorrectedOffset && !k.System.IsSynchronized() {
		_ = k.step(offset, "the last trusted time")
	}
}

func (k *Keeper) step(by time.Duration, source string) error {
	err := k.System.Step(by)
	if k.logOnce("cannot set the clock", err); err == nil {
		k.Log.Warn("set the clock", "from", source, "by", by.Round(time.Second))
	}
	return err
}

// trust replaces the earliest possible time, also with an earlier one. A large change is saved at once.
func (k *Keeper) trust(reading Reading) {
	if reading.Time.Sub(k.earliest.at(reading.Uptime)).Abs() >= largeJump {
		k.nextSave = 0
	}
	k.earliest = reading
}

func (k *Keeper) save() {
	k.nextSave = k.System.Uptime() + savePeriod
	if !k.earliest.Time.IsZero() {
		k.logOnce("cannot save the time", save(k.File, k.earliest.at(k.System.Uptime()).Add(-k.earliest.Margin)))
	}
}

func (k *Keeper) wallClock() Reading { return Reading{Time: k.System.Now(), Uptime: k.System.Uptime()} }

// logOnce logs an error, unless the last one that it logged had the same message.
func (k *Keeper) logOnce(message string, err error) {
	if err != nil && k.lastLog != message {
		k.lastLog = message
		k.Log.Warn(message, "cause", err)
	} else if err == nil && k.lastLog == message {
		k.lastLog = ""
	}
}
