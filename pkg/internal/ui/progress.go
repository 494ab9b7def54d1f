package ui

import (
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
)

// Options say how much a Progress shows, and what else it keeps.
type Options struct {
	// Quiet leaves only results and warnings. Verbose adds a line as each task begins, and the steps' ids.
	Quiet, Verbose bool
	// Log gets everything, whatever is shown.
	Log io.Writer
	// Trace, if set, gets a span for each task and detail.
	Trace *Trace
}

// Progress tells the user what a command is doing. It is safe for concurrent use.
type Progress struct {
	options Options
	start   time.Time

	mu     sync.Mutex
	screen screen
	// tasks are those under way, oldest first.
	tasks []*Task
	// paused counts the questions that wait for the user.
	paused int
	redraw *time.Timer
}

// NewProgress starts the clock. On a terminal, it keeps a line for each place with a task below the others.
func NewProgress(out io.Writer, options Options) *Progress {
	return &Progress{options: options, start: time.Now(), screen: screenOf(out)}
}

// Say prints lines.
func (p *Progress) Say(lines ...string) {
	for _, line := range lines {
		p.log(line)
		p.print(line)
	}
}

// Step prints what a step has done, behind the time since the start.
func (p *Progress) Step(name stepid.Name) {
	switch p.log(name.String()); {
	case p.options.Quiet:
	case p.options.Verbose:
		p.print(p.clock() + name.String())
	default:
		p.print(p.clock() + name.Text)
	}
}

// Warn prints something that the user should know, but that stops nothing.
func (p *Progress) Warn(line string) {
	p.log("Warning: " + line)
	p.print(p.screen.paint(yellow, "Warning: ") + line)
}

// Detail is work that only the log and the trace know of. Call end with its outcome.
func (p *Progress) Detail(where, name string) (end func(error)) {
	return p.detail(span{where: where, name: name}, name)
}

// Stage is Detail for a stage of a plan.
func (p *Progress) Stage(name stepid.Name) (end func(error)) {
	return p.detail(span{where: InCluster, id: name.ID, name: "stage: " + name.Text}, "stage: "+name.String())
}

func (p *Progress) detail(s span, logged string) (end func(error)) {
	s.detail, s.began = true, time.Now()
	return func(err error) {
		s.ended = time.Now()
		p.options.Trace.add(s)
		line := fmt.Sprintf("%s:   %s [%s]", s.where, logged, s.ended.Sub(s.began).Round(time.Millisecond))
		if err != nil {
			line += ": " + err.Error()
		}
		p.log(line)
	}
}

// Pause clears the live lines, so that the user can be asked something.
func (p *Progress) Pause() (resume func()) {
	p.update(func() { p.paused++ })
	return func() { p.update(func() { p.paused-- }) }
}

func (p *Progress) clock() string {
	return p.screen.paint(faint, fmt.Sprintf("%6.1fs  ", time.Since(p.start).Seconds()))
}

func (p *Progress) log(text string) {
	if p.options.Log != nil {
		fmt.Fprintf(p.options.Log, "%s %s\n", time.Now().Format("15:04:05.000"), strings.ReplaceAll(text, "\n", "\n\t"))
	}
}

func (p *Progress) print(line string) { p.update(func() { p.screen.print(line) }) }

// update makes a change and draws the live lines anew, then and for as long as there are any.
func (p *Progress) update(change func()) {
	const frame = 200 * time.Millisecond
	p.mu.Lock()
	defer p.mu.Unlock()
	if change(); p.screen.size == nil || p.options.Quiet {
		return
	}
	var lines []string
	if p.paused == 0 {
		lines = liveLines(p.tasks, time.Now())
	}
	p.screen.draw(lines)
	if p.redraw != nil {
		p.redraw.Stop()
	}
	if len(lines) > 0 {
		p.redraw = time.AfterFunc(frame, func() { p.update(func() {}) })
	}
}

// InCluster is where work happens that belongs to no one host.
const InCluster = "cluster"
