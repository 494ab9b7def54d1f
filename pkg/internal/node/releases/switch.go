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

// maxTrials ends the trials of a release that takes the whole host down each time.
const maxTrials = 5

// errOvertaken ends a trial whose release is no longer wanted.
var errOvertaken = errors.New("another release is wanted")

// Switcher moves a host to the wanted release, or back to the good one.
type Switcher struct {
	*Store
	Host    Host
	Cluster Cluster
	// Settle is how long the units must stay healthy, and Patience how long they have to get there.
	Settle, Patience time.Duration
	// Reconnect is how long a node has to get back in touch with its cluster. A control plane, whose
	// API server may restart, has Patience.
	Reconnect time.Duration
	// Retry is the first pause after a trial in which a node did not.
	Retry time.Duration
}

// Run returns once no release is wanted. Refusing a release is not an error.
func (s Switcher) Run(ctx context.Context) error {
	only, err := lockDir(s.path(releasesDir), syscall.LOCK_EX|syscall.LOCK_NB)
	if errors.Is(err, syscall.EWOULDBLOCK) {
		return errors.New("another switch is in progress: see journalctl -u yurt-switch")
	}
	if err != nil {
		return err
	}
	defer only.Close()
	for ctx.Err() == nil {
		// Work that takes time runs outside the lock, so that a request can overtake it.
		var slow func() error
		var done bool
		err := s.locked(func(st state) error {
			switch {
			case st.good == "":
				return fmt.Errorf("%s is missing, so there is no release to return to: run yurtadm apply", release.Good)
			case st.trial == st.good:
				s.collect(st)
				return s.disk.remove(s.path(trialLink))
			case st.trial != "" && st.trial == st.wanted && !s.record(st.trial).refused() && s.contactRecord(st.trial).Lost == "":
				slow = func() error { return s.try(ctx, st, true) }
			case st.trial != "":
				slow = func() error { return s.undo(ctx, st) }
			case st.current != st.good && st.current != "":
				return s.point(trialLink, st.current)
			case st.wanted == "":
				done = true
			case st.wanted == st.good || s.record(st.wanted).refused():
				return s.disk.remove(s.path(release.Wanted))
			default:
				st.trial = st.wanted
				slow = func() error { return s.try(ctx, st, false) }
			}
			return nil
		})
		if slow != nil {
			err = slow()
		}
		if err != nil || done {
			return err
		}
	}
	return ctx.Err()
}

// try runs the release on trial, and records the verdict. resumed says that the host may run it already.
func (s Switcher) try(ctx context.Context, st state, resumed bool) error {
	settings, fault := s.Settings()
	if fault == nil && !resumed {
		fault = s.prepare(ctx, st.trial, settings.ControlPlane)
	}
	if fault == nil {
		s.log.Info("trying", "release", st.trial, "good", st.good)
		fault = s.prove(ctx, st, settings.ControlPlane)
	}
	if ctx.Err() != nil || fault != nil && s.Host.Stopping(ctx) {
		return fmt.Errorf("the trial of release %s was interrupted, and goes on at the next start", st.trial)
	}
	return s.locked(func(now state) error {
		if now.wanted != st.trial || errors.Is(fault, errOvertaken) {
			return nil
		}
		rec := s.record(st.trial)
		rec.Trials = 0
		// On a control plane an operator waits for the answer, and runs the command again.
		if errors.Is(fault, errCutOff) && !settings.ControlPlane && s.postpone(st.trial, rec, fault) == nil {
			return nil
		}
		// The verdict comes first, so that a power cut cannot leave an open trial without its record.
		defer func() { _ = s.disk.remove(s.path(releasesDir, st.trial, contactFile)) }()
		if fault == nil {
			s.log.Info("healthy", "release", st.trial)
			if err := errors.Join(s.writeRecord(st.trial, rec), s.point(previousLink, st.good)); err != nil {
				s.log.Warn("cannot record the trial", "cause", err)
			}
			return s.point(release.Good, st.trial)
		}
		s.log.Error("refused", "release", st.trial, "cause", fault)
		rec.refuse(fault.Error())
		if err := s.writeRecord(st.trial, rec); err != nil {
			// A full disk must not keep the host on a bad release. Wanting the good one takes no block.
			s.log.Error("cannot record the refusal", "cause", err)
			return s.point(release.Wanted, st.good)
		}
		return nil
	})
}

