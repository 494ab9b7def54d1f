package daemons

import (
	"time"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

const (
	// blockedGrace gives a failed image pull time to be retried before a command stops waiting.
	blockedGrace    = 30 * time.Second
	messageInterval = 20 * time.Second
)

// ProgressPrinter prints the progress of one rollout. Its zero value is ready to use.
type ProgressPrinter struct {
	line, stage           string
	shownAt, blockedSince time.Time
}

// Print prints a new line immediately if stage has changed too, and otherwise at intervals. stage is any text that
// changes only with real progress, such as the phase and a count. It reports whether to stop waiting for a rollout in
// this phase.
func (p *ProgressPrinter) Print(out *ui.Progress, line, stage string, phase apps.Phase) (finished bool) {
	if line != p.line && (stage != p.stage || time.Since(p.shownAt) > messageInterval) {
		out.Step(stepid.WaitRollout.Named(line))
		p.line, p.stage, p.shownAt = line, stage, time.Now()
	}
	if phase != apps.PhaseBlocked {
		p.blockedSince = time.Time{}
		return phase.Complete() || phase.Stalled()
	}
	if p.blockedSince.IsZero() {
		p.blockedSince = time.Now()
	}
	return time.Since(p.blockedSince) > blockedGrace
}
