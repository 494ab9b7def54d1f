package status

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/poolapps"
)

// Objects are the API objects that a viewer may watch. Nodes, Pools and Daemons are sorted.
type Objects struct {
	Nodes        []corev1.Node
	Pods         []corev1.Pod
	Pools        []daemons.Pool
	Daemons      []daemons.Daemon
	Applications []poolapps.Application
	PoolRollouts []apps.PoolRollout
}

// isFromObjects reports whether Update computes the findings with this code again.
func (c Code) isFromObjects() bool {
	switch c {
	// SiteSplit means that two nodes of a site are online, but get no answer from each other.
	case NodeNotReady, NodeDead, SiteSplit, NodePressure, NodeCordoned, RolloutStalled,
		SystemPodNotRunning, WorkloadCrashing, WorkloadUnschedulable, ImagePullFailing, ContainerCreateFailing:
		return true
	}
	return false
}

// Update returns the status with the current state of nodes, pods and rollouts. It sends no request, so all that needs
// the cluster record or a host stays as it was. The status may be empty.
func (s Status) Update(objects Objects, now time.Time) *Status {
	o := &observed{
		now: now, nodesListed: true, nodes: objects.Nodes, pods: objects.Pods, pools: objects.Pools,
		daemons: objects.Daemons, applications: objects.Applications, poolRollouts: objects.PoolRollouts, poolRolloutsRead: true,
	}
	ofPods := o.checkPods()
	slices.SortFunc(ofPods, func(a, b Finding) int { return cmp.Compare(a.Object, b.Object) })
	kept := lists.Filter(s.AllFindings(), func(f Finding) bool { return !f.Code.isFromObjects() })
	findings := slices.Concat(kept, o.checkNodes(), o.checkDeadNodes(), o.checkSplitSites(), o.checkApplications(), o.checkPoolRollouts(), o.checkRollouts(), ofPods)
	slices.SortStableFunc(findings, func(a, b Finding) int { return cmp.Compare(a.Severity, b.Severity) })
	s.Findings = lists.Filter(findings, func(f Finding) bool { return f.Severity != transient })
	s.TransientFindings = lists.Filter(findings, func(f Finding) bool { return f.Severity == transient })
	s.Problems, s.Warnings, s.Transient = describe(findings, Problem), describe(findings, Warning), describe(findings, transient)

	before := lists.GroupBy(s.Pools, func(pool PoolStatus) string { return pool.Name })
	s.Pools, s.Nodes = o.poolStatus(), nodeStatus(o.nodes)
	for i := range s.Pools {
		for _, earlier := range before[s.Pools[i].Name] {
			s.Pools[i].copyPinnedVersions(earlier)
		}
	}
	return &s
}

// copyPinnedVersions copies the fields that come from the cluster record.
// OwnVersion marks a version override.
func (p *PoolStatus) copyPinnedVersions(from PoolStatus) {
	p.Image = from.Image
	for i, d := range p.Daemons {
		p.Daemons[i].OwnVersion = slices.ContainsFunc(from.Daemons, func(o DaemonStatus) bool { return o.OwnVersion && o.Name == d.Name && o.Namespace == d.Namespace })
	}
	for i, a := range p.Applications {
		p.Applications[i].OwnVersion = slices.ContainsFunc(from.Applications, func(o ApplicationStatus) bool { return o.OwnVersion && o.Name == a.Name })
	}
}
