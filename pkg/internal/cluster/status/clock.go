package status

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// checkClocks reports the nodes whose clock yurt-node could not synchronize with the control planes' clocks.
func (o *observed) checkClocks() (findings []Finding) {
	for _, node := range o.nodes {
		c := lists.Find(node.Status.Conditions, func(c *corev1.NodeCondition) bool { return c.Type == nodeconfig.ClockCondition })
		if c == nil || c.Status != corev1.ConditionTrue {
			continue
		}
		next := "set the clock of the machine that runs this host"
		if c.Reason == nodeconfig.ClockFollowsNTP {
			next = "it follows its NTP server, so check that server, and that the control planes use NTP too"
		}
		f := newNodeFinding(ClockSkew, &node, c.LastTransitionTime.Time, oneLine(c.Message), next)
		f.groupKey = c.Reason
		findings = append(findings, f)
	}
	return findings
}
