package rolloutpolicy

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/intstr"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

// Without returns the fields of p that other does not set.
func (p Policy) Without(other Policy) (rest Policy) {
	if other.Waves == nil {
		rest.Waves = p.Waves
	}
	if other.Soak == nil {
		rest.Soak = p.Soak
	}
	if other.MaxUnavailable == nil {
		rest.MaxUnavailable = p.MaxUnavailable
	}
	if other.Window == nil {
		rest.Window = p.Window
	}
	if other.OnFailure == "" {
		rest.OnFailure = p.OnFailure
	}
	return rest
}

// ApplyTo sets the policy's fields in a strategy. inherited is the strategy that s overrides, if any.
func (p Policy) ApplyTo(s *apps.Strategy, inherited apps.Strategy) {
	s.Window, s.OnFailure = cmp.Or(p.Window, s.Window).DeepCopy(), cmp.Or(p.OnFailure, s.OnFailure)
	// The soak is a field of each wave, and a wave's own budget would override the policy's.
	needsWaves := p.Waves != nil || p.Soak != nil || (p.MaxUnavailable != nil && hasWaveBudgets(inherited.Waves))
	if (len(s.Waves) == 0 && needsWaves) || (p.Waves != nil && !slices.Equal(p.Waves, sizesOf(s.Waves))) {
		s.Waves = inherited.DeepCopy().Waves
	}
	if p.Waves != nil && (len(s.Waves) == 0 || !slices.Equal(p.Waves, sizesOf(s.Waves))) {
		s.Waves = lists.Map(p.Waves, func(upTo intstr.IntOrString) apps.Wave { return apps.Wave{UpTo: upTo} })
	}
	if p.Soak != nil {
		if len(s.Waves) == 0 {
			s.Waves = []apps.Wave{{UpTo: everyNode()}}
		}
		for i := range s.Waves {
			s.Waves[i].Soak = new(*p.Soak)
		}
	}
	if p.MaxUnavailable != nil {
		// A daemon that uses maxSurge keeps using it, because its nodes must never be without the daemon's pod.
		if s.MaxSurge != nil || s.MaxUnavailable == nil && inherited.MaxSurge != nil {
			s.MaxSurge = new(*p.MaxUnavailable)
		} else {
			s.MaxUnavailable = new(*p.MaxUnavailable)
		}
		s.Waves = withoutBudgets(s.Waves)
	}
}

// Revert gives the fields of a daemon's strategy that the policy sets the values of original.
func (p Policy) Revert(s *apps.Strategy, original apps.Strategy) {
	original = *original.DeepCopy()
	if p.Waves != nil || p.Soak != nil || (p.MaxUnavailable != nil && hasWaveBudgets(original.Waves)) {
		s.Waves = original.Waves
	}
	if p.MaxUnavailable != nil {
		s.MaxUnavailable, s.MaxSurge = original.MaxUnavailable, original.MaxSurge
	}
	if p.Window != nil {
		s.Window = original.Window
	}
	if p.OnFailure != "" {
		s.OnFailure = original.OnFailure
	}
}

// PoolPolicy is the policy of one pool.
type PoolPolicy struct {
	// Own is set by command-line flags and the Clusterfile's pools[].rollout. Cluster applies where Own sets nothing.
	Own, Cluster Policy
	// Removed has the fields that applied to the pool before, and no longer do.
	Removed Policy
}

// Effective returns the fields that apply to the pool.
func (p PoolPolicy) Effective() Policy { return p.Own.WithDefaults(p.Cluster) }

// String is the same for pools whose policies have the same effect.
func (p PoolPolicy) String() string { return p.Own.String() + p.Cluster.String() + p.Removed.String() }

