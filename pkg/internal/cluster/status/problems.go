package status

import (
	"fmt"

	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// problems puts what is wrong in words, the gravest first.
func (s *Status) problems() []string {
	found := []string{}
	for _, member := range s.Etcd {
		if member.Unknown {
			found = append(found, fmt.Sprintf("cannot log in to %s to ask its etcd: %s", member.Name, member.Problem))
		} else if !member.Healthy {
			found = append(found, fmt.Sprintf("etcd on %s: %s", member.Name, member.Problem))
		}
	}
	for _, plane := range s.ControlPlanes {
		if !plane.Ready {
			found = append(found, fmt.Sprintf("the API server on %s: %s", plane.Node, plane.Problem))
		}
	}
	for _, state := range []struct {
		name    string
		offline bool
	}{{"not Ready", false}, {"offline", true}} {
		if nodes := lists.Filter(s.Nodes, func(n NodeStatus) bool { return !n.Ready && n.Offline == state.offline }); len(nodes) > 0 {
			found = append(found, fmt.Sprintf("%s %s: %s", ui.Count(len(nodes), "node"), state.name, ui.Some(lists.Map(nodes, func(n NodeStatus) string { return n.Name }))))
		}
	}
	for _, pool := range s.Pools {
		for _, d := range pool.Daemons {
			down := 0
			for _, v := range d.Running {
				down += v.Pods - v.Ready
			}
			switch see := "; see yurtadm rollout status --pool " + pool.Name; {
			case d.Phase.Stalled():
				found = append(found, fmt.Sprintf("the rollout of %s %s in pool %s is %s", d.Name, d.Version, pool.Name, d.Phase)+see)
			// A pod on a node that is down is no news.
			case d.Phase.Complete() && down > pool.Nodes-pool.Ready:
				found = append(found, fmt.Sprintf("%s in pool %s has %s not ready", d.Name, pool.Name, ui.Count(down, "pod"))+see)
			}
		}
	}
	return found
}
