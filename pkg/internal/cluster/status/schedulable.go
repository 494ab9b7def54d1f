package status

import (
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
)

// checkControlPlaneTaints finds the control planes whose taint contradicts their roles.
func (o *observed) checkControlPlaneTaints() (findings []Finding) {
	if o.record == nil || o.isApplyRecent() {
		return nil
	}
	for _, node := range o.nodes {
		if !isControlPlane(&node) {
			continue
		}
		specHost := o.record.HostOf(node.Name)
		if specHost == nil || !state.NewNode(&node).HasTaintDrift(*specHost) {
			continue
		}
		f := newNodeFinding(ControlPlaneTaintDrift, &node, time.Time{},
			"it has the role node, but also the control planes' NoSchedule taint, so no new workloads run on it", "run yurtadm apply")
		if !specHost.Schedulable {
			f.Severity, f.Cause = Warning, "the control planes' NoSchedule taint was removed, so workloads can run on it"
			f.NextStep = "run yurtadm apply to restore the taint, or first give the host roles: [master, node] to keep it that way"
		}
		findings = append(findings, f)
	}
	return findings
}
