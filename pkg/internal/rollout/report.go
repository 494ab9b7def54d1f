package rollout

import (
	"fmt"
	"slices"
	"time"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
)

// report fills in the subset's status.
func (s *subset) report(c *subsetCounts, q queue) {
	status := &s.status
	status.StableRevision, status.StableVersion = s.describe(s.stable)
	status.TargetRevision, status.TargetVersion = s.describe(s.target)

	// What failed a rollout stays on record after the nodes have recovered.
	failed, failedNodes := c.Failed, c.failedNodes
	if status.TargetFailed() {
		failed, failedNodes = status.Failed, status.FailedNodes
	}
	status.Counts = c.Counts
	status.Failed, status.FailedNodes = failed, failedNodes
	status.OfflineNodes, status.BlockedNodes = c.offlineNodes, c.blockedNodes

	status.Waves = int32(len(s.waves))
	status.Phase, status.Message = s.phase(c, q)
	if s.target == s.stable {
		status.Wave, status.Waves, status.ApprovedWave, status.SoakingSince, status.CanaryPassed = 0, 0, 0, nil, false
	}
}

func (s *subset) describe(place string) (name, version string) {
	if revision := s.revision(place); revision != nil {
		return revision.Name, revision.version
	}
	return place, ""
}

func (s *subset) phase(c *subsetCounts, q queue) (v1alpha1.Phase, string) {
	switch {
	case s.problem != "":
		return v1alpha1.PhaseInvalid, s.problem
	case s.status.TargetFailed():
		return s.phaseAfterFailure(c, q)
	case s.failsOnStable(c):
		return v1alpha1.PhaseFailed, problems(c.Failed, "failed", c.failedNodes)
	case s.paused && (s.rolling() || len(c.behind) > 0 || c.Blocked > 0):
		return v1alpha1.PhasePaused, fmt.Sprintf("paused with %d of %s updated", c.Updated, nodes(c.Desired))
	case s.awaitsApproval():
		return v1alpha1.PhaseWaitingForApproval, s.waveName() + " waits for approval"
	case s.status.SoakingSince != nil && s.rolling():
		return v1alpha1.PhaseSoaking, fmt.Sprintf("%s soaks until %s", s.waveName(), s.status.SoakingSince.Add(s.soak()).UTC().Format(time.RFC3339))
	}

	if work := s.work(c, q); work != "" {
		if s.rolling() && len(s.waves) > 1 {
			work = s.waveName() + ": " + work
		}
		return v1alpha1.PhaseProgressing, work
	}
	switch {
	case len(c.watched) > 0 && s.soak() == 0:
		return v1alpha1.PhaseSoaking, s.describeWatch(c)
	case len(c.watched) > 0 && q.forCanary > 0:
		return v1alpha1.PhaseProgressing, s.describeWatch(c)
	case q.forBudget > 0:
		return v1alpha1.PhaseBlocked, budgetIsHeld(c)
	case q.forWindow > 0:
		return v1alpha1.PhaseWaitingForWindow, fmt.Sprintf("%s will move when the window opens at %s", nodes(q.forWindow), s.opens.Format(time.RFC3339))
	case c.Blocked > 0:
		return v1alpha1.PhaseBlocked, problems(c.Blocked, "cannot move", c.blockedNodes)
	case q.forRequest > 0:
		return v1alpha1.PhaseWaitingForRequest, nodes(q.forRequest) + " will move on request"
	case c.Failed > scale(s.maxFailed, c.Desired):
		return v1alpha1.PhaseFailed, problems(c.Failed, "failed", c.failedNodes)
	case c.OfflineBehind > 0:
		return v1alpha1.PhaseOnlyOfflineLeft, fmt.Sprintf("%s will move once back online, such as %s", nodes(c.OfflineBehind), c.offlineNodes[0])
	case c.Failed > 0:
		return v1alpha1.PhaseDone, "within maxFailed, " + problems(c.Failed, "failed", c.failedNodes)
	case c.Desired == 0:
		return v1alpha1.PhaseDone, "no node is to run a pod"
	default:
		return v1alpha1.PhaseDone, fmt.Sprintf("%s on %s", s.status.TargetVersion, nodes(c.Desired))
	}
}

