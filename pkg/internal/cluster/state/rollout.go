package state

import (
	"slices"

	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/rolloutpolicy"
)

func hasRolloutPolicy(spec *clusterfile.Cluster) bool {
	return !spec.Rollout.IsZero() || !spec.PoolWaves.IsZero() || slices.ContainsFunc(spec.Pools, func(pool clusterfile.Pool) bool { return !pool.Rollout.IsZero() })
}

// CopyRolloutPolicy gives the record the spec.rollout and pools[].rollout of a spec. A pool that the spec does not list has none.
func (r *Record) CopyRolloutPolicy(from *clusterfile.Cluster) {
	byPool := map[string]rolloutpolicy.Policy{}
	for _, pool := range from.Pools {
		byPool[pool.Name] = pool.Rollout
	}
	r.Spec.Rollout, r.Spec.PoolWaves = from.Rollout, from.PoolWaves
	for i, pool := range r.Spec.Pools {
		r.Spec.Pools[i].Rollout = byPool[pool.Name]
	}
}
