package maintenance

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/backup/catalog"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/node/durable"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

const (
	failuresFile   = nodeconfig.StateDir + "/maintenance.json"
	failuresFormat = 1
)

// Failure is a task whose last run failed.
type Failure struct {
	Task  Task      `json:"task"`
	Since time.Time `json:"since"`
	Cause string    `json:"cause"`
}

type savedFailures struct {
	Format   int       `json:"format"`
	Failures []Failure `json:"failures"`
}

// failureLog keeps failuresFile current, for yurtadm status.
type failureLog struct {
	log      *slog.Logger
	failures []Failure
}

func (l *failureLog) record(task Task, err error) {
	i := slices.IndexFunc(l.failures, func(f Failure) bool { return f.Task == task })
	switch {
	case err == nil && i < 0:
		return
	case err == nil:
		l.failures = slices.Delete(l.failures, i, i+1)
	case i < 0:
		l.failures = append(l.failures, Failure{task, time.Now().UTC(), err.Error()})
	default:
		l.failures[i].Cause = err.Error()
	}
	if err != nil {
		l.log.Error("cannot "+string(task), "cause", err)
	}
	l.save()
}

func (l *failureLog) save() {
	if err := durable.WriteJSON(failuresFile, savedFailures{failuresFormat, l.failures}); err != nil {
		l.log.Error("cannot save the state for yurtadm status", "cause", err)
	}
}

// Report is the state of maintenance on a control plane. Its times come from that host's clock.
type Report struct {
	// Installed is true if the host's release includes yurt-maintenance.
	Installed, Running bool
	// SettingsWrittenAt is when SettingsFile was written, and LastBackup is zero until a scheduled backup is taken.
	Now, SettingsWrittenAt, LastBackup time.Time
	Failures                           []Failure
}

// Observe reads a control plane's Report.
func Observe(ctx context.Context, h host.Host) (r Report, err error) {
	const script = `is() { if "$@"; then echo true; else echo false; fi; }
echo "$(is [ -x "$1" ]) $(is systemctl -q is-active "${1##*/}") $(date +%s) $(stat -c %Y "$2" 2>/dev/null || date +%s)"
cat "$3" 2>/dev/null || echo '{}'`
	out, err := host.Output(ctx, h, host.Script(script, Program, SettingsFile, failuresFile))
	if err != nil {
		return r, err
	}
	state, text, _ := strings.Cut(string(out), "\n")
	var now, configured int64
	if _, err := fmt.Sscan(state, &r.Installed, &r.Running, &now, &configured); err != nil {
		return r, fmt.Errorf("read the state of %s: %w", Name, err)
	}
	var saved savedFailures
	if err := json.Unmarshal([]byte(text), &saved); err != nil {
		return r, fmt.Errorf("%s: %w", failuresFile, err)
	} else if saved.Format > failuresFormat {
		return r, fmt.Errorf("%s has format %d: use a newer yurtadm", failuresFile, saved.Format)
	}
	entries, err := catalog.New(h).List(ctx)
	r.Now, r.SettingsWrittenAt, r.LastBackup, r.Failures = time.Unix(now, 0), time.Unix(configured, 0), catalog.LastTime(entries, catalog.Scheduled), saved.Failures
	return r, err
}
