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
	// Groups are the pools that are still part of it, by phase.
	Groups []phaseGroup
}

type phaseGroup struct {
	Phase apps.Phase
	Pools excerpt[string]
}

// members collects the state of a PoolRollout's pools.
type members struct {
	// phases has the worst phase in each pool.
	phases                  map[string]apps.Phase
	targets                 sets.Set[string]
	hasPaused, hasNotPaused bool
}

func (m *members) add(pool, name, version string, phase apps.Phase, paused bool) {
	if before, isKnown := m.phases[pool]; !isKnown || compareHealth(healthOfPhase(phase), healthOfPhase(before)) < 0 {
		m.phases[pool] = phase
	}
	m.targets.Insert(name + " " + version)
	m.hasPaused, m.hasNotPaused = m.hasPaused || paused, m.hasNotPaused || !paused
}

func (s *snapshot) membersOf(name string) *members {
	m := &members{phases: map[string]apps.Phase{}, targets: sets.New[string]()}
	for _, d := range s.objects.Daemons {
		for _, entry := range lists.Filter(d.Spec.Subsets, func(entry apps.Subset) bool { return entry.PoolRollout == name }) {
			for _, pool := range entry.NamedPools() {
				if t := s.findTile(pool); t != nil {
					for _, cell := range lists.Filter(t.Daemons, func(cell status.DaemonStatus) bool { return cell.Name == d.Name && cell.Namespace == d.Namespace }) {
						m.add(pool, d.Name, cell.Version, cell.Phase, entry.Paused)
					}
				}
			}
		}
	}
	for _, application := range s.objects.Applications {
		for pool, release := range application.Releases {
			if t := s.findTile(pool); t != nil {
				if settings := application.Settings(t.pool()); settings.PoolRollout == name {
					m.add(pool, application.Name, release.TargetVersion, release.Phase, settings.Paused)
				}
			}
		}
	}
	return m
}

func (s *snapshot) newPoolRollout(object apps.PoolRollout) poolRollout {
	m := s.membersOf(object.Name)
	r := poolRollout{
		rollout: rollout{ID: poolRolloutPrefix + object.Name, Title: object.Name},
		Status:  object.Status, Targets: ui.JoinTruncated(sets.List(m.targets)), Waves: wavesOfPools(object),
	}
	names := lists.Filter(object.Spec.Pools, func(name string) bool {
		_, isMember := m.phases[name]
		return isMember
	})
	for _, same := range lists.Partition(names, func(name string) apps.Phase { return m.phases[name] }) {
		r.Groups = append(r.Groups, phaseGroup{m.phases[same[0]], newExcerpt(same, maxPoolsPerPhase)})
	}
	slices.SortStableFunc(r.Groups, func(a, b phaseGroup) int { return compareHealth(healthOfPhase(a.Phase), healthOfPhase(b.Phase)) })

	offer := func(name management.RolloutAction, question string, names []string) {
		selected := lists.Map(names, func(name string) daemons.Pool { return s.findTile(name).pool() })
		question = fmt.Sprintf("%s %s in %s (%s)?", question, r.Targets, ui.Count(len(names), "pool"), ui.JoinTruncated(names))
		r.Actions = append(r.Actions, s.offer([]action{{Name: name, Question: question}}, selected, scopeOf(object.Spec))...)
	}
	offer(management.Approve, "Approve the waiting waves of", lists.Filter(names, func(name string) bool { return m.phases[name] == apps.PhaseWaitingForApproval }))
	if m.hasPaused || object.Status.FailedAt != nil {
		offer(management.Resume, "Resume or retry", names)
	}
	if m.hasNotPaused && object.Status.IsRunning() {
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
