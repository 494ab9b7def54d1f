package cluster

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/plan"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

// planControlPlaneTaints adds the control planes' taint. It comes before a control plane leaves its pool, which
// starts updates of its daemons. One that the taint interrupts would never finish.
func (u *updater) planControlPlaneTaints(ctx context.Context) error {
	return u.planScheduling(ctx, lists.Filter(u.hostChanges.Scheduling, func(c plan.SchedulingChange) bool { return !c.To.Schedulable }))
}

// planSchedulableControlPlanes removes that taint. It comes after planNodes, so that a host has its pool and its own
// taints before it accepts workloads.
func (u *updater) planSchedulableControlPlanes(ctx context.Context) error {
	return u.planScheduling(ctx, lists.Filter(u.hostChanges.Scheduling, func(c plan.SchedulingChange) bool { return c.To.Schedulable }))
}

func (u *updater) planScheduling(ctx context.Context, changes []plan.SchedulingChange) (err error) {
	if u.options.isSpecFromRecord { // There is no file, and an upgrade must not change where workloads run.
		return nil
	}
	provisioner := u.provisionBuilder()
	var targets, tainted []*session.Host
	for _, change := range changes {
		h := u.hosts[change.To.Address]
		var workloads []corev1.Pod
		if change.SetsTaint() {
			targets = append(targets, h)
		}
		if change.SetsTaint() && !change.To.Schedulable {
			tainted = append(tainted, h)
			if workloads, err = provisioner.ListWorkloads(ctx, h); err != nil {
				return err
			}
		}
		names := lists.Map(workloads, func(pod corev1.Pod) string { return pod.Namespace + "/" + pod.Name })
		u.plan.Summary.AddScheduling(change, u.desired.Record.HostEntry(h.Address).Node, names)
	}
	if setTaint := provisioner.SetControlPlaneTaint(targets); len(targets) > 0 {
		u.plan.AddStage(setTaint.Name, func(ctx context.Context) error {
			return steps.Do(ctx, u.session, setTaint, provisioner.DeleteExcludedDaemonPods(tainted))
		})
	}
	return nil
}
