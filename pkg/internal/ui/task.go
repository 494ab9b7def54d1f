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

// Task is running work on one target: a host, the cluster, or a daemon in a pool. The methods that count bytes
// may be called on nil.
type Task struct {
	progress *Progress
	target   string
	name     stepid.Name
	started  time.Time

	meter atomic.Pointer[meter]
}

// meter counts bytes, or items.
type meter struct {
	bytes              bool
	initialDone, total int64
	done               atomic.Int64
	skipped            atomic.Int64 // the part of done that took no work
	since              time.Time
}

// StartTask starts a task.
func (p *Progress) StartTask(target string, name stepid.Name) *Task {
	t := &Task{progress: p, target: target, name: name, started: time.Now()}
	line := target + ": " + name.String() + " ..."
	if p.log(line); p.options.Verbose {
		p.print(p.elapsed() + line)
	}
	p.update(func() { p.tasks = append(p.tasks, t) })
	return t
}

// End finishes the task, whether it succeeded or failed.
func (t *Task) End() {
	p := t.progress
	p.options.Trace.add(span{target: t.target, id: t.name.ID, name: t.name.Text, started: t.started, ended: time.Now()})
	p.log(fmt.Sprintf("%s: %s [%s]", t.target, t.name, time.Since(t.started).Round(time.Millisecond)))
	p.update(func() { p.tasks = slices.DeleteFunc(p.tasks, func(other *Task) bool { return other == t }) })
}

// Warn prints a warning about the task's target. It may be called on nil.
func (t *Task) Warn(line string) {
	if t != nil {
		t.progress.Warn(t.target + ": " + line)
	}
}

type taskKey struct{}

// AddToContext returns a context that carries the task, for TaskFromContext.
func (t *Task) AddToContext(ctx context.Context) context.Context {
	return context.WithValue(ctx, taskKey{}, t)
}

// TaskFromContext returns the task that ctx carries, or nil.
func TaskFromContext(ctx context.Context) *Task {
	t, _ := ctx.Value(taskKey{}).(*Task)
	return t
}

// ExpectBytes gives the task a progress bar, which CountReads advances.
func (t *Task) ExpectBytes(total int64) {
	if t != nil {
		t.meter.Store(&meter{bytes: true, total: total, since: time.Now()})
	}
}

// CountReads adds what is read to the task's progress bar.
func (t *Task) CountReads(r io.ReadCloser) io.ReadCloser {
	if t == nil || t.meter.Load() == nil {
		return r
	}
	return countingReader{r, t.meter.Load()}
}

// AddSkipped excludes bytes that were counted but not sent from the transfer rate.
func (t *Task) AddSkipped(bytes int64) {
	if t != nil && t.meter.Load() != nil {
		t.meter.Load().skipped.Add(bytes)
	}
}

type countingReader struct {
	io.ReadCloser
	meter *meter
}

func (c countingReader) Read(p []byte) (int, error) {
	n, err := c.ReadCloser.Read(p)
	c.meter.done.Add(int64(n))
	return n, err
}

// SetProgress sets the task's progress as a number of items, such as nodes.
func (t *Task) SetProgress(done, total int64) {
	m := t.meter.Load()
	if m == nil || m.total != total || done < m.initialDone {
		m = &meter{initialDone: done, total: total, since: time.Now()}
		t.meter.Store(m)
	}
	m.done.Store(done)
}

// liveLines shows each target's latest task.
func liveLines(tasks []*Task, now time.Time) []string {
	latest, width := map[string]*Task{}, 0
	var targets []string
	for _, t := range tasks {
		if latest[t.target] == nil {
			targets = append(targets, t.target)
		}
		latest[t.target], width = t, max(width, len(t.target))
	}
	slices.Sort(targets)
	lines := make([]string, len(targets))
	for i, target := range targets {
		t := latest[target]
		state := now.Sub(t.started).Truncate(time.Second).String()
		if m := t.meter.Load(); m != nil && m.total > 0 {
			state = m.bar(now)
		}
		lines[i] = fmt.Sprintf("  %-*s  %s  %s", width, target, t.name.Text, state)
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
	worked := done - m.initialDone - m.skipped.Load()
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