// prove switches to the release on trial, and returns what is wrong with it.
func (s Switcher) prove(ctx context.Context, st state, controlPlane bool) error {
	ctx, cancel := context.WithTimeout(ctx, 3*s.Patience)
	defer cancel()
	if err := s.locked(func(state) error { return s.countTrial(st.trial) }); err != nil {
		return err
	}
	r, err := s.manifest(st.trial)
	if err != nil {
		return err
	}
	files := contents(r)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		file := files[name]
		if file.Path = s.path(releasesDir, st.trial, name); !file.Matches() {
			return fmt.Errorf("%s is missing or damaged", file.Path)
		}
	}
	plan, err := s.plan(ctx, st)
	if err != nil {
		return err
	}
	for _, tool := range plan.tools {
		if err := s.Host.Exec(ctx, s.path(releasesDir, st.trial, tool.path), tool.flag); err != nil {
			return fmt.Errorf("%s does not run: %w", tool.path, err)
		}
	}
	err = s.locked(func(now state) error {
		if now.wanted != st.trial {
			return errOvertaken
		}
		if err := s.point(trialLink, st.trial); err != nil {
			return err
		}
		return s.use(st.trial)
	})
	if err != nil {
		return err
	}
	for _, u := range plan.restart {
		if err := s.Host.Restart(ctx, u.name); err != nil {
			return s.blame(ctx, u, fmt.Errorf("does not start: %w", err))
		}
	}
	restarted, limit := time.Now(), s.Reconnect
	if err := s.watch(ctx, st.trial, plan.watch); err != nil || len(plan.restart) == 0 {
		return err
	}
	if controlPlane {
		limit = s.Patience
	}
	return s.regain(ctx, st.trial, s.contactRecord(st.trial).Before, restarted, limit)
}

func (s Switcher) countTrial(id string) error {
	rec := s.record(id)
	if rec.Trials >= maxTrials {
		return fmt.Errorf("the host, or its switch, went down during each of %d trials", rec.Trials)
	}
	rec.Trials++
	return s.writeRecord(id, rec)
}

// undo returns to the good release. It does not judge that one, as there is nothing else to run.
func (s Switcher) undo(ctx context.Context, st state) error {
	s.log.Info("switching back", "release", st.good, "from", st.trial)
	err := s.locked(func(state) error {
		if err := s.point(release.Current, st.good); err != nil {
			return err
		}
		if err := s.mendLinks(st.good); err != nil {
			s.log.Error("cannot mend the links", "cause", err)
		}
		return nil
	})
	if err != nil {
		return err
	}
	plan, err := s.plan(ctx, st)
	if err != nil {
		return err
	}
	for _, u := range plan.restart {
		if err := s.Host.Restart(ctx, u.name); err != nil {
			s.log.Error("cannot restart", "unit", u.name, "cause", err)
		}
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	return s.disk.remove(s.path(trialLink))
}

// collect removes the releases that no link leads to and that nobody is staging.
func (s Switcher) collect(st state) {
	entries, _ := os.ReadDir(s.path(releasesDir))
	for _, entry := range entries {
		if slices.Contains([]string{st.current, st.good, st.wanted, st.previous}, entry.Name()) {
			continue
		}
		folder, err := lockDir(s.path(releasesDir, entry.Name()), syscall.LOCK_EX|syscall.LOCK_NB)
		if err != nil {
			continue
		}
		if err := errors.Join(os.RemoveAll(folder.Name()), folder.Close()); err != nil {
			s.log.Warn("cannot remove an old release", "cause", err)
		}
	}
	fetch.Abandon(s.path(release.Dir))
}
