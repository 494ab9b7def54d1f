package releases

import (
	"encoding/json"
	"os"
	"slices"
)

const (
	attemptsFile   = "attempts.json"
	attemptsFormat = 1
)

// attemptRecord, in a release's directory, holds the requests to switch to the release and their results.
// A trial is a switch to a release followed by health checks, and is rolled back if they fail.
type attemptRecord struct {
	Format   int       `json:"format"`
	Attempts []attempt `json:"attempts"`
	// Trials counts the trials started since the last request. More than one means that a trial was interrupted.
	Trials int `json:"trials"`
}

// attempt is one request for a release, identified by the --attempt flag of `yurt-node stage`, the command that
// downloads a release and requests the switch.
type attempt struct {
	ID string `json:"id"`
	// RejectReason is why the host rejected the release, or "". Its JSON name is stored on hosts.
	RejectReason string `json:"refusal,omitempty"`
}

func (r attemptRecord) find(id string) (attempt, bool) {
	if i := slices.IndexFunc(r.Attempts, func(a attempt) bool { return a.ID == id }); i >= 0 {
		return r.Attempts[i], true
	}
	return attempt{}, false
}

// isRejected reports whether every attempt so far was rejected.
func (r attemptRecord) isRejected() bool {
	return len(r.Attempts) > 0 && !slices.ContainsFunc(r.Attempts, func(a attempt) bool { return a.RejectReason == "" })
}

// reject rejects all pending attempts.
func (r *attemptRecord) reject(reason string) {
	if len(r.Attempts) == 0 {
		r.Attempts = []attempt{{}} // The release was requested by creating the symbolic link "wanted" by hand.
	}
	for i, a := range r.Attempts {
		if a.RejectReason == "" {
			r.Attempts[i].RejectReason = reason
		}
	}
}

// readAttempts treats an unreadable file as empty, which at worst causes one more trial.
func (s *Store) readAttempts(id string) attemptRecord {
	var r attemptRecord
	data, err := os.ReadFile(s.path(releasesDir, id, attemptsFile))
	if err != nil || json.Unmarshal(data, &r) != nil || r.Format != attemptsFormat {
		return attemptRecord{Format: attemptsFormat}
	}
	return r
}

func (s *Store) writeAttempts(id string, r attemptRecord) error {
	data, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	_, err = s.fileOps.write(s.path(releasesDir, id, attemptsFile), 0o644, append(data, '\n'))
	return err
}
