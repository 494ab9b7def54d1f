//go:build e2e

package kwok_test

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
)

func TestTheInvariantsHoldWhileEverythingChangesAtRandom(t *testing.T) {
	t.Parallel()
	for stream, c := range []struct {
		name     string
		strategy v1alpha1.Strategy
	}{
		{"pull", v1alpha1.Strategy{MaxUnavailable: intOrString(2), MaxStarting: intOrString(3)}},
		{"canary", v1alpha1.Strategy{PrePull: new(false), Waves: []v1alpha1.Wave{{UpTo: *intOrString(1), Soak: seconds(1)}, {UpTo: *intOrString(4), MaxUnavailable: intOrString(2)}}}},
		{"overlap", v1alpha1.Strategy{MaxSurge: intOrString(2)}},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := newScenario(t, "random-"+c.name)
			random := rand.New(rand.NewPCG(*seed, uint64(stream+1)))
			pools := []string{"a", "b"}
			present := slices.Concat(s.joinNodes(6, "a"), s.joinNodes(6, "b"))
			d := s.createRunningDaemon(c.strategy, v1alpha1.Subset{Name: "a", Pool: "a"}, v1alpha1.Subset{Name: "b", Pool: "b"})

			var disconnected []string
			for end := time.Now().Add(*chaosDuration); time.Now().Before(end); time.Sleep(time.Duration(random.IntN(1500)) * time.Millisecond) {
				node, subset := present[random.IntN(len(present))], random.IntN(len(pools))
				// kwok simulates a failed pull for an image with "missing" in its name.
				image := []string{v1, v2, v3, v2, v3, "agent:missing"}[random.IntN(6)]
				switch random.IntN(10) {
				case 0:
					present = append(present, s.addNodes(1, pools[subset])...)
				case 1:
					if len(present) > 10 {
						s.must(cluster.DeleteNodes(t.Context(), node))
						present = slices.DeleteFunc(present, func(name string) bool { return name == node })
						disconnected = slices.DeleteFunc(disconnected, func(name string) bool { return name == node })
					}
				case 2:
					s.must(cluster.Disconnect(t.Context(), node))
					disconnected = append(disconnected, node)
				case 3:
					if len(disconnected) > 0 {
						s.must(cluster.Reconnect(t.Context(), disconnected[0]))
						disconnected = disconnected[1:]
					}
				case 4, 5:
					s.must(cluster.MoveToPool(t.Context(), pools[subset], node))
				case 6:
					// Here the image serves only as a random value: pause in one of six cases, and otherwise resume.
					d.edit(func() { d.Spec.Subsets[subset].Paused = image == v1 })
				default:
					d.edit(func() { d.Spec.Subsets[subset].Patch = imagePatch(image) })
				}
			}

			// After any sequence of changes, new versions must reach every node.
			s.must(cluster.Reconnect(t.Context(), disconnected...))
			last := map[string]string{"a": "agent:last-a", "b": "agent:last-b"}
			d.edit(func() {
				for i, pool := range pools {
					d.Spec.Subsets[i].Paused, d.Spec.Subsets[i].Patch = false, imagePatch(last[pool])
				}
			})
			d.awaitPhase(v1alpha1.PhaseDone)
			for _, node := range present {
				s.awaitImage(last[s.observedChanges.now().nodes[node].Labels[openyurt.NodePoolLabel]], node)
			}
			s.requireNoControllerWrites()
			result := checkInvariants(s.observedChanges)
			t.Logf("%d updates, and at most %d nodes of a subset unavailable at once", result.disruptions, result.peakUnavailable)
			require.Equal(t, c.strategy.MaxSurge == nil, result.disruptions > 0)
		})
	}
}
