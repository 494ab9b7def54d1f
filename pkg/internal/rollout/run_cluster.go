package rollout

import (
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
)

// minNodeHealthyTime is how long a node must have been healthy to count as up. Just after a boot, the API may still have its
// pods' statuses from before.
const minNodeHealthyTime = 30 * time.Second

// runCluster is what the PoolRuns share during one plan. It decides which nodes may start a script or reboot.
type runCluster struct {
	RunsInput
	now           time.Time
	byName        map[string]*RunNode
	byPool        map[string][]*RunNode
	bySite        map[siteKey][]*RunNode
	controlPlanes []*RunNode
	// active are the nodes that are active in any run. One that finishes in this plan stays in it.
	active sets.Set[string]
	// latest has each node's most recent status in any run.
	latest map[string]v1alpha1.NodeRunStatus
}

// siteKey groups the nodes that can take over each other's pods: those of a site, or without a site, those of a pool.
type siteKey struct{ site, pool string }

func siteOf(n *RunNode) siteKey {
	if n.Site != "" {
		return siteKey{site: n.Site}
	}
	return siteKey{pool: n.Pool}
}

func newRunCluster(in RunsInput, now time.Time) *runCluster {
	c := &runCluster{
		RunsInput: in, now: now, active: sets.New[string](), latest: map[string]v1alpha1.NodeRunStatus{},
		byName: map[string]*RunNode{}, byPool: map[string][]*RunNode{}, bySite: map[siteKey][]*RunNode{},
	}
	for i := range in.Nodes {
		n := &in.Nodes[i]
		c.byName[n.Name], c.byPool[n.Pool], c.bySite[siteOf(n)] = n, append(c.byPool[n.Pool], n), append(c.bySite[siteOf(n)], n)
		if n.ControlPlane {
			c.controlPlanes = append(c.controlPlanes, n)
		}
	}
	for _, run := range in.Runs {
		for name, status := range run.Started {
			if status.Phase.IsActive() {
				c.active.Insert(name)
			}
			if !status.Since.Time.Before(c.latest[name].Since.Time) {
				c.latest[name] = status
			}
		}
	}
	return c
}

// obstacle is why a node must wait. Its phase is Blocked if that may need user action, and empty if there is no obstacle.
type obstacle struct {
	phase  v1alpha1.Phase
	reason string
}

func (c *runCluster) isReachable(n *RunNode) bool { return n.Ready && c.now.Before(n.LeaseFreshUntil) }

func (c *runCluster) isUp(n *RunNode) bool {
	return c.isReachable(n) && !n.Moving && !c.active.Has(n.Name) && c.now.Sub(n.ReadyChangedAt) >= minNodeHealthyTime
}

// hasFailed reports whether a node's latest run failed. It may be Ready and yet out of service.
func (c *runCluster) hasFailed(n *RunNode) bool {
	return c.latest[n.Name].Phase == v1alpha1.NodeRunFailed
}

func (c *runCluster) usedBudget(pool string) (used int32) {
	for _, n := range c.byPool[pool] {
		used += countIf(c.active.Has(n.Name) || (n.Moving && n.Ready))
	}
	return used
}

func (c *runCluster) startObstacle(n *RunNode, reboots bool) obstacle {
	switch {
	case c.active.Has(n.Name):
		return obstacle{v1alpha1.PhaseProgressing, "it is in another run"}
	case n.Moving:
		return obstacle{v1alpha1.PhaseProgressing, "a daemon is being updated on it"}
	case !c.isReachable(n):
		return obstacle{v1alpha1.PhaseProgressing, "it has not renewed its Lease"}
	case n.ControlPlane && slices.ContainsFunc(c.controlPlanes, func(other *RunNode) bool { return c.active.Has(other.Name) }):
		return obstacle{v1alpha1.PhaseProgressing, "another control plane is in a run"}
	}
	return c.downtimeObstacle(n, reboots)
}

// downtimeObstacle checks that the node's site and etcd would keep working without it.
func (c *runCluster) downtimeObstacle(n *RunNode, reboots bool) obstacle {
	if n.ControlPlane {
		if found := c.quorumObstacle(n, reboots); found.phase != "" {
			return found
		}
	}
	site := c.bySite[siteOf(n)]
	switch {
	case len(site) == 1 || slices.ContainsFunc(site, func(other *RunNode) bool { return other != n && c.isUp(other) }):
		return obstacle{}
	case slices.ContainsFunc(site, func(other *RunNode) bool { return other != n && other.Ready }):
		return obstacle{v1alpha1.PhaseProgressing, "no other node of its site is up yet"}
	}
	return obstacle{v1alpha1.PhaseBlocked, "no other node of its site is Ready"}
}

func (c *runCluster) quorumObstacle(n *RunNode, reboots bool) obstacle {
	if c.ClusterLocked {
		return obstacle{v1alpha1.PhaseProgressing, "a command holds the cluster lock"}
	}
	members := int32(len(c.controlPlanes))
	needed := members/2 + 1
	if !reboots { // One or two control planes could otherwise never run a script.
		needed = min(needed, members-1)
	}
	var up, ready int32
	for _, other := range c.controlPlanes {
		if other != n && other.Ready && other.EtcdReady {
			up, ready = up+countIf(c.isUp(other)), ready+1
		}
	}
	switch reason := fmt.Sprintf("etcd's quorum needs %d other members, and %d are up", needed, up); {
	case up >= needed:
		return obstacle{}
	case ready >= needed:
		return obstacle{v1alpha1.PhaseProgressing, reason}
	default:
		return obstacle{v1alpha1.PhaseBlocked, reason}
	}
}
