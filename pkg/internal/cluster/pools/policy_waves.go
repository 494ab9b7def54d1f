package pools

import (
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/failure"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/rolloutpolicy"
)

// poolWaves returns the waves of pools for this run.
func (a *Applier) poolWaves() rolloutpolicy.PoolWaves {
	waves := a.PoolWaves
	if a.NoWait && waves.Waves == nil { // Nobody would be there to stop after the first pool that fails.
		waves.Waves = []intstr.IntOrString{intstr.FromInt32(1), intstr.FromString("10%"), intstr.FromString("100%")}
	}
	return waves
}

// resolvePace returns the pace of the nodes, once the waves of pools are known. --soak sets the soak in both.
func resolvePace(pace daemons.Pace, waves rolloutpolicy.PoolWaves) (daemons.Pace, error) {
	const addWaves = "add --pool-waves, or set spec.rollout.poolWaves and update several pools"
	switch {
	case waves.Waves == nil && (waves.MaxFailed != nil || waves.RollBack != nil):
		return pace, failure.Refuse("--max-failed-pools and --rollback-on-failure apply to waves of pools", addWaves)
	case waves.Waves == nil && waves.Soak != nil && pace.Soak == nil:
		return pace, failure.Refuse("--soak applies to waves of pools", addWaves)
	// A soak between waves of pools is not also a soak for each node, unless the nodes have waves too, or it is 0.
	case waves.Waves != nil && pace.Waves == nil && pace.Soak != nil && *pace.Soak != 0:
		pace.Soak = nil
	}
	return pace, nil
}