// SubsetStrategy returns the strategy for the pool's subset, which has own so far. Where the cluster's policy applies,
// the subset inherits the field from shared, the daemon's strategy, so that listed pools can stay in one list.
func (p PoolPolicy) SubsetStrategy(own *apps.Strategy, shared apps.Strategy) *apps.Strategy {
	s := cmp.Or(own, &apps.Strategy{}).DeepCopy()
	removed := p.Removed
	removed.Soak = nil // Reverting it would also drop the waves that --waves has saved.
	removed.Revert(s, apps.Strategy{})
	if p.Removed.Soak != nil {
		for i := range s.Waves {
			s.Waves[i].Soak = nil
		}
	}
	// These waves were only a copy, to hold a soak or to drop the budgets of the daemon's waves.
	if (p.Removed.Soak != nil && slices.Equal(sizesOf(s.Waves), sizesOf(shared.Waves))) ||
		(p.Removed.MaxUnavailable != nil && equality.Semantic.DeepEqual(s.Waves, withoutBudgets(shared.Waves))) {
		s.Waves = nil
	}
	p.Effective().ApplyTo(s, shared)

	inherited := p.Cluster.Without(p.Own)
	if (inherited.Waves != nil || inherited.Soak != nil) && equality.Semantic.DeepEqual(s.Waves, shared.Waves) {
		s.Waves = nil
	}
	if inherited.MaxUnavailable != nil && equality.Semantic.DeepEqual(s.MaxUnavailable, shared.MaxUnavailable) && equality.Semantic.DeepEqual(s.MaxSurge, shared.MaxSurge) {
		s.MaxUnavailable, s.MaxSurge = nil, nil
	}
	if inherited.Window != nil && equality.Semantic.DeepEqual(s.Window, shared.Window) {
		s.Window = nil
	}
	if inherited.OnFailure != "" && s.OnFailure == shared.OnFailure {
		s.OnFailure = ""
	}
	if equality.Semantic.DeepEqual(*s, apps.Strategy{}) {
		return nil
	}
	return s
}

// ReleaseStrategy returns the strategy for an application in the pool, like SubsetStrategy. Its Helm release has no
// waves and no budget. With no shared strategy, it returns the one that all pools share.
func (p PoolPolicy) ReleaseStrategy(own, shared apps.ReleaseStrategy) apps.ReleaseStrategy {
	own.Window = chooseField(own.Window, shared.Window, p.Own.Window, p.Cluster.Window, p.Removed.Window)
	own.Soak = chooseField(own.Soak, shared.Soak, p.Own.Soak, p.Cluster.Soak, p.Removed.Soak)
	own.OnFailure = chooseField(own.OnFailure, shared.OnFailure, p.Own.OnFailure, p.Cluster.OnFailure, p.Removed.OnFailure)
	return own
}

func chooseField[T comparable](current, shared, ofPool, ofCluster, removed T) (unset T) {
	switch {
	case ofPool != unset:
		return ofPool
	case ofCluster != unset && !equality.Semantic.DeepEqual(ofCluster, shared):
		return ofCluster
	case ofCluster != unset || removed != unset:
		return unset
	}
	return current
}

// OfSubset returns the values in a strategy, and those that it inherits. A value that differs between the waves is
// that of the first wave which does not have the one in wanted.
func OfSubset(own *apps.Strategy, shared apps.Strategy, wanted Policy) Policy {
	own = cmp.Or(own, &apps.Strategy{})
	waves := own.Waves
	if len(waves) == 0 {
		waves = shared.Waves
	}
	p := Policy{
		Waves: sizesOf(waves), MaxUnavailable: cmp.Or(own.MaxSurge, own.MaxUnavailable, shared.MaxSurge, shared.MaxUnavailable),
		Window: cmp.Or(own.Window, shared.Window), OnFailure: cmp.Or(own.OnFailure, shared.OnFailure),
	}
	for i, wave := range slices.Backward(waves) {
		if i == len(waves)-1 || !equality.Semantic.DeepEqual(wave.Soak, wanted.Soak) {
			p.Soak = wave.Soak
		}
		if budget := cmp.Or(wave.MaxSurge, wave.MaxUnavailable); budget != nil && wanted.MaxUnavailable != nil && *budget != *wanted.MaxUnavailable {
			p.MaxUnavailable = budget
		}
	}
	return p
}

// OfRelease returns the values in an application's strategy, and those that it inherits.
func OfRelease(own, shared apps.ReleaseStrategy) Policy {
	return Policy{Soak: cmp.Or(own.Soak, shared.Soak), Window: cmp.Or(own.Window, shared.Window), OnFailure: cmp.Or(own.OnFailure, shared.OnFailure)}
}

func everyNode() intstr.IntOrString { return intstr.FromString("100%") }

// sizesOf returns one wave for a strategy that has none, as the controller does.
func sizesOf(waves []apps.Wave) []intstr.IntOrString {
	if len(waves) == 0 {
		return []intstr.IntOrString{everyNode()}
	}
	return lists.Map(waves, func(wave apps.Wave) intstr.IntOrString { return wave.UpTo })
}

func hasWaveBudgets(waves []apps.Wave) bool {
	return slices.ContainsFunc(waves, func(wave apps.Wave) bool { return wave.MaxUnavailable != nil || wave.MaxSurge != nil })
}

func withoutBudgets(waves []apps.Wave) []apps.Wave {
	waves = slices.Clone(waves)
	for i := range waves {
		waves[i].MaxUnavailable, waves[i].MaxSurge = nil, nil
	}
	return waves
}
