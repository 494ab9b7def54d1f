package daemons

import (
	"cmp"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
)

// Pace is the part of a pool's rollout strategy that flags can set. Nil fields are left unchanged. It is not
// related to a PacePolicy.
type Pace struct {
	Waves  []intstr.IntOrString
	Soak   *time.Duration
	Budget *intstr.IntOrString
}

// IsZero reports whether the pace sets nothing.
func (p Pace) IsZero() bool { return p.Waves == nil && p.Soak == nil && p.Budget == nil }

// SetPace changes the strategy of the pool's own subset.
func (d Daemon) SetPace(pool Pool, pace Pace) {
	if pace.IsZero() {
		return
	}
	subset := d.EnsurePoolSubset(pool)
	own, shared := cmp.Or(subset.Strategy, &apps.Strategy{}), d.Spec.Strategy.DeepCopy()
	subset.Strategy = own

	if pace.Waves != nil {
		own.Waves = nil
		for _, upTo := range pace.Waves {
			own.Waves = append(own.Waves, apps.Wave{UpTo: upTo})
		}
	}
	ownBudget := func(wave apps.Wave) bool { return wave.MaxUnavailable != nil || wave.MaxSurge != nil }
	if len(own.Waves) == 0 && (pace.Soak != nil || slices.ContainsFunc(shared.Waves, ownBudget)) {
		own.Waves = shared.Waves
	}
	if pace.Soak != nil {
		if len(own.Waves) == 0 {
			own.Waves = []apps.Wave{{UpTo: intstr.FromString("100%")}}
		}
		for i := range own.Waves {
			own.Waves[i].Soak = &metav1.Duration{Duration: *pace.Soak}
		}
	}
	if pace.Budget != nil {
		// A daemon that uses maxSurge keeps using it, because its nodes must never be without the daemon's pod.
		if own.MaxSurge != nil || own.MaxUnavailable == nil && shared.MaxSurge != nil {
			own.MaxSurge = pace.Budget
		} else {
			own.MaxUnavailable = pace.Budget
		}
		for i := range own.Waves {
			own.Waves[i].MaxUnavailable, own.Waves[i].MaxSurge = nil, nil
		}
	}
}
