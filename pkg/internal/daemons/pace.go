package daemons

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
)

// maxWaves is the limit in the CRDs.
const maxWaves = 16

// Pace is the part of a pool's rollout strategy that flags can set. Nil fields are left unchanged. It is not
// related to a PacePolicy.
type Pace struct {
	Waves  []intstr.IntOrString
	Soak   *time.Duration
	Budget *intstr.IntOrString
}

// ParseAmount parses a number of nodes or pools, such as 3, or a percentage, such as 10%.
func ParseAmount(text string) (intstr.IntOrString, error) {
	digits, isPercent := strings.CutSuffix(strings.TrimSpace(text), "%")
	n, err := strconv.ParseInt(digits, 10, 32)
	switch {
	case err != nil || n < 1 || isPercent && n > 100:
		return intstr.IntOrString{}, fmt.Errorf("%q must be a number of at least 1, or a percentage from 1%% to 100%%", text)
	case isPercent:
		return intstr.FromString(fmt.Sprintf("%d%%", n)), nil
	}
	return intstr.FromInt32(int32(n)), nil
}

// ParseWaves parses the cumulative size of each wave. Numbers and percentages must each increase.
func ParseWaves(items []string) ([]intstr.IntOrString, error) {
	if len(items) > maxWaves {
		return nil, fmt.Errorf("there are %d waves, but at most %d are supported", len(items), maxWaves)
	}
	var waves []intstr.IntOrString
	reached := map[intstr.Type]int{}
	for _, item := range items {
		upTo, err := ParseAmount(item)
		if err != nil {
			return nil, err
		}
		n, _ := intstr.GetScaledValueFromIntOrPercent(&upTo, 100, true)
		if n <= reached[upTo.Type] || reached[intstr.String] == 100 {
			return nil, fmt.Errorf("%s is not larger than an earlier wave; each wave includes the earlier ones, as in 1,10%%,100%%", upTo.String())
		}
		reached[upTo.Type] = n
		waves = append(waves, upTo)
	}
	return waves, nil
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
