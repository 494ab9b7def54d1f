package releases

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"
)

const (
	// maxExits is how often a unit may exit in a trial before there is no point in waiting.
	maxExits = 5
	// journalBytes leaves room for the reason in the 2 KiB of a log that the kubelet reports.
	journalBytes = 1400
)

// watch returns nil once all units have been healthy, and have not restarted, for s.Settle.
func (s Switcher) watch(ctx context.Context, id string, units []unit) error {
	first, last := map[string]int{}, map[string]int{}
	begun := time.Now()
	for calm := begun; len(units) > 0; {
		if st, err := s.state(); err == nil && st.wanted != id {
			return errOvertaken
		}
		for _, u := range units {
			status, err := s.Host.Status(ctx, u.name)
			if err != nil {
				return err
			}
			if _, seen := first[u.name]; !seen {
				first[u.name], last[u.name] = status.Restarts, status.Restarts
			}
			if status.State == "failed" || status.Restarts-first[u.name] >= maxExits {
				return s.blame(ctx, u, errors.New("keeps exiting"))
			}
			ailment := s.examine(ctx, u, status, last[u.name])
			last[u.name] = status.Restarts
			if ailment == nil {
				continue
			}
			if calm = time.Now(); calm.Sub(begun) > s.Patience {
				return s.blame(ctx, u, fmt.Errorf("is not healthy after %s: %w", s.Patience, ailment))
			}
		}
		if time.Since(calm) >= s.Settle {
			break
		}
		if err := s.pause(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (s Switcher) examine(ctx context.Context, u unit, status Status, restarts int) error {
	switch {
	case status.State != "active":
		return fmt.Errorf("it is %s", status.State)
	case status.Restarts != restarts:
		return errors.New("it has just restarted")
	case u.health != "":
		return s.Host.Probe(ctx, u.health)
	}
	return nil
}

// blame adds the unit's name and the end of its journal to a fault.
func (s Switcher) blame(ctx context.Context, u unit, fault error) error {
	journal := strings.TrimSpace(s.Host.Journal(ctx, u.name))
	if journal == "" {
		return fmt.Errorf("%s %w", u.name, fault)
	}
	journal = strings.ToValidUTF8(journal[max(0, len(journal)-journalBytes):], "")
	return fmt.Errorf("%s %w. Its journal ends:\n%s", u.name, fault, journal)
}
