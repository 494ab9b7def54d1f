package releases

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"
)

const (
	// maxUnitExits is how often a unit may exit during a trial (the health checks after a switch to a new
	// release) before the trial fails early.
	maxUnitExits = 5
	// maxJournalBytes leaves room for the error itself in the 2 KiB of a container's log that the
	// kubelet reports.
	maxJournalBytes = 1400
)

// waitForHealthy returns nil once all units have been healthy, without a restart, for s.MinHealthyDuration.
func (s Switcher) waitForHealthy(ctx context.Context, releaseID string, units []unit) error {
	first, last := map[string]int{}, map[string]int{}
	start := time.Now()
	for healthySince := start; len(units) > 0; {
		if releaseIDs, err := s.readLinkTargets(); err == nil && releaseIDs.wanted != releaseID {
			return errSuperseded
		}
		allHealthy := true
		for _, u := range units {
			status, err := s.Host.Status(ctx, u.name)
			if err != nil {
				return err
			}
			if _, seen := first[u.name]; !seen {
				first[u.name], last[u.name] = status.Restarts, status.Restarts
			}
			if status.State == "failed" || status.Restarts-first[u.name] >= maxUnitExits {
				return s.wrapUnitError(ctx, u, errors.New("keeps exiting"))
			}
			healthErr := s.checkUnit(ctx, u, status, last[u.name])
			last[u.name] = status.Restarts
			if healthErr == nil {
				continue
			}
			allHealthy = false
			if healthySince = time.Now(); healthySince.Sub(start) > s.HealthTimeout {
				return s.wrapUnitError(ctx, u, fmt.Errorf("is not healthy after %s: %w", s.HealthTimeout, healthErr))
			}
		}
		if allHealthy && time.Since(healthySince) >= s.MinHealthyDuration {
			break
		}
		if err := s.waitPollInterval(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (s Switcher) checkUnit(ctx context.Context, u unit, status UnitStatus, restarts int) error {
	switch {
	case status.State != "active":
		return fmt.Errorf("it is %s", status.State)
	case status.Restarts != restarts:
		return errors.New("it has just restarted")
	case u.healthURL != "":
		return s.Host.Probe(ctx, u.healthURL)
	}
	return nil
}

// wrapUnitError adds the unit's name and the last lines of its journal to an error.
func (s Switcher) wrapUnitError(ctx context.Context, u unit, err error) error {
	journal := strings.TrimSpace(s.Host.Journal(ctx, u.name))
	if journal == "" {
		return fmt.Errorf("%s %w", u.name, err)
	}
	journal = strings.ToValidUTF8(journal[max(0, len(journal)-maxJournalBytes):], "")
	return fmt.Errorf("%s %w. Last lines of its journal:\n%s", u.name, err, journal)
}
