package access

import (
	"testing"

	"github.com/stretchr/testify/require"
	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

func limitOf(rules ...rbacv1.PolicyRule) *PoolLimit {
	return newPoolLimit(lists.Map(rules, func(r rbacv1.PolicyRule) authorizationv1.ResourceRule {
		return authorizationv1.ResourceRule{Verbs: r.Verbs, APIGroups: r.APIGroups, Resources: r.Resources, ResourceNames: r.ResourceNames}
	}))
}

func TestPoolLimitIsTheUnionOfNamesAndSelectors(t *testing.T) {
	limit := limitOf(ReleasePools.Rule("lab"), ReleaseSelectedPools.Rule("region=north,ring!=late"), ReleaseSelectedPools.Rule("kind in (mast)"))
	require.NoError(t, limit.CheckPool("lab", nil))
	require.NoError(t, limit.CheckPool("a", labels.Set{"region": "north"}))
	require.NoError(t, limit.CheckPool("b", labels.Set{"kind": "mast"}))
	require.ErrorContains(t, limit.CheckPool("c", labels.Set{"region": "north", "ring": "late"}), "you have it only for the pools lab and the pools that match kind in (mast) and")
	require.Error(t, limit.CheckAllPools("do that"))
}

func TestUnusableRulesAllowNoPool(t *testing.T) {
	for _, rule := range []rbacv1.PolicyRule{
		ReleaseSelectedPools.Rule(), ReleaseSelectedPools.Rule(""), ReleaseSelectedPools.Rule(" "), ReleaseSelectedPools.Rule("region in north"), ReadState.Rule("a"),
		{APIGroups: []string{"*"}, Resources: []string{"*"}, Verbs: []string{"*"}, ResourceNames: []string{"a"}},
	} {
		require.Error(t, limitOf(rule).CheckPool("a", labels.Set{"a": "", "region": "north"}), rule)
	}
}

func TestNegativeSelectorDoesNotCoverNodesOutsideThePools(t *testing.T) {
	require.ErrorContains(t, limitOf(ReleaseSelectedPools.Rule("!retired")).CheckPool("", nil), "in no pool")
	require.NoError(t, (*PoolLimit)(nil).CheckPool("", nil))
}

func TestOnlyAReleaserForAllPoolsReachesAControlPlane(t *testing.T) {
	limit, unlimited := limitOf(ReleasePools.Rule("office", "lab"), ReleaseSelectedPools.Rule("region=north")), (*PoolLimit)(nil)
	limit.ExcludeControlPlanes(sets.New("office"))
	unlimited.ExcludeControlPlanes(sets.New("office"))
	require.ErrorContains(t, limit.CheckPool("office", labels.Set{"region": "north"}), "which has a control plane")
	require.NoError(t, limit.CheckPool("lab", nil))
	require.NoError(t, unlimited.CheckPool("office", nil))
}
