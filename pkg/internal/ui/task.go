package ui

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
)

// Task is work under way in one place: a host, the cluster, or a daemon in a pool. The methods that
// count may be called on nil.
type Task struct {
	progress *Progress
	where    string
	name     stepid.Name
	began    time.Time

	meter atomic.Pointer[meter]
}

// meter counts bytes, or else things.
type meter struct {
	bytes        bool
	first, total int64
	done         atomic.Int64
	skipped      atomic.Int64 // the part of done that took no work
	since        time.Time
}

// Begin starts a task.
func (p *Progress) Begin(where string, name stepid.Name) *Task {
	t := &Task{progress: p, where: where, name: name, began: time.Now()}
	line := where + ": " + name.String() + " ..."
	if p.log(line); p.options.Verbose {
		p.print(p.clock() + line)
	}
	p.update(func() { p.tasks = append(p.tasks, t) })
	return t
}

// End ends it, well or not.
func (t *Task) End() {
	p := t.progress
	p.options.Trace.add(span{where: t.where, id: t.name.ID, name: t.name.Text, began: t.began, ended: time.Now()})
	p.log(fmt.Sprintf("%s: %s [%s]", t.where, t.name, time.Since(t.began).Round(time.Millisecond)))
	p.update(func() { p.tasks = slices.DeleteFunc(p.tasks, func(other *Task) bool { return other == t }) })
}

type taskKey struct{}

// In returns a context from which TaskOf takes the task.
func (t *Task) In(ctx context.Context) context.Context { return context.WithValue(ctx, taskKey{}, t) }

// TaskOf returns the task that some work is part of, or nil.
func TaskOf(ctx context.Context) *Task {
	t, _ := ctx.Value(taskKey{}).(*Task)
	return t
}

// ExpectBytes gives the task a bar, which Counting fills.
func (t *Task) ExpectBytes(total int64) {
	if t != nil {
		t.meter.Store(&meter{bytes: true, total: total, since: time.Now()})
	}
}

// Counting adds what is read to the task's bar.
func (t *Task) Counting(r io.ReadCloser) io.ReadCloser {
	if t == nil || t.meter.Load() == nil {
		return r
	}
	return counted{r, t.meter.Load()}
}

// Skipped keeps bytes that were counted but did not have to be sent out of the bar's rate.
func (t *Task) Skipped(bytes int64) {
	if t != nil && t.meter.Load() != nil {
		t.meter.Load().skipped.Add(bytes)
	}
}

type counted struct {
	io.ReadCloser
	meter *meter
}

func (c counted) Read(p []byte) (int, error) {
	n, err := c.ReadCloser.Read(p)
	c.meter.done.Add(int64(n))
	return n, err
}

// Reached gives the task a bar of things, such as nodes.
func (t *Task) Reached(done, total int64) {
	m := t.meter.Load()
	if m == nil || m.total != total || done < m.first {
		m = &meter{first: done, total: total, since: time.Now()}
		t.meter.Store(m)
	}
	m.done.Store(done)
}

// liveLines shows each place's latest task.
func liveLines(tasks []*Task, now time.Time) []string {
	latest, width := map[string]*Task{}, 0
	var places []string
	for _, t := range tasks {
		if latest[t.where] == nil {
			places = append(places, t.where)
		}
		latest[t.where], width = t, max(width, len(t.where))
	}
	slices.Sort(places)
	lines := make([]string, len(places))
	for i, where := range places {
		t := latest[where]
		state := now.Sub(t.began).Truncate(time.Second).String()
		if m := t.meter.Load(); m != nil && m.total > 0 {
			state = m.bar(now)
		}
		lines[i] = fmt.Sprintf("  %-*s  %s  %s", width, where, t.name.Text, state)
	}
	return lines
}

func (m *meter) bar(now time.Time) string {
	const width = 16
	done := min(m.done.Load(), m.total)
	full := int(done * width / m.total)
	text := "[" + strings.Repeat("#", full) + strings.Repeat(".", width-full) + "] "
	if m.bytes {
		text += Bytes(done) + " of " + Bytes(m.total)
	} else {
		text += fmt.Sprintf("%d of %d", done, m.total)
	}
	elapsed := now.Sub(m.since).Seconds()
	worked := done - m.first - m.skipped.Load()
	if worked <= 0 || elapsed < 1 {
		return text
	}
	rate := float64(worked) / elapsed
	if m.bytes {
		text += ", " + Bytes(int64(rate)) + "/s"
	} else {
		text += fmt.Sprintf(", %.1f/min", 60*rate)
	}
	return fmt.Sprintf("%s, %s left", text, time.Duration(float64(m.total-done)/rate)*time.Second)
}
