package releases

import (
	"encoding/json"
	"os"
	"slices"
)

const (
	recordFile   = "attempts.json"
	recordFormat = 1
)

// record, in a release's folder, holds who asked for the release and how that ended.
type record struct {
	Format   int       `json:"format"`
	Attempts []attempt `json:"attempts"`
	// Trials counts the trials begun since the last request. More than one means interruptions.
	Trials int `json:"trials"`
}

type attempt struct {
	ID      string `json:"id"`
	Refusal string `json:"refusal,omitempty"`
}

func (r record) find(id string) (attempt, bool) {
	if i := slices.IndexFunc(r.Attempts, func(a attempt) bool { return a.ID == id }); i >= 0 {
		return r.Attempts[i], true
	}
	return attempt{}, false
}

// refused reports whether every attempt so far was refused.
func (r record) refused() bool {
	return len(r.Attempts) > 0 && !slices.ContainsFunc(r.Attempts, func(a attempt) bool { return a.Refusal == "" })
}

// refuse answers all attempts that are open.
func (r *record) refuse(reason string) {
	if len(r.Attempts) == 0 {
		r.Attempts = []attempt{{}} // The release was asked for by hand.
	}
	for i, a := range r.Attempts {
		if a.Refusal == "" {
			r.Attempts[i].Refusal = reason
		}
	}
}

// record takes a file that it cannot read for an empty one, which at worst costs another trial.
func (s *Store) record(id string) record {
	var r record
	data, err := os.ReadFile(s.path(releasesDir, id, recordFile))
	if err != nil || json.Unmarshal(data, &r) != nil || r.Format != recordFormat {
		return record{Format: recordFormat}
	}
	return r
}

func (s *Store) writeRecord(id string, r record) error {
	data, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	_, err = s.disk.write(s.path(releasesDir, id, recordFile), 0o644, append(data, '\n'))
	return err
}
