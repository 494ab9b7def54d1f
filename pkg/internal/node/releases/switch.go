package releases

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/node/fetch"
	"github.com/yurtadm/yurtadm/pkg/internal/release"
)

// maxTrials limits the trials of a release that crashes the whole host each time.
const maxTrials = 5

// errSuperseded stops a trial whose release is no longer wanted.
var errSuperseded = errors.New("another release was requested")

// Switcher switches a host to the wanted (requested) release, or rolls it back to the good one, which is the
// last that passed its trial. A trial is a switch to a release followed by health checks, and is rolled back if they fail.
type Switcher struct {
	*Store
	Host    Host
	Cluster ConnectivityChecker
	// ApplySettings, if set, applies the settings and plain files of the current release. It runs before units restart.
	ApplySettings func(context.Context) error
	// MinHealthyDuration is how long the units must stay healthy, and HealthTimeout how long they have to become healthy.
	MinHealthyDuration, HealthTimeout time.Duration
	// ReconnectTimeout is how long a node has to reconnect to its cluster. A control plane, whose API server
	// may restart, has HealthTimeout.
	ReconnectTimeout time.Duration
	// RetryDelay is the first delay after a trial in which a node did not reconnect.
	RetryDelay time.Duration
}

// Run returns once no release is wanted. Rejecting a release is not an error.
func (s Switcher) Run(ctx context.Context) error {
	lock, err := lockDir(s.path(releasesDir), syscall.LOCK_EX|syscall.LOCK_NB)
	if errors.Is(err, syscall.EWOULDBLOCK) {
		return errors.New("another release switch is in progress: see journalctl -u yurt-switch")
	}
	if err != nil {
		return err
	}
	defer lock.Close()
	for ctx.Err() == nil {
		// Slow work runs outside the lock, so that a new request can supersede it.
		var slowStep func() error
		var done bool
		err := s.withLock(func(st linkTargets) error {
			switch {
			case st.lastGood == "":
				return fmt.Errorf("%s is missing, so there is no release to roll back to: run yurtadm apply", release.LastGoodLink)
			case st.trial == st.lastGood:
				// The release has passed its trial.
				s.removeUnusedReleases(st)
				return s.fileOps.remove(s.path(trialLink))
			case st.trial != "" && st.trial == st.wanted && !s.readAttempts(st.trial).isRejected() && s.readConnectivityRecord(st.trial).LastError == "":
				// A trial was interrupted, and is resumed. LastError is set only if it has failed to reconnect.
				slowStep = func() error { return s.runTrial(ctx, st, true) }
			case st.trial != "":
				// The trial has failed, or its release is no longer wanted.
				slowStep = func() error { return s.rollBack(ctx, st) }
			case st.current != st.lastGood && st.current != "":
				// The host runs a release that has not passed a trial. The next iteration tests it or rolls it back.
				return s.setLink(trialLink, st.current)
			case st.wanted == "":
				done = true
			case st.wanted == st.lastGood || s.readAttempts(st.wanted).isRejected():
				return s.fileOps.remove(s.path(release.WantedLink))
			default:
				st.trial = st.wanted
				slowStep = func() error { return s.runTrial(ctx, st, false) }
			}
			return nil
		})
		if slowStep != nil {
			err = slowStep()
		}
		if err != nil || done {
			return err
		}
	}
	return ctx.Err()
}

// runTrial runs the trial of a release, and records the result. If resumed, the host may run the release already.
func (s Switcher) runTrial(ctx context.Context, st linkTargets, resumed bool) error {
	settings, trialErr := s.Settings()
	if trialErr == nil && !resumed {
		trialErr = s.prepareTrial(ctx, st.trial, settings.ControlPlane)
	}
	if trialErr == nil {
		s.log.Info("switching to the release", "release", st.trial, "good", st.lastGood)
		trialErr = s.switchAndVerify(ctx, st, settings.ControlPlane)
	}
	if ctx.Err() != nil || trialErr != nil && s.Host.IsShuttingDown(ctx) {
		return fmt.Errorf("the switch to release %s was interrupted, and continues at the next start", st.trial)
	}
	return s.withLock(func(latest linkTargets) error {
		if latest.wanted != st.trial || errors.Is(trialErr, errSuperseded) {
			return nil
		}
		rec := s.readAttempts(st.trial)
		rec.Trials = 0
		// A control plane does not retry: an operator is waiting for the result, and can run the command again.
		if errors.Is(trialErr, errDisconnected) && !settings.ControlPlane && s.postpone(st.trial, rec, trialErr) == nil {
			return nil
		}
		// Deferred until the result is saved, so that a power failure cannot leave an unfinished trial without its
		// connectivity record.
		defer func() { _ = s.fileOps.remove(s.path(releasesDir, st.trial, connectivityFile)) }()
		if trialErr == nil {
			s.log.Info("the release is healthy", "release", st.trial)
			if err := errors.Join(s.writeAttempts(st.trial, rec), s.setLink(previousLink, st.lastGood)); err != nil {
				s.log.Warn("cannot record the result of the switch", "cause", err)
			}
			return s.setLink(release.LastGoodLink, st.trial)
		}
		s.log.Error("rejected the release", "release", st.trial, "cause", trialErr)
		rec.reject(trialErr.Error())
		if err := s.writeAttempts(st.trial, rec); err != nil {
			// A full disk must not keep the host on a bad release. A short symbolic link needs no disk block.
			s.log.Error("cannot record the rejection", "cause", err)
			return s.setLink(release.WantedLink, st.lastGood)
		}
		return nil
	})
}

