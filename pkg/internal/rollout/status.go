package rollout

import (
	"fmt"
	"slices"
	"time"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
)

// updateStatus fills in the subset's status.
// q counts the outdated nodes by whether they have just begun a move, are pulling images, or wait for something.
func (s *subset) updateStatus(c *subsetCounts, q queueCounts) {
	status := &s.status
	status.StableRevision, status.StableVersion = s.nameAndVersion(s.stable)
	status.TargetRevision, status.TargetVersion = s.nameAndVersion(s.target)

	// The nodes that failed a rollout stay in status after they have recovered.
	failed, failedNodes := c.Failed, c.failedNodes
	if status.TargetFailed() {
		failed, failedNodes = status.Failed, status.FailedNodes
	}
	status.Counts = c.Counts
	status.Failed, status.FailedNodes = failed, failedNodes
	status.OfflineNodes, status.BlockedNodes = c.offlineNodes, c.blockedNodes

	status.Waves = int32(len(s.waves))
	status.Phase, status.Message = s.withPoolRollback(s.phase(c, q))
	if s.target == s.stable {
		status.Wave, status.Waves, status.ApprovedWave, status.SoakingSince, status.CanaryPassed = 0, 0, 0, nil, false
	}
}

func (s *subset) nameAndVersion(daemonSet string) (name, version string) {
	if revision := s.revision(daemonSet); revision != nil {
		return revision.Name, revision.version
	}
	return daemonSet, ""
}

func (s *subset) phase(c *subsetCounts, q queueCounts) (v1alpha1.Phase, string) {
	switch {
	case s.invalidReason != "":
		return v1alpha1.PhaseInvalid, s.invalidReason
	case s.status.TargetFailed():
		return s.phaseAfterFailure(c, q)
	case s.tooManyMovesToStableFailed(c):
		return v1alpha1.PhaseFailed, describeProblems(c.Failed, "failed", c.failedNodes)
	case s.paused && (s.isRollingOut() || len(c.outdated) > 0 || c.Blocked > 0):
		return v1alpha1.PhasePaused, fmt.Sprintf("paused with %d of %s updated", c.Updated, formatNodeCount(c.Desired))
	case s.awaitsPoolWave():
		return v1alpha1.PhaseWaitingForPoolWave, "waiting for the PoolRollout " + s.poolRollout
	case s.awaitsApproval():
		return v1alpha1.PhaseWaitingForApproval, s.waveName() + " is waiting for approval"
	case s.status.SoakingSince != nil && s.isRollingOut():
		return v1alpha1.PhaseSoaking, fmt.Sprintf("%s is soaking until %s", s.waveName(), s.status.SoakingSince.Add(s.waveSoak()).UTC().Format(time.RFC3339))
	}

	if progress := s.describeProgress(c, q); progress != "" {
		if s.isRollingOut() && len(s.waves) > 1 {
			progress = s.waveName() + ": " + progress
		}
		return v1alpha1.PhaseProgressing, progress
	}
	switch {
	case len(c.soaking) > 0 && s.waveSoak() == 0:
		return v1alpha1.PhaseSoaking, s.describeSoak(c)
	case len(c.soaking) > 0 && q.awaitingCanary > 0:
		return v1alpha1.PhaseProgressing, s.describeSoak(c)
	case q.awaitingBudget > 0:
		return v1alpha1.PhaseBlocked, describeExhaustedBudget(c)
	case q.awaitingWindow > 0:
		return v1alpha1.PhaseWaitingForWindow, fmt.Sprintf("%s will move when the window opens at %s", formatNodeCount(q.awaitingWindow), s.windowOpens.Format(time.RFC3339))
	case c.Blocked > 0:
		return v1alpha1.PhaseBlocked, describeProblems(c.Blocked, "cannot move", c.blockedNodes)
	case q.awaitingRequest > 0:
		return v1alpha1.PhaseWaitingForRequest, formatNodeCount(q.awaitingRequest) + " will move on request"
	case c.Failed > resolveIntOrPercent(s.maxFailed, c.Desired):
		return v1alpha1.PhaseFailed, describeProblems(c.Failed, "failed", c.failedNodes)
	case c.OfflineBehind > 0:
		return v1alpha1.PhaseOnlyOfflineLeft, fmt.Sprintf("%s will move once back online, such as %s", formatNodeCount(c.OfflineBehind), c.offlineNodes[0])
	case c.Failed > 0:
		return v1alpha1.PhaseDone, "within maxFailed, " + describeProblems(c.Failed, "failed", c.failedNodes)
	case c.Desired == 0:
		return v1alpha1.PhaseDone, "no node needs a pod"
	default:
		return v1alpha1.PhaseDone, fmt.Sprintf("%s on %s", s.status.TargetVersion, formatNodeCount(c.Desired))
	}
}

