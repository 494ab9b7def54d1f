package rollout

import (
	"cmp"
	"maps"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

const (
	maxFailedRevisions = 10
	// maxUnprovenRevisions is the longest history that a subset may keep.
	maxUnprovenRevisions = 100
)

// subset is one subset during one plan.
type subset struct {
	*planner
	strategy
	name   string
	nodes  []*node
	paused bool
	// pool is the subset's pool, if it has exactly one. poolRollout names the PoolRollout that it waits for, if any.
	pool, poolRollout string
	// specRevision is the revision that results from the spec.
	specRevision string
	// invalidReason is why the subset's spec is invalid.
	invalidReason string
	// windowOpens is when the maintenance window opened or will open. It is the zero time without a window.
	windowOpens time.Time

	// stable and target identify the DaemonSets of the stable and the target revision. Either is empty if
	// an invalid subset has never had one.
	stable, target string
	status         v1alpha1.SubsetStatus
}

func (p *planner) newSubset(entry *v1alpha1.Subset, invalidReason string) *subset {
	spec := &p.Daemon.Spec
	s := &subset{planner: p, name: entry.Name, strategy: newStrategy(&spec.Strategy, entry.Strategy)}
	if p.UndoAdoption {
		s.onRequest, s.removeFromExcludedNodes = false, true
		return s
	}
	s.paused, s.pool, s.poolRollout, s.specRevision = spec.Paused || entry.Paused, entry.Pool, entry.PoolRollout, p.TargetRevisions[s.name].Revision
	s.invalidReason = cmp.Or(invalidReason, p.TargetRevisions[s.name].Problem)
	if target := p.Revisions[s.specRevision]; target != nil && target.hostPort != "" && s.maySurge() {
		s.invalidReason = cmp.Or(s.invalidReason, target.hostPort+", so with maxSurge a new pod cannot start while the old one has that port; "+
			"replace maxSurge with maxUnavailable in the strategy and its waves, or remove the port")
	}
	if s.window != nil {
		var err error
		if s.windowOpens, err = windowStart(s.window, p.now); err != nil {
			s.invalidReason = cmp.Or(s.invalidReason, err.Error())
		}
	}
	return s
}

func (s *subset) plan() {
	s.selectRevisions()
	s.checkMaxFailed()
	for _, n := range s.nodes {
		s.continueMove(n)
	}
	c := s.count()
	for s.advanceWave(c) {
		c = s.count()
	}
	s.recordPoolRolloutFinished()
	s.startFirstPods(c)
	s.updateStatus(c, s.beginMoves(c))
	s.recordMoveStatuses(c)
}

// isRollingOut reports whether the target revision is rolling out: it is neither stable nor failed.
func (s *subset) isRollingOut() bool {
	return s.invalidReason == "" && s.target != s.stable && !s.status.TargetFailed()
}

// destination returns the DaemonSet that the subset's nodes must move to: the target, or the stable
// revision after the target has failed.
func (s *subset) destination() string {
	if s.status.TargetFailed() {
		return s.stable
	}
	return s.target
}

// selectRevisions sets the stable and the target revision, and begins a new attempt if needed.
func (s *subset) selectRevisions() {
	s.status = s.lastStatus()
	if s.UndoAdoption {
		s.stable, s.target = AdoptedDaemonSet, AdoptedDaemonSet
		s.status.FailedRevisions = nil
		return
	}
	s.stable, s.target = s.status.StableRevision, s.status.TargetRevision
	if s.status.PoolRollout.Name != s.poolRollout {
		s.status.PoolRollout = v1alpha1.PoolRolloutProgress{Name: s.poolRollout}
	}
	if s.invalidReason == "" {
		s.target = s.specRevision
		if s.status.PoolRollout.RolledBack = s.isRolledBackByPoolRollout(); s.status.PoolRollout.RolledBack {
			// As the stable revision it needs no waves or approvals, and new nodes get it.
			s.stable, s.target = s.status.PoolRollout.PreviousRevision, s.status.PoolRollout.PreviousRevision
		}
		retry := s.status.TargetFailed() && s.retries[s.name] == s.status.Rollout()
		if retry {
			s.status.FailedRevisions = without(s.status.FailedRevisions, s.status.TargetRevision)
		}
		if retry || s.target != s.status.TargetRevision {
			s.beginAttempt()
		}
	}
	if s.revision(s.stable) == nil {
		s.stable = cmp.Or(s.mostCommonRevision(), s.revisionUntilPoolStarts(), s.target)
	}
	if s.poolRollout != "" {
		s.status.PoolRollout.PreviousRevision = cmp.Or(s.status.PoolRollout.PreviousRevision, s.stable)
	}
	if approval := s.approvals[s.name]; approval.RolloutReference == s.status.Rollout() {
		s.status.ApprovedWave = max(s.status.ApprovedWave, approval.Wave)
	}
	s.status.Wave = min(max(s.status.Wave, 1), int32(len(s.waves)))
}

// lastStatus returns the subset's status from the last plan, in which it may have had another name.
func (s *subset) lastStatus() v1alpha1.SubsetStatus {
	if status := s.findStatus(s.name); status != nil {
		return *status.DeepCopy()
	}
	former := s.findFormerStatus()
	if former == nil {
		return v1alpha1.SubsetStatus{Name: s.name}
	}
	s.renamed[s.name] = former.Name
	status := *former.DeepCopy()
	status.Name = s.name
	return status
}

func (p *planner) findStatus(subset string) *v1alpha1.SubsetStatus {
	if _, listed := v1alpha1.ListedPoolOf(subset); listed {
		return p.ListedPools[subset]
	}
	return p.Daemon.Status.Subset(subset)
}

// findFormerStatus returns the status that a new subset inherits, or nil. A pool keeps its status when it moves
// between an entry of its own name and a list of pools. A subset with the same target as one that was just removed is
// a rename.
func (s *subset) findFormerStatus() *v1alpha1.SubsetStatus {
	isRemoved := func(name string) bool {
		_, exists := s.TargetRevisions[name]
		return !exists
	}
	if _, listed := v1alpha1.ListedPoolOf(s.name); listed {
		if entry := s.Daemon.Spec.Subset(s.pool); isRemoved(s.pool) || (entry != nil && len(entry.Pools) > 0) {
			return s.findStatus(s.pool)
		}
		return nil
	}
	if status := s.ListedPools[v1alpha1.ListedPoolSubset(s.pool)]; status != nil {
		return status
	}
	return lists.Find(s.Daemon.Status.Subsets, func(old *v1alpha1.SubsetStatus) bool {
		return isRemoved(old.Name) && old.TargetRevision == s.specRevision && !slices.Contains(slices.Collect(maps.Values(s.renamed)), old.Name)
	})
}

// beginAttempt resets the status for a new rollout, or for the retry of a failed one. Each gets a new attempt
// number, which approvals and retries in the spec refer to.
func (s *subset) beginAttempt() {
	// The spec may still contain approvals and retries of an earlier subset with this name.
	attempt := max(s.status.Attempt, s.approvals[s.name].Attempt, s.retries[s.name].Attempt)
	s.status = v1alpha1.SubsetStatus{
		Name:              s.name,
		TargetRevision:    s.target,
		Attempt:           attempt + 1,
		StartedAt:         metav1.NewTime(s.now.Truncate(time.Second)),
		PoolRollout:       s.status.PoolRollout,
		FailedRevisions:   s.status.FailedRevisions,
		UnprovenRevisions: s.unprovenRevisions(),
	}
}

// unprovenRevisions returns the revisions that were replaced before they had worked. It adds the previous target
// revision, if that is being replaced now and has not worked.
func (s *subset) unprovenRevisions() []string {
	unproven, previous := s.status.UnprovenRevisions, s.status.TargetRevision
	if previous == "" || previous == s.target || (previous == s.status.StableRevision && !s.crashesEverywhere(previous)) {
		return unproven
	}
	// A revision that is no longer stored cannot be a rollback target.
	unproven = slices.DeleteFunc(append(without(unproven, previous), previous), func(name string) bool { return s.Revisions[name] == nil })
	return unproven[max(0, len(unproven)-maxUnprovenRevisions):]
}

func without(revisions []string, name string) []string {
	return slices.DeleteFunc(revisions, func(r string) bool { return r == name })
}

// mostCommonRevision returns the revision that most of the subset's nodes run. It is the best guess
// for a subset whose stable revision is not recorded. The target loses a tie.
func (s *subset) mostCommonRevision() string {
	votes := map[string]int{}
	for _, n := range s.nodes {
		if revision := s.activeRevision(n); s.revision(revision) != nil && !s.runsNoPod(n) {
			votes[revision] += 2
		}
	}
	maps.DeleteFunc(votes, func(revision string, _ int) bool { return s.failedRevisions.Has(revision) })
	if votes[s.target] > 0 {
		votes[s.target]--
	}
	best := ""
	for _, revision := range slices.Sorted(maps.Keys(votes)) {
		if votes[revision] > votes[best] {
			best = revision
		}
	}
	return best
}

// checkMaxFailed fails the rollout if more nodes have failed than maxFailed allows.
func (s *subset) checkMaxFailed() {
	if !s.isRollingOut() {
		return
	}
	if c := s.count(); c.Failed > resolveIntOrPercent(s.maxFailed, c.Desired) {
		s.fail(c)
	}
}

func (s *subset) fail(c *subsetCounts) {
	failed := slices.Concat(s.status.FailedRevisions, []string{s.target})
	s.status.FailedRevisions = failed[max(0, len(failed)-maxFailedRevisions):]
	s.status.Failed, s.status.FailedNodes = c.Failed, c.failedNodes
	s.status.SoakingSince = nil
}
