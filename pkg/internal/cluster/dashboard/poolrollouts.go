package dashboard

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/pools"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/status"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/management"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

const maxPoolsPerPhase = 24

// poolRollout is a rollout in waves of pools.
type poolRollout struct {
	rollout
	Status apps.PoolRolloutStatus
	// Targets are the daemons and applications with their new versions.
	Targets string
	Waves   []wave
	// PoolsByPhase are the pools that are still part of it, by phase.
	PoolsByPhase []phaseGroup
}

type phaseGroup struct {
	Phase apps.Phase
	Pools truncatedList[string]
}

// poolProgress collects the state of a PoolRollout's pools.
type poolProgress struct {
	// phases has the worst phase in each pool.
	phases                  map[string]apps.Phase
	targets                 sets.Set[string]
	hasPaused, hasNotPaused bool
}

func (progress *poolProgress) add(pool, name, version string, phase apps.Phase, paused bool) {
	if before, isKnown := progress.phases[pool]; !isKnown || compareHealth(healthOfPhase(phase), healthOfPhase(before)) < 0 {
		progress.phases[pool] = phase
	}
	progress.targets.Insert(name + " " + version)
	progress.hasPaused, progress.hasNotPaused = progress.hasPaused || paused, progress.hasNotPaused || !paused
}

func (s *snapshot) progressOfPools(name string) *poolProgress {
	progress := &poolProgress{phases: map[string]apps.Phase{}, targets: sets.New[string]()}
	for _, d := range s.objects.Daemons {
		for _, entry := range lists.Filter(d.Spec.Subsets, func(entry apps.Subset) bool { return entry.PoolRollout == name }) {
			for _, pool := range entry.NamedPools() {
				if summary := s.findPool(pool); summary != nil {
					for _, inPool := range lists.Filter(summary.Daemons, func(inPool status.DaemonStatus) bool {
						return inPool.Name == d.Name && inPool.Namespace == d.Namespace
					}) {
						progress.add(pool, d.Name, inPool.Version, inPool.Phase, entry.Paused)
					}
				}
			}
		}
	}
	for _, application := range s.objects.Applications {
		for pool, release := range application.Releases {
			if summary := s.findPool(pool); summary != nil {
				if settings := application.Settings(summary.pool()); settings.PoolRollout == name {
					progress.add(pool, application.Name, release.TargetVersion, release.Phase, settings.Paused)
				}
			}
		}
	}
	return progress
}

func (s *snapshot) newPoolRollout(object apps.PoolRollout) poolRollout {
	progress := s.progressOfPools(object.Name)
	r := poolRollout{
		rollout: rollout{ID: poolRolloutPrefix + object.Name, Title: object.Name},
		Status:  object.Status, Targets: ui.JoinTruncated(sets.List(progress.targets)), Waves: wavesOfPools(object),
	}
	names := lists.Filter(object.Spec.Pools, func(name string) bool {
		_, isMember := progress.phases[name]
		return isMember
	})
	for _, same := range lists.Partition(names, func(name string) apps.Phase { return progress.phases[name] }) {
		r.PoolsByPhase = append(r.PoolsByPhase, phaseGroup{progress.phases[same[0]], truncate(same, maxPoolsPerPhase)})
	}
	slices.SortStableFunc(r.PoolsByPhase, func(a, b phaseGroup) int { return compareHealth(healthOfPhase(a.Phase), healthOfPhase(b.Phase)) })

	offer := func(name management.RolloutAction, question string, names []string) {
		selected := lists.Map(names, func(name string) daemons.Pool { return s.findPool(name).pool() })
		question = fmt.Sprintf("%s %s in %s (%s)?", question, r.Targets, ui.Count(len(names), "pool"), ui.JoinTruncated(names))
		r.Actions = append(r.Actions, s.allowedActions([]action{{Name: name, Question: question}}, selected, scopeOf(object.Spec))...)
	}
	offer(management.Approve, "Approve the waiting waves of", lists.Filter(names, func(name string) bool { return progress.phases[name] == apps.PhaseWaitingForApproval }))
	if progress.hasPaused || object.Status.FailedAt != nil {
		offer(management.Resume, "Resume or retry", names)
	}
	if progress.hasNotPaused && object.Status.IsRunning() {
		offer(management.Pause, "Pause", names)
	}
	offer(management.Undo, "Roll back the last upgrade, from", names)
	return r
}

func wavesOfPools(object apps.PoolRollout) (waves []wave) {
	current := object.Status.Wave
	if object.Status.PassedAt != nil {
		current = object.Status.Waves + 1
	}
	for i := range object.Status.Waves {
		upTo := "100%"
		if int(i) < len(object.Spec.Waves) {
			upTo = object.Spec.Waves[i].UpTo.String()
		}
		waves = append(waves, newWave(fmt.Sprintf("Wave %d, up to %s", i+1, upTo), i+1, current, object.Status.Phase))
	}
	return waves
}

// scopeOf is empty for a rollout of several daemons or applications.
func scopeOf(spec apps.PoolRolloutSpec) pools.Scope {
	switch {
	case len(spec.Daemons)+len(spec.Applications) != 1:
		return pools.Scope{}
	case len(spec.Daemons) == 1:
		return pools.Scope{Daemon: spec.Daemons[0].Namespace + "/" + spec.Daemons[0].Name}
	}
	return pools.Scope{Application: spec.Applications[0]}
}
