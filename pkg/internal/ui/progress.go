package ui

import (
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
)

// Options control how much a Progress prints, and where else it writes.
type Options struct {
	// Quiet prints only results and warnings. Verbose adds a line as each task begins, and the steps' ids.
	Quiet, Verbose bool
	// Log receives everything, regardless of Quiet and Verbose.
	Log io.Writer
	// Trace, if set, gets a span for each task and each StartDebugLog.
	Trace *Trace
}

// Progress shows what a command is doing. It is safe for concurrent use.
type Progress struct {
	options Options
	start   time.Time

	mu     sync.Mutex
	screen screen
	// tasks are the running tasks, oldest first.
	tasks []*Task
	// paused counts the prompts that wait for the user.
	paused int
	redraw *time.Timer
}

// NewProgress starts the timer. On a terminal, it shows a live status line below the output for each target
// with a running task.
func NewProgress(out io.Writer, options Options) *Progress {
	return &Progress{options: options, start: time.Now(), screen: newScreen(out)}
}

// Print prints lines.
func (p *Progress) Print(lines ...string) {
	for _, line := range lines {
		p.log(line)
		p.print(line)
	}
}

// PrintSecret prints a line, and keeps it out of the log.
func (p *Progress) PrintSecret(line string) { p.print(line) }

// Step prints what a step has done, prefixed with the elapsed time.
func (p *Progress) Step(name stepid.Name) {
	switch p.log(name.String()); {
	case p.options.Quiet:
	case p.options.Verbose:
		p.print(p.elapsed() + name.String())
	default:
		p.print(p.elapsed() + name.Text)
	}
}

// Warn prints something that the user should know, but that is not an error.
func (p *Progress) Warn(line string) {
	p.log("Warning: " + line)
	p.print(p.screen.colorize(yellow, "Warning: ") + line)
}

// StartDebugLog records work that is not shown on the screen, only in the log and the trace. Call end with its result.
func (p *Progress) StartDebugLog(target, name string) (end func(error)) {
	return p.startDetailSpan(span{target: target, name: name}, name)
}

// StartStage is StartDebugLog for a stage of a plan.
func (p *Progress) StartStage(name stepid.Name) (end func(error)) {
	return p.startDetailSpan(span{target: ClusterTarget, id: name.ID, name: "stage: " + name.Text}, "stage: "+name.String())
}

func (p *Progress) startDetailSpan(s span, logText string) (end func(error)) {
	s.detail, s.started = true, time.Now()
	return func(err error) {
		s.ended = time.Now()
		p.options.Trace.add(s)
		line := fmt.Sprintf("%s:   %s [%s]", s.target, logText, s.ended.Sub(s.started).Round(time.Millisecond))
		if err != nil {
			line += ": " + err.Error()
		}
		p.log(line)
	}
}

// Pause clears the live lines, so that the user can be prompted.
func (p *Progress) Pause() (resume func()) {
	p.update(func() { p.paused++ })
	return func() { p.update(func() { p.paused-- }) }
}

func (p *Progress) elapsed() string {
	return p.screen.colorize(faint, fmt.Sprintf("%6.1fs  ", time.Since(p.start).Seconds()))
}

func (p *Progress) log(text string) {
	if p.options.Log != nil {
		fmt.Fprintf(p.options.Log, "%s %s\n", time.Now().Format("15:04:05.000"), strings.ReplaceAll(text, "\n", "\n\t"))
	}
}

func (p *Progress) print(line string) { p.update(func() { p.screen.print(line) }) }

// update applies a change and redraws the live lines. It keeps redrawing them while there are any.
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

// ClusterTarget is the target of work that does not belong to a single host.
const ClusterTarget = "cluster"
