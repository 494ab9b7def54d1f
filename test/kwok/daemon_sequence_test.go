//go:build e2e

package kwok_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
)

func TestTheDaemonsOfASequenceAreUpdatedOnEachNodeOneAtATimeAndInOrder(t *testing.T) {
	s := newScenario(t, "sequence")
	nodes := s.joinNodes(3, "a")
	var daemons []daemon
	for position, name := range []string{"first", "second"} {
		d := daemon{s, &v1alpha1.UnitedDaemonSet{ObjectMeta: s.meta(name), Spec: v1alpha1.UnitedDaemonSetSpec{
			Template: s.template(v1), Sequence: &v1alpha1.Sequence{Group: "system", Position: int32(position)},
			// Without the sequence, the second would finish long before the first.
			Strategy: withoutDefaultSoak(v1alpha1.Strategy{MaxUnavailable: intOrString(int32(1 + 2*position)), PrePull: new(position == 0)}),
		}}}
		s.create(d.UnitedDaemonSet)
		daemons = append(daemons, d)
	}
	for _, d := range daemons {
		d.awaitPhase(v1alpha1.PhaseDone)
	}
	for _, d := range daemons {
		d.setImage(v2)
	}
	for _, d := range daemons {
		d.awaitPhase(v1alpha1.PhaseDone)
	}

	updates := map[string][]string{}
	s.observedChanges.replay(func(_ change, now state) {
		for name, node := range now.nodes {
			var updating []string
			for _, d := range daemons {
				// A node has the ".move" label of a daemon while that daemon's pod is being updated on it.
				if node.Labels[v1alpha1.NodeLabelPrefix+d.ID()+".move"] != "" {
					updating = append(updating, d.Name)
				}
			}
			if who, seen := strings.Join(updating, " and "), updates[name]; who != "" && (len(seen) == 0 || seen[len(seen)-1] != who) {
				updates[name] = append(seen, who)
			}
		}
	})
	for _, node := range nodes {
		require.Equal(t, []string{"first", "second"}, updates[node], node)
	}
}
