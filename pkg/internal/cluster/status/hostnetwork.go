package status

import "github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"

// checkHostNetworks reports the nodes whose yurt-node cannot configure the host's network manager to ignore the pod
// network's interfaces.
func (o *observed) checkHostNetworks() (findings []Finding) {
	for _, node := range o.nodes {
		if c := trueCondition(&node, nodeconfig.HostNetworkCondition); c != nil {
			f := newNodeFinding(HostNetworkConflict, &node, c.LastTransitionTime.Time,
				withDetail("yurt-node cannot update the host's network configuration", c.Message),
				"make that file writable, or repair the program that reads it; yurt-node retries every 10 s")
			f.Severity = Warning
			findings = append(findings, f)
		}
	}
	return findings
}
