package rollout

import (
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
)

// wave returns the current wave of a subset that is rolling out.
func (s *subset) wave() *v1alpha1.Wave { return &s.waves[s.status.Wave-1] }

func (s *subset) inLastWave() bool { return int(s.status.Wave) == len(s.waves) }

func (s *subset) awaitsApproval() bool {
	return s.isRollingOut() && s.wave().Approval && s.status.ApprovedWave < s.status.Wave
}

// waveSoak returns the current wave's own soak, which runs for all its nodes together.
func (s *subset) waveSoak() time.Duration {
	if !s.isRollingOut() || s.wave().Soak == nil {
		return 0
	}
	return s.wave().Soak.Duration
}

// remainingInWave returns how many more nodes may begin a move to the destination revision.
func (s *subset) remainingInWave(c *subsetCounts) int32 {
	if !s.isRollingOut() {
		return unlimited
	}
	return resolveIntOrPercent(&s.wave().UpTo, c.Desired) - c.begunMoves
}

// currentBudget returns how many moves may be in progress, and whether they surge.
func (s *subset) currentBudget(c *subsetCounts) (size int32, surge bool) {
	b := s.budget
	if s.isRollingOut() {
		b = b.with(s.wave().MaxUnavailable, s.wave().MaxSurge)
	}
	return resolveIntOrPercent(b.size, c.Desired), b.surge
}

// advanceWave ends the current wave if it has passed, and reports whether it did.
func (s *subset) advanceWave(c *subsetCounts) bool {
	if !s.isRollingOut() || s.paused || s.awaitsPoolWave() {
		return false
	}
	if c.Desired == 0 {
		s.stable = s.target
		return true
	}
	if c.soakingUnavailable > 0 {
		s.status.SoakingSince = nil
	}
	// Nodes that join during a soak wait until it ends. Otherwise a soak might never end in a cluster that
	// keeps growing.
	if s.awaitsApproval() || c.inProgress > 0 || (s.status.SoakingSince == nil && !s.isWaveFull(c)) {
		return false
	}
	if !s.isSoakComplete(c) {
		return false
	}

	s.status.SoakingSince = nil
	s.status.CanaryPassed = s.status.CanaryPassed || (c.finished > 0 && !s.soaksNewPods())
	for _, n := range s.nodes {
		if n.nextState.Move.Stage == Soaking {
			n.nextState.Move = Move{}
		}
	}
	switch {
	case !s.inLastWave():
		s.status.Wave++
	case c.finished > 0:
		s.stable = s.target
		s.status.UnprovenRevisions = without(s.status.UnprovenRevisions, s.target)
	default:
		// A revision that worked on no node never becomes stable, whatever maxFailed allows.
		s.fail(c)
	}
	return true
}

// isWaveFull reports whether the wave has moved all the nodes that it can wait for.
func (s *subset) isWaveFull(c *subsetCounts) bool {
	if c.finished+c.Failed == 0 {
		return false
	}
	// Blocked nodes delay every wave except the last. Otherwise a short registry outage would make a
	// rollout skip its soaks.
	return s.remainingInWave(c) <= 0 || (len(c.outdated) == 0 && (c.Blocked == 0 || s.inLastWave()))
}

func (s *subset) isSoakComplete(c *subsetCounts) bool {
	if s.waveSoak() == 0 || len(c.soaking) == 0 {
		return len(c.soaking) == 0
	}
	if s.status.SoakingSince == nil {
		// Rounded up, because status stores whole seconds and a soak must not be too short.
		s.status.SoakingSince = new(metav1.NewTime(s.now.Add(time.Second - 1).Truncate(time.Second)))
	}
	if !s.hasPassed(s.status.SoakingSince.Add(s.waveSoak())) {
		return false
	}
	// A node that the new version has disconnected looks healthy until Kubernetes detects it.
	return !slices.ContainsFunc(c.soaking, s.mayBeUnreachable)
}
