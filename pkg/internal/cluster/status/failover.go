package status

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/kube"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

func trueCondition(node *corev1.Node, kind corev1.NodeConditionType) *corev1.NodeCondition {
	return lists.Find(node.Status.Conditions, func(c *corev1.NodeCondition) bool { return c.Type == kind && c.Status == corev1.ConditionTrue })
}

// checkDeadNodes reports the offline nodes that the failover controller has found dead.
func (o *observed) checkDeadNodes() (findings []Finding) {
	for _, node := range o.nodes {
		if c := trueCondition(&node, nodeconfig.DeadCondition); c != nil && kube.NodeReadyCondition(&node).Status == corev1.ConditionUnknown {
			findings = append(findings, newNodeFinding(NodeDead, &node, c.LastTransitionTime.Time,
				withDetail("dead or unplugged", c.Message), "check the host's power and cable, or replace it"))
		}
	}
	return findings
}

// checkSplitSites reports the Ready nodes that have lost a Ready peer, which has lost them too.
func (o *observed) checkSplitSites() (findings []Finding) {
	nodes := o.nodesByName()
	for _, node := range o.nodes {
		lost, since := lostPeers(&node)
		lost = lists.Filter(lost, func(name string) bool {
			lostByPeer, _ := lostPeers(nodes[name])
			return name != node.Name && slices.Contains(lostByPeer, node.Name) && nodes[name].Labels[nodeconfig.SiteLabel] == node.Labels[nodeconfig.SiteLabel]
		})
		if len(lost) == 0 {
			continue
		}
		f := newNodeFinding(SiteSplit, &node, since, "online, but cut off from "+ui.JoinTruncated(lost)+" on the site's LAN, so their pods cannot reach each other",
			"check the site's switch and cables")
		// The report's time comes from the node's clock, which may be ahead.
		if !o.isPastFaultGracePeriod(since) && !since.After(o.now.Add(faultGracePeriod)) {
			f.Severity = transient
		}
		findings = append(findings, f)
	}
	return findings
}

// lostPeers returns nothing for a node that is nil or not Ready, because its report may be outdated.
func lostPeers(node *corev1.Node) (names []string, since time.Time) {
	if !isReady(node) {
		return nil, since
	}
	if c := trueCondition(node, nodeconfig.PeersLostCondition); c != nil {
		return nodeconfig.ParseLostPeers(c.Reason, c.Message), c.LastTransitionTime.Time
	}
	return nil, since
}
