package rollout

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/robfig/cron/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
)

const (
	defaultDeadline = 10 * time.Minute
	unlimited       = math.MaxInt32
)

// strategy is a subset's strategy with overrides and defaults applied. maxStarting limits how many pods may be starting
// at once on nodes that had none.
type strategy struct {
	budget                     budget
	maxStarting, maxFailed     *intstr.IntOrString
	minReady, progressDeadline time.Duration
	// waves is never empty, and its last wave covers every node.
	waves  []v1alpha1.Wave
	window *v1alpha1.Window

	// onRequest: a node moves only after a user has requested it. prePull: images are pulled before the old pod stops.
	// rollBackOnFailure: a failed rollout returns to the stable revision. removeFromExcludedNodes: the old pod is removed from a
	// node that the new revision does not select.
	onRequest, prePull, rollBackOnFailure, removeFromExcludedNodes bool
}

// budget limits how many moves are in progress at the same time.
type budget struct {
	size  *intstr.IntOrString
	surge bool
}

// with returns the budget that the two fields set, or b if neither is set.
func (b budget) with(maxUnavailable, maxSurge *intstr.IntOrString) budget {
	if size := cmp.Or(maxSurge, maxUnavailable); size != nil {
		return budget{size, maxSurge != nil}
	}
	return b
}

func newStrategy(base, override *v1alpha1.Strategy) strategy {
	override = cmp.Or(override, &v1alpha1.Strategy{})
	s := strategy{
		budget:                  budget{size: new(intstr.FromInt32(1))}.with(base.MaxUnavailable, base.MaxSurge).with(override.MaxUnavailable, override.MaxSurge),
		maxStarting:             cmp.Or(override.MaxStarting, base.MaxStarting, new(intstr.FromInt32(unlimited))),
		maxFailed:               cmp.Or(override.MaxFailed, base.MaxFailed, new(intstr.FromInt32(0))),
		minReady:                time.Duration(*cmp.Or(override.MinReadySeconds, base.MinReadySeconds, new(int32))) * time.Second,
		progressDeadline:        cmp.Or(override.ProgressDeadline, base.ProgressDeadline, &metav1.Duration{Duration: defaultDeadline}).Duration,
		waves:                   base.Waves,
		window:                  cmp.Or(override.Window, base.Window),
		onRequest:               cmp.Or(override.Type, base.Type) == v1alpha1.StrategyOnRequest,
		prePull:                 *cmp.Or(override.PrePull, base.PrePull, new(true)),
		rollBackOnFailure:       cmp.Or(override.OnFailure, base.OnFailure) == v1alpha1.FailureRollback,
		removeFromExcludedNodes: cmp.Or(override.OnExcluded, base.OnExcluded) == v1alpha1.ExclusionRemove,
	}
	if len(override.Waves) > 0 {
		s.waves = override.Waves
	}
	// If the last wave disables the soak, so does the implicit wave that is added here.
	var soak *metav1.Duration
	if n := len(s.waves); n > 0 && s.waves[n-1].Soak != nil && s.waves[n-1].Soak.Duration == 0 {
		soak = s.waves[n-1].Soak
	}
	if s.onRequest {
		s.waves = nil
	}
	if everyNode := intstr.FromString("100%"); len(s.waves) == 0 || s.waves[len(s.waves)-1].UpTo != everyNode {
		s.waves = append(slices.Clip(s.waves), v1alpha1.Wave{UpTo: everyNode, Soak: soak})
	}
	return s
}

// maySurge reports whether any move would surge. Surging starts the new pod before the old one stops. A rollback
// uses the strategy's own budget, even if every wave overrides that budget.
func (s strategy) maySurge() bool {
	return s.budget.surge || slices.ContainsFunc(s.waves, func(wave v1alpha1.Wave) bool { return wave.MaxSurge != nil })
}

// resolveIntOrPercent converts a count or a percentage to a count, rounded up. The schema rejects anything else.
func resolveIntOrPercent(amount *intstr.IntOrString, total int32) int32 {
	count, _ := intstr.GetScaledValueFromIntOrPercent(amount, int(total), true)
	return int32(count)
}

// CheckWindow returns an error if a window would never open.
func CheckWindow(window *v1alpha1.Window, now time.Time) error {
	_, err := windowStart(window, now)
	return err
}

// windowStart returns the start of the window that is open now, or else of the next one.
func windowStart(window *v1alpha1.Window, now time.Time) (time.Time, error) {
	zone, err := time.LoadLocation(window.TimeZone)
	if err != nil || zone == time.Local {
		return time.Time{}, fmt.Errorf("window.timeZone %q is not an IANA time zone such as Asia/Shanghai", window.TimeZone)
	}
	schedule, err := cron.ParseStandard(window.Start)
	if err != nil {
		return time.Time{}, fmt.Errorf("window.start %q: %w", window.Start, err)
	}
	start := schedule.Next(now.Add(-window.Duration.Duration).In(zone))
	if start.IsZero() {
		return time.Time{}, fmt.Errorf("window.start %q matches no date", window.Start)
	}
	return start, nil
}
