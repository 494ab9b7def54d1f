package ui

import (
	"encoding/json"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
)

// Trace collects a timeline. The zero value is ready, and nil collects nothing.
type Trace struct {
	mu    sync.Mutex
	spans []span
}

// span is one piece of timed work on a target: a host, the cluster, or a daemon in a pool.
type span struct {
	target, name string
	// id is empty for work that is not a step or a stage, such as one command or file transfer.
	id stepid.ID
	// detail is set for work that is not shown on the screen, such as one command on a host.
	detail         bool
	started, ended time.Time
}

func (t *Trace) add(s span) {
	if t != nil {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.spans = append(t.spans, s)
	}
}

// event is an entry of the Trace Event Format. Phase is "X" for a span and "M" for metadata. Times are in microseconds.
type event struct {
	Name     string `json:"name"`
	Category string `json:"cat,omitempty"`
	Phase    string `json:"ph"`
	Process  int    `json:"pid"`
	Thread   int    `json:"tid"`
	Start    int64  `json:"ts"`
	Duration int64  `json:"dur,omitempty"`
	Args     args   `json:"args,omitzero"`
}

type args struct {
	// Name is that of a process or a thread.
	Name string    `json:"name,omitempty"`
	ID   stepid.ID `json:"id,omitempty"`
}

// row is one row of the timeline. A trace viewer drops spans that overlap within a row.
type row struct {
	target string
	detail bool
	freeAt time.Time
}

// Write writes the timeline as Perfetto reads it, with each target as a process.
func (t *Trace) Write(out io.Writer) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	slices.SortStableFunc(t.spans, func(a, b span) int { return a.started.Compare(b.started) })
	events, processes := []event{}, map[string]int{}
	var rows []row
	for _, s := range t.spans {
		if processes[s.target] == 0 {
			processes[s.target] = len(processes) + 1
			events = append(events, event{Name: "process_name", Phase: "M", Process: processes[s.target], Args: args{Name: s.target}})
		}
		e := event{Name: s.name, Category: "steps", Phase: "X", Process: processes[s.target], Args: args{ID: s.id}}
		if s.detail {
			e.Category = "commands"
		}
		i := slices.IndexFunc(rows, func(l row) bool { return l.target == s.target && l.detail == s.detail && l.freeAt.Before(s.started) })
		if i < 0 {
			i, rows = len(rows), append(rows, row{target: s.target, detail: s.detail})
			events = append(events, event{Name: "thread_name", Phase: "M", Process: e.Process, Thread: i + 1, Args: args{Name: e.Category}})
		}
		rows[i].freeAt = s.ended
		e.Thread, e.Start, e.Duration = i+1, s.started.Sub(t.spans[0].started).Microseconds(), s.ended.Sub(s.started).Microseconds()
		events = append(events, e)
	}
	return json.NewEncoder(out).Encode(struct {
		Events []event `json:"traceEvents"`
	}{events})
}
