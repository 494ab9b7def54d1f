package daemons

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/yaml"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

func newPools(count int, nameFormat string) (pools []Pool) {
	for i := range count {
		pools = append(pools, Pool{fmt.Sprintf(nameFormat, i), labels.Set{"ring": fmt.Sprint(i % 3)}})
	}
	return pools
}

// store changes a daemon as a write to the API server does, which sorts the keys of each patch.
func store(t *testing.T, d Daemon) {
	text, err := yaml.Marshal(d.UnitedDaemonSet)
	require.NoError(t, err)
	base := d.Spec.Template
	*d.UnitedDaemonSet = apps.UnitedDaemonSet{}
	require.NoError(t, yaml.UnmarshalStrict(text, d.UnitedDaemonSet))
	d.Spec.Template = base
}

// describePool returns everything that commands and the controller read about a pool, except its subset's name.
func describePool(t *testing.T, d Daemon, pool Pool) string {
	subset := d.Subset(pool)
	special := &corev1.Node{}
	special.Labels = labels.Set{openyurt.NodePoolLabel: pool.Name, "special": "true"}
	ofSpecial, err := d.Spec.SubsetOf(special, apps.PoolLabels{pool.Name: pool.Labels})
	require.NoError(t, err)
	text, err := yaml.Marshal(struct {
		Template, Unedited                             *corev1.PodTemplateSpec
		Settings                                       apps.Subset
		Update                                         Update
		Own, Pinned, UserPatch, Saved, HasSpecialNodes bool
	}{
		normalize(template(t, d, pool)), d.uneditedTemplate(pool), apps.Subset{Paused: subset.Paused, Strategy: subset.Strategy, PoolRollout: subset.PoolRollout},
		d.LastUpdate(pool), d.HasPoolSubset(pool), d.IsPinned(pool), d.HasUserPatch(pool), d.HasPatchSavedByFreeze(pool), ofSpecial == subset.Name,
	})
	require.NoError(t, err)
	return string(text)
}

func TestListedPoolsBehaveLikePoolsWithTheirOwnEntries(t *testing.T) {
	const subsets = `subsets:
- {name: p01, pool: p01, patch: {spec: {hostIPC: true}}}
- {name: other-name, pool: p04, paused: true}
- {name: canary, poolSelector: {matchLabels: {ring: "0"}}, patch: {spec: {hostPID: true}}}
- {name: special, nodeSelector: {matchLabels: {special: "true"}}}
- {name: default, strategy: {maxUnavailable: 2}}
`
	const sidecar = "side" // the second container of newDaemon's template
	pools := newPools(MaxSubsetsWithoutLists+2, "p%02d")
	for seed := range uint64(2) {
		random, separate, listed := rand.New(rand.NewPCG(seed, 0)), newDaemon(t, subsets), newDaemon(t, subsets)
		listed.AssumePoolListSupport(true)
		for step := range 14 {
			share := []float64{1, 0.5, 0.1}[min(step, random.IntN(3))]
			selected := lists.Filter(pools, func(Pool) bool { return random.Float64() < share })
			tag, update := fmt.Sprint(2+random.IntN(2)), Update{At: time.Unix(int64(step+1), 0), IsUndo: step%5 == 0}
			// tag is "2" or "3". It also selects other values, such as a PoolRollout named "2", or none for "3".
			edits := []func(Daemon, Pool) error{
				func(d Daemon, pool Pool) error {
					_, err := d.Pin(pool, newVersion(d, tag), nil)
					d.SetLastUpdate(pool, update)
					return err
				},
				func(d Daemon, pool Pool) error {
					if d.IsPinned(pool) {
						return nil
					}
					return d.Freeze(pool)
				},
				func(d Daemon, pool Pool) error { _, err := d.Unpin(pool, nil); return err },
				func(d Daemon, pool Pool) error { return d.SetImage(pool, sidecar, "side:"+tag) },
				func(d Daemon, pool Pool) error { d.EnsurePoolSubset(pool).Paused = tag == "2"; return nil },
				func(d Daemon, pool Pool) error { d.SetPace(pool, Pace{Budget: new(intstr.Parse(tag))}); return nil },
				func(d Daemon, pool Pool) error { d.SetPoolRollout(pool, strings.Trim(tag, "3")); return nil },
			}
			edit := edits[random.IntN(min(2+5*step, len(edits)))]
			for _, d := range []Daemon{separate, listed} {
				require.NoError(t, d.EditPools(selected, func(pool Pool) error { return edit(d, pool) }))
				if step%4 == 3 {
					d.RemovePool(pools[step])
				}
				store(t, d)
			}
			for _, pool := range pools {
				require.Equal(t, describePool(t, separate, pool), describePool(t, listed, pool), "seed %d, step %d, pool %s", seed, step, pool.Name)
			}
		}
		require.True(t, listed.HasPoolLists())
		require.False(t, separate.HasPoolLists())

		for _, pool := range pools {
			listed.RemovePool(pool)
		}
		require.Len(t, listed.Spec.Subsets, 3)
		require.Empty(t, listed.Annotations)
		require.Empty(t, listed.Spec.PoolUpdates)
	}
}

func TestDaemonOfALargeFleetFitsInHalfOfEtcdsLimit(t *testing.T) {
	d, pools := newDaemon(t, ""), newPools(2000, strings.Repeat("x", 59)+"%04d")
	d.AssumePoolListSupport(true)
	upgrade := func(pools []Pool, tag string, second int) {
		require.NoError(t, d.EditPools(pools, func(pool Pool) error {
			_, err := d.Pin(pool, newVersion(d, tag), nil)
			d.SetLastUpdate(pool, Update{At: time.Unix(int64(second), 0)})
			return err
		}))
	}
	upgrade(pools, "2", 1)
	for i := range 40 {
		store(t, d)
		upgrade(pools[i:i+1], "3", 2+i)
	}
	require.Len(t, d.Spec.Subsets, 2, "pools that are upgraded one by one must end up in one list")

	// The worst case is a separate command for every pool.
	d.Spec.PoolUpdates = lists.Map(pools, func(pool Pool) apps.PoolUpdate {
		return apps.PoolUpdate{Time: d.Spec.PoolUpdates[0].Time, Pools: []string{pool.Name}}
	})
	text, err := json.Marshal(d.UnitedDaemonSet)
	require.NoError(t, err)
	t.Logf("%d bytes", len(text))
	require.Less(t, len(text), 768<<10)
}

func TestTooManySubsetsAreRefusedWithTheCause(t *testing.T) {
	d := newDaemon(t, "")
	require.ErrorContains(t, d.SetPaused(newPools(apps.MaxSubsets+1, "p%d"), true), "upgrade the cluster to an image from this yurtadm version")
}
