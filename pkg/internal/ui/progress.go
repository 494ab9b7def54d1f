package ui

import (
	"fmt"
	"io"
	"strings"
	"sync"
	"time"
)

// Options say how much a Progress shows, and what else it keeps.
type Options struct {
	// Quiet leaves only results and warnings. Verbose adds a line as each task begins.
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

// Step prints a line behind the time since the start.
func (p *Progress) Step(line string) {
	if p.log(line); !p.options.Quiet {
		p.print(p.clock() + line)
	}
}

// Warn prints something that the user should know, but that stops nothing.
func (p *Progress) Warn(line string) {
	p.log("Warning: " + line)
	p.print(p.screen.paint(yellow, "Warning: ") + line)
}

// Detail is work that only the log and the trace know of. Call end with its outcome.
func (p *Progress) Detail(where, name string) (end func(error)) {
	began := time.Now()
	return func(err error) {
		p.options.Trace.add(span{where: where, name: name, detail: true, began: began, ended: time.Now()})
		line := fmt.Sprintf("%s:   %s [%s]", where, name, time.Since(began).Round(time.Millisecond))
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