func (s *subset) phaseAfterFailure(c *subsetCounts, q queueCounts) (v1alpha1.Phase, string) {
	status := &s.status
	stable, target := status.StableVersion, status.TargetVersion
	if stable == target {
		stable, target = "revision "+status.StableRevision, "revision "+status.TargetRevision
	}
	cause := target + " failed in this subset before, and is not retried automatically"
	if len(status.FailedNodes) > 0 {
		cause = describeProblems(status.Failed, "failed on "+target, status.FailedNodes)
	}
	switch progress := s.describeProgress(c, q); {
	case !s.rollBackOnFailure:
		return v1alpha1.PhaseFailed, cause
	case s.paused && len(c.outdated) > 0:
		return v1alpha1.PhaseFailed, cause + "; the rollback is paused"
	case progress != "":
		return v1alpha1.PhaseRollingBack, fmt.Sprintf("%s; rolling back to %s: %s", cause, stable, progress)
	case q.awaitingBudget > 0:
		return v1alpha1.PhaseFailed, cause + "; the rollback is stuck: " + describeExhaustedBudget(c)
	case c.Blocked > 0:
		return v1alpha1.PhaseFailed, cause + "; the rollback is stuck: " + describeProblems(c.Blocked, "cannot move", c.blockedNodes)
	default:
		return v1alpha1.PhaseRolledBack, fmt.Sprintf("%s; rolled back to %s", cause, stable)
	}
}

// describeProgress describes the work in progress that needs no user action, or returns "".
func (s *subset) describeProgress(c *subsetCounts, q queueCounts) string {
	switch {
	case c.inProgress > 0:
		return fmt.Sprintf("waiting for an available pod on %s, such as %s", formatNodeCount(c.inProgress), describeMovingNode(c.firstInProgress))
	case q.justBegun+c.movingToOtherRevision > 0:
		return "stopping the old pod on " + formatNodeCount(q.justBegun+c.movingToOtherRevision)
	case q.pulling > 0 && q.awaitingBudget == 0:
		return "pulling images on " + formatNodeCount(q.pulling)
	case len(c.newNodes) > 0 || q.awaitingStart > 0:
		return "waiting to start a pod on " + formatNodeCount(int32(len(c.newNodes))+q.awaitingStart)
	case q.awaitingLease > 0:
		return fmt.Sprintf("waiting for %s to renew a Lease or be marked offline", formatNodeCount(q.awaitingLease))
	case c.inPoolRun > 0 && q.awaitingBudget > 0:
		return "waiting for a PoolRun on " + formatNodeCount(c.inPoolRun)
	case q.awaitingOtherDaemon > 0:
		return fmt.Sprintf("waiting for another daemon on %s, such as %s (%s)", formatNodeCount(q.awaitingOtherDaemon), q.firstAwaitingOtherDaemon.Name, q.firstAwaitingOtherDaemon.OtherDaemonMove)
	case slices.ContainsFunc(s.nodes, func(n *node) bool { return !n.nextState.Equal(n.State) }):
		return "updating node labels"
	}
	return ""
}

func describeMovingNode(n *node) string {
	switch pod := n.pod(n.activeDaemonSet()); {
	case n.Offline:
		return n.Name + " (offline)"
	case n.hasOldPods():
		return n.Name + " (the old pod is stopping)"
	case pod == nil:
		return n.Name + " (its DaemonSet has not created the pod)"
	case pod.Ready && n.nextState.Move.RestartsInStage > 0:
		return n.Name + " (its pod has restarted, and must stay healthy for a while)"
	case !pod.Ready && pod.Problem != "":
		return fmt.Sprintf("%s (%s)", n.Name, pod.Problem)
	}
	return n.Name
}

func (s *subset) waveName() string {
	return fmt.Sprintf("wave %d of %d", s.status.Wave, len(s.waves))
}

func describeExhaustedBudget(c *subsetCounts) string {
	return fmt.Sprintf("the budget is used up by %s that failed or went offline during a move; repair or delete them, or increase maxUnavailable or maxSurge", formatNodeCount(c.usedBudget))
}

func describeProblems(count int32, what string, listed []v1alpha1.NodeProblem) string {
	return fmt.Sprintf("%s %s (%s: %s)", formatNodeCount(count), what, listed[0].Name, listed[0].Reason)
}

func formatNodeCount(count int32) string {
	if count == 1 {
		return "1 node"
	}
	return fmt.Sprintf("%d nodes", count)
}
