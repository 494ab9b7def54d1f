package pools

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/util/sets"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

// poolsUserMayApproveOrRetry returns the pools for which a user may approve or retry a daemon's rollout. That affects a whole subset, so a
// releaser who is limited to some pools (PoolLimit) needs the pool to have its own.
func poolsUserMayApproveOrRetry(s *session.Session, d daemons.Daemon, pools []daemons.Pool) []daemons.Pool {
	if s.PoolLimit == nil {
		return pools
	}
	return lists.Filter(pools, d.HasPoolSubset)
}

// checkUserMayDecideForSharedSubsets fails if poolsUserMayApproveOrRetry leaves out a subset that needs the decision. verb names the decision.
func (r *Rollouts) checkUserMayDecideForSharedSubsets(verb string, needs func(*apps.SubsetStatus) bool) error {
	for _, d := range r.daemons {
		for _, pool := range r.pools {
			if status := d.SubsetStatus(pool); r.session.PoolLimit != nil && !d.HasPoolSubset(pool) && status != nil && needs(status) {
				return r.session.PoolLimit.CheckAllPools(fmt.Sprintf("%s the subset %s of %s, which pool %s shares with other nodes", verb, status.Name, d.Name, pool.Name))
			}
		}
	}
	return nil
}

// checkUserMayRestartPoolRollout fails unless the user may release to every pool of a PoolRollout.
func checkUserMayRestartPoolRollout(ctx context.Context, s *session.Session, poolRollout *apps.PoolRollout) error {
	if s.PoolLimit == nil {
		return nil
	}
	all, err := s.ListPools(ctx)
	members := sets.New(poolRollout.Spec.Pools...)
	for _, pool := range lists.Filter(all, func(pool daemons.Pool) bool { return members.Has(pool.Name) }) {
		if s.PoolLimit.CheckPool(pool.Name, pool.Labels) != nil {
			return s.PoolLimit.CheckAllPools(fmt.Sprintf("restart the PoolRollout %s, which includes pool %s", poolRollout.Name, pool.Name))
		}
	}
	return err
}