func (s *subset) phaseAfterFailure(c *subsetCounts, q queue) (v1alpha1.Phase, string) {
	status := &s.status
	stable, target := status.StableVersion, status.TargetVersion
	if stable == target {
		stable, target = "revision "+status.StableRevision, "revision "+status.TargetRevision
	}
	cause := target + " failed here before, and is not tried again unasked"
	if len(status.FailedNodes) > 0 {
		cause = problems(status.Failed, "failed on "+target, status.FailedNodes)
	}
	switch work := s.work(c, q); {
	case !s.rollBack:
		return v1alpha1.PhaseFailed, cause
	case s.paused && len(c.behind) > 0:
		return v1alpha1.PhaseFailed, cause + "; the rollback is paused"
	case work != "":
		return v1alpha1.PhaseRollingBack, fmt.Sprintf("%s; going back to %s: %s", cause, stable, work)
	case q.forBudget > 0:
		return v1alpha1.PhaseFailed, cause + "; the rollback is stuck: " + budgetIsHeld(c)
	case c.Blocked > 0:
		return v1alpha1.PhaseFailed, cause + "; the rollback is stuck: " + problems(c.Blocked, "cannot move", c.blockedNodes)
	default:
		return v1alpha1.PhaseRolledBack, fmt.Sprintf("%s; went back to %s", cause, stable)
	}
}

// work says what is going on that needs only time, or nothing.
func (s *subset) work(c *subsetCounts, q queue) string {
	switch {
	case c.arriving > 0:
		return fmt.Sprintf("waiting for an available pod on %s, such as %s", nodes(c.arriving), describeArrival(c.firstArriving))
	case q.departed+c.straying > 0:
		return "stopping the old pod on " + nodes(q.departed+c.straying)
	case q.pulling > 0 && q.forBudget == 0:
		return "pulling images on " + nodes(q.pulling)
	case len(c.newcomers) > 0 || q.forNode > 0:
		return "waiting to start a pod on " + nodes(int32(len(c.newcomers))+q.forNode)
	case q.forLease > 0:
		return fmt.Sprintf("waiting for %s to renew a Lease or turn offline", nodes(q.forLease))
	case q.forTurn > 0:
		return fmt.Sprintf("waiting for another daemon on %s, such as %s (%s)", nodes(q.forTurn), q.firstForTurn.Name, q.firstForTurn.Turn)
	case slices.ContainsFunc(s.nodes, func(n *node) bool { return !n.next.Equal(n.State) }):
		return "updating node labels"
	}
	return ""
}

func describeArrival(n *node) string {
	switch pod := n.pod(n.place()); {
	case n.Offline:
		return n.Name + " (offline)"
	case n.hasLeftovers():
		return n.Name + " (the old pod is stopping)"
	case pod == nil:
		return n.Name + " (its DaemonSet has not created the pod)"
	case pod.Ready && n.next.Move.NewRestarts > 0:
		return n.Name + " (its pod has restarted, and must stay up for a while)"
	case !pod.Ready && pod.Problem != "":
		return fmt.Sprintf("%s (%s)", n.Name, pod.Problem)
	}
	return n.Name
}

func (s *subset) waveName() string {
	return fmt.Sprintf("wave %d of %d", s.status.Wave, len(s.waves))
}

func budgetIsHeld(c *subsetCounts) string {
	return fmt.Sprintf("the budget is used up by %s that failed or went offline in mid-move; mend or delete them, or raise the budget", nodes(c.busy))
}

func problems(count int32, what string, listed []v1alpha1.NodeProblem) string {
	return fmt.Sprintf("%s %s (%s: %s)", nodes(count), what, listed[0].Name, listed[0].Reason)
}

func nodes(count int32) string {
	if count == 1 {
		return "1 node"
	}
	return fmt.Sprintf("%d nodes", count)
}
