package status

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// checkAddressConditions reports the conditions that yurt-node sets about a node's address and its site's gossip.
func (o *observed) checkAddressConditions() (findings []Finding) {
	for _, node := range o.nodes {
		for _, c := range node.Status.Conditions {
			switch {
			case c.Status != corev1.ConditionTrue:
			case c.Type == nodeconfig.AddressCondition:
				findings = append(findings, newNodeFinding(NodeAddressLost, &node, c.LastTransitionTime.Time,
					withDetail("it cannot move to a new address", c.Message), "check the host's cable and DHCP server, and run journalctl -u yurt-node on it"))
			case c.Type == nodeconfig.GossipCondition:
				f := newNodeFinding(SiteGossipFailing, &node, c.LastTransitionTime.Time,
					withDetail("it cannot learn its peers' new addresses while the site is offline", c.Message),
					fmt.Sprintf("stop any other program that uses port %d, and run journalctl -u yurt-node on the host", nodeconfig.GossipPort))
				f.Severity = Warning
				findings = append(findings, f)
			}
		}
	}
	return findings
}
