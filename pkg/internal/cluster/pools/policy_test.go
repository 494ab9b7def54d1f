package pools

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/yaml"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/poolapps"
	"github.com/yurtadm/yurtadm/pkg/internal/rolloutpolicy"
)

func fromYAML[T any](t *testing.T, text string) (value T) {
	require.NoError(t, yaml.UnmarshalStrict([]byte(text), &value))
	return value
}

// newPolicy has the policy of the cluster, and that of the pool "a".
func newPolicy(t *testing.T, cluster, poolA string) specPolicy {
	p := specPolicy{cluster: fromYAML[rolloutpolicy.Policy](t, cluster)}
	if poolA != "{}" {
		p.byPool = map[string]rolloutpolicy.Policy{"a": fromYAML[rolloutpolicy.Policy](t, poolA)}
	}
	return p
}

func daemonWith(t *testing.T, spec string) daemons.Daemon {
	d := daemons.NewReference("ns", "agent")
	d.Spec, d.BaseTemplate = fromYAML[apps.UnitedDaemonSetSpec](t, spec), &corev1.PodTemplateSpec{}
	d.AssumePoolListSupport(true)
	return d
}

func TestAnyPolicyCanFollowAnyOtherAndLeavesNothingBehind(t *testing.T) {
	fields := []string{
		"{}", "{waves: [1, 50%]}", "{soak: 5m}", "{maxUnavailable: 3}", "{onFailure: Rollback}",
		"{waves: [2], soak: 1m, maxUnavailable: 20%, onFailure: Pause, window: {start: '0 2 * * *', duration: 3h}}",
	}
	var policies []specPolicy
	for _, cluster := range fields {
		for _, pool := range fields {
			policies = append(policies, newPolicy(t, cluster, pool))
		}
	}
	pools := []daemons.Pool{{Name: "a"}, {Name: "b"}}
	for _, shipped := range []string{"{}", "{maxSurge: 10%}", "{maxUnavailable: 2, progressDeadline: 2h, waves: [{upTo: 1, soak: 9s, maxUnavailable: 1}, {upTo: 100%}]}"} {
		original := daemonWith(t, "{strategy: "+shipped+", subsets: [{name: b, pool: b}]}")
		for _, first := range policies {
			for _, second := range policies {
				d, application, previous := original.Copy(), poolapps.New("till"), specPolicy{}
				name := fmt.Sprint(shipped, first, second)
				for _, next := range []specPolicy{first, second, {}} {
					for _, c := range []policyChange{{from: previous, to: next}, {from: next, to: next}} {
						// editDaemon edits its first argument, and reads the statuses of the second.
						drift, err := c.editDaemon(d, d, pools)
						require.NoError(t, err)
						require.Empty(t, append(drift, c.editApplication(application, pools)...), name)
						require.Equal(t, original.Spec.Strategy.MaxSurge == nil, d.Spec.Strategy.MaxSurge == nil, name)
					}
					previous = next
				}
				require.Equal(t, original.Spec.Strategy, d.Spec.Strategy, name)
				require.Nil(t, d.SubsetStrategy(pools[0]), name)
				require.Nil(t, d.SubsetStrategy(pools[1]), name)
				require.Empty(t, d.Annotations, name)
				require.Zero(t, application.Spec, name)
			}
		}
	}
}

func TestPoliciesOfManyPoolsNeedFewSubsets(t *testing.T) {
	d, policy := daemonWith(t, "{}"), newPolicy(t, "{waves: [1], soak: 5m}", "{}")
	var pools []daemons.Pool
	for i := range 2000 {
		pools = append(pools, daemons.Pool{Name: fmt.Sprint("shop-", i)})
	}
	_, err := policyChange{to: policy}.editDaemon(d, d, pools)
	require.NoError(t, err)
	require.Empty(t, d.Spec.Subsets)

	policy.byPool = map[string]rolloutpolicy.Policy{}
	for i, pool := range pools {
		policy.byPool[pool.Name] = rolloutpolicy.Policy{MaxUnavailable: new(intstr.FromInt(1 + i%3))}
	}
	_, err = policyChange{to: policy}.editDaemon(d, d, pools)
	require.NoError(t, err)
	require.Len(t, d.Spec.Subsets, 3)
	require.Equal(t, &apps.Strategy{MaxUnavailable: new(intstr.FromInt(2))}, d.SubsetStrategy(pools[1999]))
}

