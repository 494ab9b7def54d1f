package status

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// checkRemoteAccess reports the Ready nodes that have no link for remote access. After an outage, a node can reach the API
// some seconds before it has opened the link again.
func (o *observed) checkRemoteAccess() (findings []Finding) {
	for _, node := range o.nodes {
		c := trueCondition(&node, nodeconfig.RemoteAccessProblemCondition)
		if c == nil || trueCondition(&node, corev1.NodeReady) == nil || !o.isPastFaultGracePeriod(c.LastTransitionTime.Time) {
			continue
		}
		next := fmt.Sprintf("let the node reach TCP port %d of the control planes", nodeconfig.StorePort)
		if c.Reason == nodeconfig.LinkRefused {
			next = "run yurtadm upgrade --all if the control planes have an older image than the node"
		}
		f := newNodeFinding(RemoteAccessFailing, &node, c.LastTransitionTime.Time, withDetail("node logs, shell and reboot cannot reach it", c.Message), next)
		f.Severity = Warning
		findings = append(findings, f)
	}
	return findings
}