// switchAndVerify switches to the release under trial, and returns an error if it fails a check.
func (s Switcher) switchAndVerify(ctx context.Context, st linkTargets, controlPlane bool) error {
	ctx, cancel := context.WithTimeout(ctx, 3*s.HealthTimeout)
	defer cancel()
	if err := s.withLock(func(linkTargets) error { return s.countTrial(st.trial) }); err != nil {
		return err
	}
	r, err := s.readManifest(st.trial)
	if err != nil {
		return err
	}
	files := filesByPath(r)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		file := files[name]
		if file.Path = s.path(releasesDir, st.trial, name); !file.Matches() {
			return fmt.Errorf("%s is missing or corrupt", file.Path)
		}
	}
	plan, err := s.plan(ctx, st)
	if err != nil {
		return err
	}
	for _, tool := range plan.programsToTestRun {
		if err := s.Host.Exec(ctx, s.path(releasesDir, st.trial, tool.path), tool.flag); err != nil {
			return fmt.Errorf("%s failed to run: %w", tool.path, err)
		}
	}
	err = s.withLock(func(latest linkTargets) error {
		if latest.wanted != st.trial {
			return errSuperseded
		}
		if err := s.setLink(trialLink, st.trial); err != nil {
			return err
		}
		return s.setCurrent(st.trial)
	})
	if err != nil {
		return err
	}
	if err := s.applySettings(ctx); err != nil {
		return err
	}
	for _, u := range plan.restart {
		if err := s.Host.Restart(ctx, u.name); err != nil {
			return s.wrapUnitError(ctx, u, fmt.Errorf("failed to start: %w", err))
		}
	}
	restarted, limit := time.Now(), s.ReconnectTimeout
	if err := s.waitForHealthy(ctx, st.trial, plan.healthCheck); err != nil || len(plan.restart) == 0 {
		return err
	}
	if controlPlane {
		limit = s.HealthTimeout
	}
	return s.waitForReconnect(ctx, st.trial, s.readConnectivityRecord(st.trial).BeforeTrial, restarted, limit)
}

func (s Switcher) applySettings(ctx context.Context) error {
	if s.ApplySettings == nil {
		return nil
	}
	return s.ApplySettings(ctx)
}

func (s Switcher) countTrial(id string) error {
	rec := s.readAttempts(id)
	if rec.Trials >= maxTrials {
		return fmt.Errorf("the host or yurt-switch went down during each of %d trials", rec.Trials)
	}
	rec.Trials++
	return s.writeAttempts(id, rec)
}

// rollBack switches back to the good release. It does not check its health, as there is no other release to run.
func (s Switcher) rollBack(ctx context.Context, st linkTargets) error {
	s.log.Info("rolling back", "release", st.lastGood, "from", st.trial)
	err := s.withLock(func(linkTargets) error {
		if err := s.setLink(release.CurrentLink, st.lastGood); err != nil {
			return err
		}
		if err := s.reconcileLinks(st.lastGood); err != nil {
			s.log.Error("cannot repair the links", "cause", err)
		}
		return nil
	})
	if err != nil {
		return err
	}
	if err := s.applySettings(ctx); err != nil {
		s.log.Error("cannot restore the settings and plain files", "cause", err)
	}
	plan, err := s.plan(ctx, st)
	if err != nil {
		return err
	}
	for _, u := range plan.restart {
		if err := s.Host.Restart(ctx, u.name); err != nil {
			s.log.Error("cannot restart the unit", "unit", u.name, "cause", err)
		}
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	return s.fileOps.remove(s.path(trialLink))
}

// removeUnusedReleases removes the releases that no link points to and that no process is downloading.
func (s Switcher) removeUnusedReleases(st linkTargets) {
	entries, _ := os.ReadDir(s.path(releasesDir))
	for _, entry := range entries {
		if !slices.Contains([]string{st.current, st.lastGood, st.wanted, st.previous}, entry.Name()) {
			s.removeUnlessStaging(entry.Name())
		}
	}
	fetch.RemovePartialDownloads(s.path(release.Dir))
}
