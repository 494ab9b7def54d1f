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

type span struct {
	where, name string
	// id is empty for a command or a file.
	id           stepid.ID
	detail       bool
	began, ended time.Time
}

func (t *Trace) add(s span) {
	if t != nil {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.spans = append(t.spans, s)
	}
}

// event is an entry of the Trace Event Format. Times are in microseconds.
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

// lane is one row of the timeline. A viewer drops spans that overlap within a row.
type lane struct {
	where  string
	detail bool
	free   time.Time
}

// Write writes the timeline as Perfetto reads it, with each place as a process.
func (t *Trace) Write(out io.Writer) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	slices.SortStableFunc(t.spans, func(a, b span) int { return a.began.Compare(b.began) })
	events, processes := []event{}, map[string]int{}
	var lanes []lane
	for _, s := range t.spans {
		if processes[s.where] == 0 {
			processes[s.where] = len(processes) + 1
			events = append(events, event{Name: "process_name", Phase: "M", Process: processes[s.where], Args: args{Name: s.where}})
		}
		e := event{Name: s.name, Category: "steps", Phase: "X", Process: processes[s.where], Args: args{ID: s.id}}
		if s.detail {
			e.Category = "commands"
		}
		i := slices.IndexFunc(lanes, func(l lane) bool { return l.where == s.where && l.detail == s.detail && l.free.Before(s.began) })
		if i < 0 {
			i, lanes = len(lanes), append(lanes, lane{where: s.where, detail: s.detail})
			events = append(events, event{Name: "thread_name", Phase: "M", Process: e.Process, Thread: i + 1, Args: args{Name: e.Category}})
		}
		lanes[i].free = s.ended
		e.Thread, e.Start, e.Duration = i+1, s.began.Sub(t.spans[0].began).Microseconds(), s.ended.Sub(s.began).Microseconds()
		events = append(events, e)
	}
	return json.NewEncoder(out).Encode(struct {
		Events []event `json:"traceEvents"`
	}{events})
}
