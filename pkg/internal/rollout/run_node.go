package rollout

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
)

// runStepDeadline limits each of a node's phases. The script's timeout is added to it.
const runStepDeadline = 15 * time.Minute

// continueNode returns an active node's next status. It takes at most one step, also in a run that has stopped or failed.
func (r *poolRun) continueNode(status v1alpha1.NodeRunStatus) v1alpha1.NodeRunStatus {
	n := r.byName[status.Node]
	if n == nil {
		return r.enter(status, v1alpha1.NodeRunFailed, "the node was deleted")
	}
	switch status.Phase {
	case v1alpha1.NodeRunRunning:
		return r.awaitScript(status, n)
	case v1alpha1.NodeRunVerifying:
		return r.verify(status, n)
	}
	return r.reboot(status, n)
}

func (r *poolRun) enter(status v1alpha1.NodeRunStatus, phase v1alpha1.NodeRunPhase, message string) v1alpha1.NodeRunStatus {
	status.Phase, status.Message, status.Since, status.HealthySince = phase, message, metav1.NewTime(r.now.Truncate(time.Second)), nil
	if phase == v1alpha1.NodeRunFailed { // A retry from before this failure does not cover it.
		status.Retries = r.Spec.Retries
	}
	return status
}

// waitOrFail keeps a node in its phase until the deadline. A new leader first gives the nodes time to report.
func (r *poolRun) waitOrFail(status v1alpha1.NodeRunStatus, deadline time.Duration, reason string) v1alpha1.NodeRunStatus {
	if r.now.Sub(status.Since.Time) >= deadline && r.now.Sub(r.LeaderSince) >= minTimeAsLeader {
		return r.enter(status, v1alpha1.NodeRunFailed, fmt.Sprintf("after %s, %s", deadline, reason))
	}
	status.Message, status.HealthySince = reason, nil
	return status
}

func (r *poolRun) awaitScript(status v1alpha1.NodeRunStatus, n *RunNode) v1alpha1.NodeRunStatus {
	result, deadline := n.Pod.Result, time.Duration(r.Spec.Script.TimeoutSeconds)*time.Second+runStepDeadline
	switch {
	case result != nil:
	case n.Pod.KeepsFailing:
		return r.enter(status, v1alpha1.NodeRunFailed, "the script's pod keeps failing: "+n.Pod.Problem)
	case !n.Ready:
		return r.waitOrFail(status, deadline, "the node is not Ready, and the script's result is unknown")
	default:
		return r.waitOrFail(status, deadline, cmp.Or(n.Pod.Problem, "the script has not finished"))
	}
	status.ExitStatus, status.Output, status.BootID = result.ExitStatus, result.Output, result.BootID
	switch {
	case result.ExitStatus == nil:
		return r.enter(status, v1alpha1.NodeRunFailed, result.Error)
	case *result.ExitStatus != 0:
		return r.enter(status, v1alpha1.NodeRunFailed, fmt.Sprintf("the script exited with status %d", *result.ExitStatus))
	case r.Spec.Script.Reboot:
		return r.enter(status, v1alpha1.NodeRunWaitingToReboot, "")
	}
	return r.enter(status, v1alpha1.NodeRunVerifying, "")
}

// reboot checks the site and etcd once more, because another node may have failed while the script ran.
func (r *poolRun) reboot(status v1alpha1.NodeRunStatus, n *RunNode) v1alpha1.NodeRunStatus {
	switch {
	case n.BootID != status.BootID && n.BootID != "":
		return r.enter(status, v1alpha1.NodeRunVerifying, "")
	case status.Phase == v1alpha1.NodeRunRebooting && n.Pod.KeepsFailing:
		return r.enter(status, v1alpha1.NodeRunFailed, "the node could not be rebooted: "+n.Pod.Problem)
	case status.Phase == v1alpha1.NodeRunRebooting:
		return r.waitOrFail(status, runStepDeadline, "the node has not returned from its reboot")
	}
	const reboots = true
	reason := r.downtimeObstacle(n, reboots).reason
	if !r.Pool(n.Pool).AllowsRemoteShell {
		reason = describeRemoteShellOff(n.Pool)
	} else if !r.isReachable(n) { // It would reboot whenever it returns.
		reason = "it is offline"
	}
	if reason != "" {
		return r.waitOrFail(status, runStepDeadline, "the node cannot reboot: "+reason)
	}
	return r.enter(status, v1alpha1.NodeRunRebooting, "")
}

func (r *poolRun) verify(status v1alpha1.NodeRunStatus, n *RunNode) v1alpha1.NodeRunStatus {
	unready := slices.IndexFunc(n.UnreadyWorkloads, func(name string) bool { return !slices.Contains(status.UnreadyBefore, name) })
	switch {
	case !r.isReachable(n):
		return r.waitOrFail(status, runStepDeadline, "the node is offline or not Ready")
	case unready >= 0:
		return r.waitOrFail(status, runStepDeadline, "a pod of "+n.UnreadyWorkloads[unready]+" is not ready")
	case status.HealthySince == nil:
		status.HealthySince = roundUpToSecond(r.now)
	}
	soak := r.nodeSoak(n)
	if r.now.Sub(status.HealthySince.Time) >= soak && r.now.Sub(r.LeaderSince) >= minNodeHealthyTime {
		return r.enter(status, v1alpha1.NodeRunSucceeded, "")
	}
	status.Message = fmt.Sprintf("the node and its pods must stay healthy for %s", soak)
	return status
}

// nodeSoak is the soak of the first wave, until one of the pool's nodes has succeeded.
func (r *poolRun) nodeSoak(n *RunNode) time.Duration {
	if slices.ContainsFunc(r.byPool[n.Pool], func(other *RunNode) bool { return r.Started[other.Name].Phase == v1alpha1.NodeRunSucceeded }) {
		return minNodeHealthyTime
	}
	settings := r.Pool(n.Pool)
	return max(minNodeHealthyTime, cmp.Or(newStrategy(settings.Strategy, settings.SubsetStrategy).waves[0].Soak, &metav1.Duration{}).Duration)
}
