package rollout

import (
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

// minTimeAsLeader is how long a new leader watches the pools before it ends a soak. After an outage or a restore, their
// statuses are out of date until the nodes have reported.
const minTimeAsLeader = 2 * time.Minute

// PlanPools returns the next status of a PoolRollout, and when to plan again even if nothing changes, or 0 for never.
// pools are those that are still part of it, in the order of its spec. The caller has been watching them since watchedSince.
func PlanPools(poolRollout *v1alpha1.PoolRollout, pools []Pool, watchedSince, now time.Time) (status v1alpha1.PoolRolloutStatus, requeueAfter time.Duration) {
	w := &poolWaves{
		spec: &poolRollout.Spec, status: *poolRollout.Status.DeepCopy(), waves: poolRollout.Spec.Waves, watchedSince: watchedSince, now: now,
		members: pools, started: sets.New(poolRollout.Status.StartedPools...),
	}
	// spec.Removal means that the rollout stops its daemons and applications, instead of updating them.
	states := lists.Map(pools, func(pool Pool) *poolState { return newPoolState(pool, w.spec.Removal && w.hasStarted(pool.Name)) })
	w.pools = lists.Filter(states, func(p *poolState) bool { return p.condition != poolEmpty })
	if all := (v1alpha1.PoolWave{UpTo: intstr.FromString("100%")}); len(w.waves) == 0 || w.waves[len(w.waves)-1] != all {
		w.waves = append(slices.Clip(w.waves), all)
	}
	w.status.ObservedGeneration, w.status.Waves = poolRollout.Generation, int32(len(w.waves))
	w.status.Phase, w.status.Message = w.plan()
	w.updateStatus()
	setConditions(&w.status.Conditions, w.status.Phase, w.status.Message, poolRollout.Generation, now)
	return w.status, w.requeueAfter
}

// poolWaves is one PoolRollout during one plan.
type poolWaves struct {
	spec   *v1alpha1.PoolRolloutSpec
	status v1alpha1.PoolRolloutStatus
	// waves is never empty, and its last wave covers every pool.
	waves             []v1alpha1.PoolWave
	watchedSince, now time.Time
	requeueAfter      time.Duration

	// members are the pools that are still part of the PoolRollout.
	members []Pool
	// pools are the members that have nodes.
	pools []*poolState
	// started are the pools that started before the last wave.
	started sets.Set[string]
}

func (w *poolWaves) plan() (v1alpha1.Phase, string) {
	switch {
	case len(w.members) == 0 && w.status.Wave == 0:
		return v1alpha1.PhaseProgressing, "no daemon refers to it in spec.subsets[].poolRollout yet"
	case len(w.members) == 0:
		return v1alpha1.PhaseDone, "later changes have replaced this rollout in all its pools"
	case w.status.FailedAt != nil:
		return w.phaseAfterFailure()
	case w.status.PassedAt != nil:
		return w.phaseAfterLastWave()
	case slices.ContainsFunc(w.pools, func(p *poolState) bool { return p.condition == poolWithoutStatus }):
		return v1alpha1.PhaseProgressing, "waiting for the status of every pool"
	}
	for w.status.Wave = max(w.status.Wave, 1); ; w.status.Wave++ {
		w.startPools()
		if w.hasWaveFailed() {
			w.status.FailedAt, w.status.SoakingSince = roundUpToSecond(w.now), nil
			w.recordFailedPools()
			return w.phaseAfterFailure()
		}
		if phase, message := w.checkWave(); phase != "" {
			return phase, fmt.Sprintf("wave %d of %d: %s", w.status.Wave, w.status.Waves, message)
		}
		if w.status.SoakingSince = nil; w.status.InLastWave() {
			w.status.PassedAt = roundUpToSecond(w.now)
			return w.phaseAfterLastWave()
		}
	}
}

// roundUpToSecond returns a time for a status, which stores whole seconds. A soak must not be too short.
func roundUpToSecond(t time.Time) *metav1.Time {
	return new(metav1.NewTime(t.Add(time.Second - 1).Truncate(time.Second)))
}

func (w *poolWaves) hasStarted(pool string) bool { return w.status.InLastWave() || w.started.Has(pool) }

// startedWith returns the started pools that are in one of these conditions. It leaves out those that were skipped,
// because they are empty or went offline before any node began to move.
func (w *poolWaves) startedWith(conditions ...poolCondition) []*poolState {
	return lists.Filter(w.pools, func(p *poolState) bool {
		return w.hasStarted(p.name) && !p.isSkipped() && slices.Contains(conditions, p.condition)
	})
}

func (w *poolWaves) resolve(amount intstr.IntOrString) int {
	return int(resolveIntOrPercent(&amount, int32(len(w.pools))))
}

// toleratedProblems returns how many more pools may fail or be blocked. It is negative if too many already are.
func (w *poolWaves) toleratedProblems() int {
	return w.resolve(w.spec.MaxFailedPools) - len(w.startedWith(poolFailed, poolBlocked))
}

// startPools fills the wave with online pools. It replaces a pool that went offline before it moved a node, and one
// that maxFailedPools tolerates. It does not replace one that went offline later: a version that disconnects its
// pool would then reach one pool after the other.
func (w *poolWaves) startPools() {
	isActive := sets.New(lists.Map(lists.Filter(w.pools, func(p *poolState) bool { return !p.isSkipped() }), func(p *poolState) string { return p.name })...)
	w.started = w.started.Intersection(isActive)
	if len(w.startedWith(poolUpdated)) == 0 {
		w.status.SoakingSince = nil
	}
	if w.status.SoakingSince != nil {
		return
	}
	inWave := w.startedWith(poolUpdated, poolWaiting, poolOffline, poolMoving)
	free, tolerated, tested := w.resolve(w.waves[w.status.Wave-1].UpTo)-len(inWave), w.toleratedProblems(), sets.New[string]()
	for _, p := range inWave {
		tested.Insert(p.daemons...)
	}
	for _, p := range w.pools {
		// A daemon that runs only in some pools must not reach them all in a later wave untested.
		if tolerated < 0 || w.hasStarted(p.name) || p.condition == poolOffline || (free <= 0 && tested.HasAll(p.daemons...)) {
			continue
		}
		if w.started.Insert(p.name); p.condition == poolFailed || p.condition == poolBlocked {
			tolerated--
		} else {
			free--
			tested.Insert(p.daemons...)
		}
	}
}

// hasWaveFailed also fails a rollout that has worked in no pool and has none left to try, whatever maxFailedPools allows.
func (w *poolWaves) hasWaveFailed() bool {
	failed := len(w.startedWith(poolFailed))
	hasOthers := slices.ContainsFunc(w.pools, func(p *poolState) bool {
		return p.condition != poolOffline && (p.condition != poolFailed || !w.hasStarted(p.name))
	})
	return failed > w.resolve(w.spec.MaxFailedPools) || (failed > 0 && !hasOthers)
}

// checkWave returns what the current wave is waiting for, or no phase if it has passed.
func (w *poolWaves) checkWave() (v1alpha1.Phase, string) {
	updated, offline, blocked, unfinished := w.startedWith(poolUpdated), w.startedWith(poolOffline), w.startedWith(poolBlocked), w.startedWith(poolMoving, poolWaiting)
	switch {
	case len(w.pools) == 0:
		return "", ""
	case len(unfinished) > 0:
		return v1alpha1.PhaseProgressing, "waiting for " + describePools(unfinished, "to finish")
	case len(blocked) > 0 && (len(updated) == 0 || w.toleratedProblems() < 0):
		return v1alpha1.PhaseBlocked, describePools(blocked, "cannot be updated")
	case len(offline) > len(updated):
		w.status.SoakingSince = nil
		return v1alpha1.PhaseBlocked, fmt.Sprintf("most updated pools are offline, such as %s, and the new version may be the cause", offline[0].name)
	case len(updated) == 0:
		return v1alpha1.PhaseOnlyOfflineLeft, "waiting for a pool to come back online"
	case w.spec.Soak.Duration == 0:
		return "", ""
	}
	if w.status.SoakingSince == nil {
		w.status.SoakingSince = roundUpToSecond(w.now)
	}
	soak := w.spec.Soak.Duration
	end := slices.MaxFunc([]time.Time{w.status.SoakingSince.Add(soak), w.watchedSince.Add(min(soak, minTimeAsLeader))}, time.Time.Compare)
	if !w.now.Before(end) {
		return "", ""
	}
	w.requeueAfter = end.Sub(w.now)
	return v1alpha1.PhaseSoaking, "soaking until " + end.UTC().Format(time.RFC3339)
}

func (w *poolWaves) phaseAfterLastWave() (v1alpha1.Phase, string) {
	problems := w.startedWith(poolFailed, poolBlocked)
	remaining := lists.Filter(w.pools, func(p *poolState) bool { return !p.finished && p.condition != poolFailed && p.condition != poolBlocked })
	switch returned := lists.Filter(remaining, func(p *poolState) bool { return p.condition == poolMoving || p.condition == poolWaiting }); {
	case len(returned) > 0:
		return v1alpha1.PhaseProgressing, "every wave has passed; waiting for " + describePools(returned, "to catch up")
	case len(remaining) > 0:
		return v1alpha1.PhaseOnlyOfflineLeft, fmt.Sprintf("%s will be updated once back online, such as %s", formatPoolCount(len(remaining)), remaining[0].name)
	case len(problems) > 0:
		return v1alpha1.PhaseDone, "every wave has passed, but " + describePools(problems, "failed or cannot be updated")
	}
	return v1alpha1.PhaseDone, formatPoolCount(len(w.pools)) + " updated"
}

func (w *poolWaves) phaseAfterFailure() (v1alpha1.Phase, string) {
	cause := fmt.Sprintf("%s failed in wave %d of %d", formatPoolCount(int(w.status.Failed)), w.status.Wave, w.status.Waves)
	if failed := w.status.FailedPools; len(failed) > 0 {
		cause += fmt.Sprintf(", such as %s (%s)", failed[0].Name, failed[0].Reason)
	}
	if w.spec.OnFailure != v1alpha1.FailureRollback {
		return v1alpha1.PhaseFailed, cause
	}
	var stuck string
	for _, pool := range w.members {
		for _, daemon := range pool.Daemons {
			switch s := daemon.Status; {
			case s == nil || s.Desired == 0:
			case s.Phase == v1alpha1.PhaseRolledBack && s.PoolRollout.RolledBack:
			case s.Phase == v1alpha1.PhaseFailed && w.hasStarted(pool.Name) && s.TargetRevision == s.PoolRollout.PreviousRevision: // Only its values may have changed.
				stuck = fmt.Sprintf("%s (%s: %s)", pool.Name, daemon.Name, s.Message)
			case !s.PoolRollout.RolledBack && (!w.hasStarted(pool.Name) || s.TargetRevision == s.PoolRollout.PreviousRevision): // It has nothing to roll back.
			case s.Phase == v1alpha1.PhaseInvalid || (s.PoolRollout.RolledBack && s.Phase.Stalled()):
				stuck = fmt.Sprintf("%s (%s: %s)", pool.Name, daemon.Name, s.Message)
			default:
				return v1alpha1.PhaseRollingBack, fmt.Sprintf("%s; rolling back %s in %s", cause, daemon.Name, pool.Name)
			}
		}
	}
	if stuck != "" {
		return v1alpha1.PhaseFailed, cause + "; the rollback is stuck in " + stuck
	}
	return v1alpha1.PhaseRolledBack, cause + "; every online pool was rolled back"
}

func (w *poolWaves) recordFailedPools() {
	failed := w.startedWith(poolFailed)
	w.status.Failed, w.status.FailedPools = int32(len(failed)), nil
	for _, p := range failed {
		w.status.FailedPools = appendLimited(w.status.FailedPools, v1alpha1.PoolProblem{Name: p.name, Reason: p.reason})
	}
}

func (w *poolWaves) updateStatus() {
	status := &w.status
	status.Desired, status.Updated, status.Offline = int32(len(w.pools)), 0, 0
	for _, p := range w.pools {
		status.Updated += countIf(p.finished && p.condition != poolFailed)
		status.Offline += countIf(!p.finished && p.condition == poolOffline)
	}
	if status.StartedPools = nil; !status.InLastWave() && len(w.started) > 0 {
		status.StartedPools = sets.List(w.started)
	}
	if status.FailedAt == nil {
		w.recordFailedPools()
	}
}