func TestARolloutInProgressKeepsItsFlagsAndOtherFieldsStaySaved(t *testing.T) {
	d := daemonWith(t, "{subsets: [{name: a, pool: a, strategy: {maxUnavailable: 5, waves: [{upTo: 7}]}}]}")
	policy, pools := newPolicy(t, "{maxUnavailable: 2}", "{}"), []daemons.Pool{{Name: "a"}}
	d.SetPolicy(policy.cluster)
	d.Status.Subsets = []apps.SubsetStatus{{Name: "a", Phase: apps.PhaseProgressing}}
	c := policyChange{from: policy, to: policy, keepsPaceOfRunningRollouts: true}
	drift, err := c.editDaemon(d, d, pools)
	require.NoError(t, err)
	change := describePolicyDrift(drift)[0]
	require.Equal(t, "drift: change rollout.maxUnavailable of agent in pool a from 5 to 2, --force-conflicts", change.Action+", "+change.Needs)
	require.NotNil(t, d.SubsetStrategy(pools[0]).MaxUnavailable)

	d.Status.Subsets[0].Phase = apps.PhaseDone
	_, err = c.editDaemon(d, d, pools)
	require.NoError(t, err)
	require.Equal(t, fromYAML[*apps.Strategy](t, "{waves: [{upTo: 7}]}"), d.SubsetStrategy(pools[0]))
}

func TestFlagsForWavesOfPoolsOverrideTheSpecFieldByField(t *testing.T) {
	ofSpec, flags := fromYAML[rolloutpolicy.PoolWaves](t, "{waves: [1], soak: 1h, rollBack: true}"), fromYAML[rolloutpolicy.PoolWaves](t, "{soak: 5m, rollBack: false}")
	waves := withSpecWaves(flags, ofSpec)
	require.Equal(t, fromYAML[*apps.PoolRolloutSpec](t, "{waves: [{upTo: 1}], soak: 5m}"), waves.Spec())
	pace, err := resolvePace(daemons.Pace{Soak: new(5 * time.Minute)}, waves)
	require.NoError(t, err)
	require.Nil(t, pace.Soak, "the soak is between the waves of pools")

	ofSpec.Waves = nil
	require.Zero(t, withSpecWaves(rolloutpolicy.PoolWaves{}, ofSpec))
	_, err = resolvePace(daemons.Pace{}, withSpecWaves(flags, ofSpec))
	require.ErrorContains(t, err, "add --pool-waves")
}

func TestAChangeOfOnePoolDoesNotSkipTheWavesOfAnEarlierApply(t *testing.T) {
	d, pool := daemonWith(t, `{subsets: [{name: a, pool: a}]}`), daemons.Pool{Name: "a"}
	var status apps.SubsetStatus
	status.Name, status.Phase, status.StableVersion, status.TargetVersion = d.SubsetName(pool), apps.PhaseWaitingForPoolWave, "1", "2"
	status.PoolRollout.Name = "earlier" + applySuffix // The suffix marks a PoolRollout that apply has started.
	d.Status.Subsets = []apps.SubsetStatus{status}
	unchanged := &state.Desired{Record: &state.Record{}}
	a := &Applier{Current: unchanged, Desired: unchanged}
	// A classChange is the update that all pools of one pool class get.
	updateTo := func(version string) error {
		return a.checkPoolRollouts([]*poolUpdate{{pool: pool, daemon: d, classChange: &classChange{replacesPods: true, toVersion: version}}})
	}
	require.ErrorContains(t, updateTo("2"), "cancel it by applying the previous image")
	require.NoError(t, updateTo("1"))
	a.baseTemplateUpdates = []baseTemplateUpdate{{wanted: d}}
	require.NoError(t, updateTo("3"))
}
