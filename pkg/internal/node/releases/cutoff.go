package releases

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"time"
)

const (
	contactFile   = "contact.json"
	contactFormat = 1
	// maxCutOffs is how often the API must go with a release, and return without it, to refuse it.
	maxCutOffs = 3
	// maxDoublings ends the growth of the pause between two trials.
	maxDoublings = 5
	// recentHeartbeat is the age up to which a heartbeat counts before a trial.
	recentHeartbeat = time.Minute
	// The API is asked less often than the host's units, as the link may be metered.
	trialPolls, waitPolls = 4, 20
)

// errCutOff ends a trial in which the host did not get back in touch with its cluster.
var errCutOff = errors.New("the host lost contact with the cluster")

// contactRecord, in a release's folder, holds what its trials found of the cluster. It is a file of
// its own because stage, which may be of another release, rewrites the attempts.
type contactRecord struct {
	Format int `json:"format"`
	// Before is the contact with the good release. After a power cut it could not be found again.
	Before Contact `json:"before"`
	// Lost says why the last trial was given up. It is set until the good release has had its turn.
	Lost string `json:"lost,omitempty"`
	// Postponed counts the trials that were given up, and CutOffs those that were the release's fault.
	Postponed int `json:"postponed"`
	CutOffs   int `json:"cutOffs"`
}

func (s *Store) contactRecord(id string) contactRecord {
	var r contactRecord
	data, err := os.ReadFile(s.path(releasesDir, id, contactFile))
	if err != nil || json.Unmarshal(data, &r) != nil || r.Format != contactFormat {
		return contactRecord{Format: contactFormat, Before: Contact{API: true}}
	}
	return r
}

func (s *Store) writeContactRecord(id string, r contactRecord) error {
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	_, err = s.disk.write(s.path(releasesDir, id, contactFile), 0o644, append(data, '\n'))
	return err
}

// prepare runs on the good release, and records the contact that the release on trial must match. A
// node waits for that, since a trial without a link would pass a release that can never use one.
func (s Switcher) prepare(ctx context.Context, id string, controlPlane bool) error {
	rec := s.contactRecord(id)
	if rec.Lost != "" {
		// Only the good release can tell a bad release from a link that dropped.
		switch err := s.regain(ctx, id, rec.Before, time.Now(), s.Reconnect); {
		case err == nil:
			rec.CutOffs++
		case !errors.Is(err, errCutOff):
			return err
		}
		if rec.CutOffs >= maxCutOffs {
			return fmt.Errorf("in %d trials %s, and each time it was back once the release was undone", rec.CutOffs, rec.Lost)
		}
		rec.Lost = ""
		rec.Postponed++
		if err := s.writeContactRecord(id, rec); err != nil {
			return err
		}
	}
	if rec.Postponed > 0 {
		pause := s.Retry << min(rec.Postponed-1, maxDoublings)
		s.log.Info("the next trial is postponed", "release", id, "by", pause, "cutOffs", rec.CutOffs)
		if err := s.sleep(ctx, id, pause); err != nil {
			return err
		}
	}
	var err error
	if controlPlane {
		// init and restore switch while there is no API.
		rec.Before, _ = s.Cluster.Contact(ctx, time.Now().Add(-recentHeartbeat))
	} else if rec.Before, err = s.awaitContact(ctx, id); err != nil {
		return err
	}
	return s.writeContactRecord(id, rec)
}

// awaitContact gives the heartbeat time to follow a link that has just returned. It goes on without
// one, as the release may be what repairs that.
func (s Switcher) awaitContact(ctx context.Context, id string) (Contact, error) {
	for down, logged := time.Now(), false; ; {
		contact, err := s.Cluster.Contact(ctx, time.Now().Add(-recentHeartbeat))
		if !contact.API {
			down = time.Now()
		} else if contact.Heartbeat || time.Since(down) > s.Reconnect {
			return contact, nil
		}
		if err != nil && !logged {
			logged = true
			s.log.Info("the trial waits until the API answers", "release", id, "cause", err)
		}
		if err := s.sleep(ctx, id, waitPolls*s.poll); err != nil {
			return contact, err
		}
	}
}

// regain waits until the host has the contact that it had before, with a heartbeat later than since.
func (s Switcher) regain(ctx context.Context, id string, before Contact, since time.Time, limit time.Duration) error {
	for begun := time.Now(); before != (Contact{}); {
		contact, cause := s.Cluster.Contact(ctx, since)
		lost := contact.lostSince(before)
		if lost == nil {
			break
		}
		if time.Since(begun) > limit {
			if cause != nil {
				lost = fmt.Errorf("%w: %w", lost, cause)
			}
			return fmt.Errorf("%w for %s (%w)", errCutOff, limit, lost)
		}
		if err := s.sleep(ctx, id, trialPolls*s.poll); err != nil {
			return err
		}
	}
	return nil
}

// sleep ends early, with errOvertaken, once the release is no longer wanted.
func (s Switcher) sleep(ctx context.Context, id string, pause time.Duration) error {
	for begun := time.Now(); time.Since(begun) < pause; {
		if st, err := s.state(); err == nil && st.wanted != id {
			return errOvertaken
		}
		if err := s.pause(ctx); err != nil {
			return err
		}
	}
	return nil
}

// postpone has the host go back, and keeps the release wanted.
func (s Switcher) postpone(id string, attempts record, fault error) error {
	s.log.Warn("going back, to try again later", "release", id, "cause", fault)
	rec := s.contactRecord(id)
	rec.Lost = fault.Error()
	return errors.Join(s.writeContactRecord(id, rec), s.writeRecord(id, attempts))
}
