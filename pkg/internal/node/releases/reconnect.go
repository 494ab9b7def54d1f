package releases

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"time"
)

// A trial is a switch to a release followed by health checks, and is rolled back if they fail.
// The good release is the last one that passed its trial.
const (
	// connectivityFile holds a connectivityRecord: whether the host had contact with its cluster.
	connectivityFile   = "contact.json"
	connectivityFormat = 1
	// maxDisconnects is how often connectivity must be lost with a release, and return after the
	// rollback, before the release is rejected.
	maxDisconnects = 3
	// maxBackoffDoublings limits the exponential backoff between trials.
	maxBackoffDoublings = 5
	// maxHeartbeatAge is how recently the node's Lease must have been renewed to pass the check before a trial.
	maxHeartbeatAge = time.Minute
	// The number of poll intervals between API requests, during and before a trial. The API is polled
	// less often than the host's units, as the link may be metered.
	reconnectPolls, connectivityPolls = 4, 20
)

// errDisconnected fails a trial in which the host did not reconnect to its cluster.
var errDisconnected = errors.New("the host lost connectivity to the cluster")

// connectivityRecord, in a release's directory, holds the connectivity results of its trials. It is a
// separate file because `yurt-node stage`, the command that requests a switch, rewrites attempts.json. That command
// may be from another release, and would drop the fields that it does not know.
type connectivityRecord struct {
	Format int `json:"format"`
	// BeforeTrial is the connectivity with the good release. It is saved because it cannot be measured again
	// after a power failure during the trial.
	BeforeTrial Connectivity `json:"before"`
	// LastError is why the last trial was rolled back. It says which connectivity was lost. It is cleared once
	// connectivity has been checked with the good release.
	LastError string `json:"lost,omitempty"`
	// Postponed counts the trials that were rolled back, and Disconnects those where the release was the cause.
	// "cutOffs" is the name under which hosts store that count.
	Postponed   int `json:"postponed"`
	Disconnects int `json:"cutOffs"`
}

func (s *Store) readConnectivityRecord(id string) connectivityRecord {
	var r connectivityRecord
	data, err := os.ReadFile(s.path(releasesDir, id, connectivityFile))
	if err != nil || json.Unmarshal(data, &r) != nil || r.Format != connectivityFormat {
		return connectivityRecord{Format: connectivityFormat, BeforeTrial: Connectivity{API: true}}
	}
	return r
}

func (s *Store) writeConnectivityRecord(id string, r connectivityRecord) error {
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	_, err = s.fileOps.write(s.path(releasesDir, id, connectivityFile), 0o644, append(data, '\n'))
	return err
}

// prepareTrial runs on the good release, and records the connectivity that the new release must match.
// A node waits for connectivity first, since an offline trial would accept a release that can never
// connect.
func (s Switcher) prepareTrial(ctx context.Context, id string, controlPlane bool) error {
	rec := s.readConnectivityRecord(id)
	if rec.LastError != "" {
		// If connectivity returns after the rollback, the cause was the release and not a network outage.
		switch err := s.waitForReconnect(ctx, id, rec.BeforeTrial, time.Now(), s.ReconnectTimeout); {
		case err == nil:
			rec.Disconnects++
		case !errors.Is(err, errDisconnected):
			return err
		}
		if rec.Disconnects >= maxDisconnects {
			return fmt.Errorf("in %d trials %s, and each time it reconnected after the rollback", rec.Disconnects, rec.LastError)
		}
		rec.LastError = ""
		rec.Postponed++
		if err := s.writeConnectivityRecord(id, rec); err != nil {
			return err
		}
	}
	if rec.Postponed > 0 {
		delay := s.RetryDelay << min(rec.Postponed-1, maxBackoffDoublings)
		s.log.Info("waiting before retrying the release", "release", id, "delay", delay, "disconnects", rec.Disconnects)
		if err := s.sleep(ctx, id, delay); err != nil {
			return err
		}
	}
	var err error
	if controlPlane {
		// During init and restore, a control plane switches releases while no API server runs.
		rec.BeforeTrial, _ = s.Cluster.CheckConnectivity(ctx, time.Now().Add(-maxHeartbeatAge))
	} else if rec.BeforeTrial, err = s.waitForConnectivity(ctx, id); err != nil {
		return err
	}
	return s.writeConnectivityRecord(id, rec)
}

// waitForConnectivity waits for the API, and then a limited time for a heartbeat. It continues without
// a heartbeat, as the new release may be the fix for that.
func (s Switcher) waitForConnectivity(ctx context.Context, id string) (Connectivity, error) {
	for lastUnreachable, logged := time.Now(), false; ; {
		connectivity, err := s.Cluster.CheckConnectivity(ctx, time.Now().Add(-maxHeartbeatAge))
		if !connectivity.API {
			lastUnreachable = time.Now()
		} else if connectivity.Heartbeat || time.Since(lastUnreachable) > s.ReconnectTimeout {
			return connectivity, nil
		}
		if err != nil && !logged {
			logged = true
			s.log.Info("waiting for the Kubernetes API before switching releases", "release", id, "cause", err)
		}
		if err := s.sleep(ctx, id, connectivityPolls*s.pollInterval); err != nil {
			return connectivity, err
		}
	}
}

// waitForReconnect waits until the host has the same connectivity as before, with a heartbeat later than since.
func (s Switcher) waitForReconnect(ctx context.Context, id string, before Connectivity, since time.Time, limit time.Duration) error {
	for start := time.Now(); before != (Connectivity{}); {
		connectivity, cause := s.Cluster.CheckConnectivity(ctx, since)
		lostErr := connectivity.checkNotWorseThan(before)
		if lostErr == nil {
			break
		}
		if time.Since(start) > limit {
			if cause != nil {
				lostErr = fmt.Errorf("%w: %w", lostErr, cause)
			}
			return fmt.Errorf("%w for %s (%w)", errDisconnected, limit, lostErr)
		}
		if err := s.sleep(ctx, id, reconnectPolls*s.pollInterval); err != nil {
			return err
		}
	}
	return nil
}

// sleep returns errSuperseded as soon as the release is no longer wanted.
func (s Switcher) sleep(ctx context.Context, id string, delay time.Duration) error {
	for start := time.Now(); time.Since(start) < delay; {
		if symlinks, err := s.readLinkTargets(); err == nil && symlinks.wanted != id {
			return errSuperseded
		}
		if err := s.waitPollInterval(ctx); err != nil {
			return err
		}
	}
	return nil
}

// postpone causes a rollback, and keeps the release wanted so that it is retried.
func (s Switcher) postpone(id string, attempts attemptRecord, trialErr error) error {
	s.log.Warn("rolling back, will retry later", "release", id, "cause", trialErr)
	rec := s.readConnectivityRecord(id)
	rec.LastError = trialErr.Error()
	return errors.Join(s.writeConnectivityRecord(id, rec), s.writeAttempts(id, attempts))
}
