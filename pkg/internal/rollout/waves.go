package rollout

import (
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
)

// wave returns the current wave of a subset that is rolling.
func (s *subset) wave() *v1alpha1.Wave { return &s.waves[s.status.Wave-1] }

func (s *subset) inLastWave() bool { return int(s.status.Wave) == len(s.waves) }

func (s *subset) awaitsApproval() bool {
	return s.rolling() && s.wave().Approval && s.status.ApprovedWave < s.status.Wave
}

// soak returns the current wave's own soak, which its nodes go through together.
func (s *subset) soak() time.Duration {
	if !s.rolling() || s.wave().Soak == nil {
		return 0
	}
	return s.wave().Soak.Duration
}

// room returns how many more nodes may set out for the goal.
func (s *subset) room(c *subsetCounts) int32 {
	if !s.rolling() {
		return unlimited
	}
	return scale(&s.wave().UpTo, c.Desired) - c.admitted
}

// currentBudget returns how many moves may be under way, and whether they surge.
func (s *subset) currentBudget(c *subsetCounts) (size int32, surge bool) {
	b := s.budget
	if s.rolling() {
		b = b.with(s.wave().MaxUnavailable, s.wave().MaxSurge)
	}
	return scale(b.size, c.Desired), b.surge
}

// advance ends the current wave if it has passed, and reports whether it did.
func (s *subset) advance(c *subsetCounts) bool {
	if !s.rolling() || s.paused {
		return false
	}
	if c.Desired == 0 {
		s.stable = s.target
		return true
	}
	if c.unsteady > 0 {
		s.status.SoakingSince = nil
	}
	// Nodes that join during a soak wait for its end. Otherwise a busy cluster would never see one.
	if s.awaitsApproval() || c.arriving > 0 || (s.status.SoakingSince == nil && !s.waveIsFull(c)) {
		return false
	}
	if !s.soaked(c) {
		return false
	}

	s.status.SoakingSince = nil
	s.status.CanaryPassed = s.status.CanaryPassed || (c.arrived > 0 && !s.watches())
	for _, n := range s.nodes {
		if n.next.Move.Stage == Watched {
			n.next.Move = Move{}
		}
	}
	switch {
	case !s.inLastWave():
		s.status.Wave++
	case c.arrived > 0:
		s.stable = s.target
		s.status.UnprovenRevisions = without(s.status.UnprovenRevisions, s.target)
	default:
		// However many failures are tolerated, a revision that worked nowhere is not stable.
		s.fail(c)
	}
	return true
}

// waveIsFull reports whether the wave has moved all the nodes that it can wait for.
func (s *subset) waveIsFull(c *subsetCounts) bool {
	if c.arrived+c.Failed == 0 {
		return false
	}
	// Blocked nodes hold up every wave but the last, or a registry that is down for a minute would
	// carry a rollout past its soaks.
	return s.room(c) <= 0 || (len(c.behind) == 0 && (c.Blocked == 0 || s.inLastWave()))
}

func (s *subset) soaked(c *subsetCounts) bool {
	if s.soak() == 0 || len(c.watched) == 0 {
		return len(c.watched) == 0
	}
	if s.status.SoakingSince == nil {
		// Rounded up, because status keeps whole seconds and a soak must not come out short.
		s.status.SoakingSince = new(metav1.NewTime(s.now.Add(time.Second - 1).Truncate(time.Second)))
	}
	if !s.passed(s.status.SoakingSince.Add(s.soak())) {
		return false
	}
	// A node that the new version has cut off looks healthy until Kubernetes notices.
	return !slices.ContainsFunc(c.watched, s.silent)
}
