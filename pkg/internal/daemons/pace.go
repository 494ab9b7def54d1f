package daemons

import (
	"cmp"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/rolloutpolicy"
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
	subset.Strategy = cmp.Or(subset.Strategy, &apps.Strategy{})
	if pace.Waves != nil { // Without the soaks and approvals of earlier waves.
		subset.Strategy.Waves = lists.Map(pace.Waves, func(upTo intstr.IntOrString) apps.Wave { return apps.Wave{UpTo: upTo} })
	}
	pace.AsPolicy().ApplyTo(subset.Strategy, d.Spec.Strategy)
}

// AsPolicy returns the same settings in the form of the Clusterfile's spec.rollout.
func (p Pace) AsPolicy() rolloutpolicy.Policy {
	policy := rolloutpolicy.Policy{Waves: p.Waves, MaxUnavailable: p.Budget}
	if p.Soak != nil {
		policy.Soak = &metav1.Duration{Duration: *p.Soak}
	}
	return policy
}
