package pools

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/failure"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/plan"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/rolloutpolicy"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
)

// poolWaves returns the waves of pools for this run.
func (a *Applier) poolWaves() rolloutpolicy.PoolWaves {
	ofSpec := a.Desired.Record.Spec.PoolWaves
	if a.NoWait && ofSpec.Waves == nil { // Nobody would be there to stop after the first pool that fails.
		ofSpec.Waves = []intstr.IntOrString{intstr.FromInt32(1), intstr.FromString("10%"), intstr.FromString("100%")}
	}
	return withSpecWaves(a.PoolWaves, ofSpec)
}

// withSpecWaves completes the flags with spec.rollout, if either of them has waves.
func withSpecWaves(flags, ofSpec rolloutpolicy.PoolWaves) rolloutpolicy.PoolWaves {
	if merged := flags.WithDefaults(ofSpec); merged.Waves != nil {
		return merged
	}
	return flags
}

// summarizeWaves adds the waves of pools, if this run starts any, and the waves that an earlier apply has left running.
func (a *Applier) summarizeWaves(ctx context.Context, summary *plan.Summary, updates []*poolUpdate) error {
	if waves := a.poolWaves(); waves.Waves != nil && slices.ContainsFunc(updates, func(u *poolUpdate) bool { return u.replacesPods }) {
		summary.Add("", stepid.RollOutPools.Named("update the pools in waves: "+waves.String()))
	}
	names := sets.New[string]()
	for _, u := range lists.Filter(updates, func(u *poolUpdate) bool { return !u.replacesPods && a.isInOtherCommandsPoolRollout(u) }) {
		names.Insert(u.status().PoolRollout.Name)
	}
	found, err := daemons.ReadPoolRollouts(ctx, a.Session.API, names)
	for _, poolRollout := range found {
		if poolRollout.Status.FailedAt != nil {
			summary.Notes = append(summary.Notes, "the PoolRollout "+poolRollout.Name+" has failed, and this run does not retry it. See yurtadm rollout status.")
		} else if poolRollout.Status.IsRunning() {
			summary.Notes = append(summary.Notes, "the PoolRollout "+poolRollout.Name+" is in progress, and continues. To wait for it: yurtadm rollout status --wait")
		}
	}
	return err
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
