package status

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// checkHostSettings reports the condition that yurt-node sets while it cannot apply its release's settings or plain files.
func (o *observed) checkHostSettings() (findings []Finding) {
	for _, node := range o.nodes {
		c := lists.Find(node.Status.Conditions, func(c *corev1.NodeCondition) bool { return c.Type == nodeconfig.HostSettingsCondition })
		if c != nil && c.Status == corev1.ConditionTrue {
			findings = append(findings, newNodeFinding(HostSettingsFailing, &node, c.LastTransitionTime.Time,
				withDetail("it cannot apply a setting or a plain file", c.Message), "correct that file on the host; yurt-node retries automatically"))
		}
	}
	return findings
}
