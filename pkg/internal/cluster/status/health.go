package status

import (
	"cmp"
	"slices"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
)

// Health is the state of a pool in one word.
type Health string

// The states of a pool.
const (
	HealthProblem Health = "problem"
	HealthWarning Health = "warning"
	// HealthWaiting is for a fault that has not lasted long enough to be a problem.
	HealthWaiting Health = "waiting"
	// HealthUpdating is for a pool without findings whose rollout has not finished.
	HealthUpdating Health = "updating"
	HealthOK       Health = "healthy"
)

// Healths returns the states of a pool, the worst first.
func Healths() []Health {
	return []Health{HealthProblem, HealthWarning, HealthWaiting, HealthUpdating, HealthOK}
}

// Health returns the state of a pool that has only a finding of this severity.
func (s Severity) Health() Health {
	switch s {
	case Warning:
		return HealthWarning
	case transient:
		return HealthWaiting
	}
	return HealthProblem
}

// PoolHealth returns the worst state of each pool, by name. It includes a pool that only findings name, such as one whose
// NodePool is missing. Findings that belong to no pool do not count.
func (s *Status) PoolHealth() map[string]Health {
	byPool, order := make(map[string]Health, len(s.Pools)), Healths()
	for _, pool := range s.Pools {
		switch {
		case pool.Ready < pool.Nodes:
			byPool[pool.Name] = HealthWaiting
		case pool.UnfinishedPhase() != "":
			byPool[pool.Name] = HealthUpdating
		default:
			byPool[pool.Name] = HealthOK
		}
	}
	for _, f := range s.AllFindings() {
		if health := f.Severity.Health(); f.Pool != "" && slices.Index(order, health) < slices.Index(order, cmp.Or(byPool[f.Pool], HealthOK)) {
			byPool[f.Pool] = health
		}
	}
	return byPool
}

// AllFindings returns the problems, the warnings and then the transient findings.
func (s *Status) AllFindings() []Finding { return slices.Concat(s.Findings, s.TransientFindings) }

// UnfinishedPhase returns the phase of the pool's first daemon or application whose rollout is not done, or "".
func (p PoolStatus) UnfinishedPhase() apps.Phase {
	for _, d := range p.Daemons {
		if d.Phase != "" && d.Phase != apps.PhaseDone {
			return d.Phase
		}
	}
	for _, application := range p.Applications {
		if application.Phase != "" && application.Phase != apps.PhaseDone {
			return application.Phase
		}
	}
	return ""
}
