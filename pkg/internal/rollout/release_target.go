package rollout

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

// releaseHistoryLimit is how many earlier revisions a pool keeps.
const releaseHistoryLimit = 10

// VersionOf returns the human-readable version of an application's revision, or else its name.
func VersionOf(spec *v1alpha1.PoolApplicationSpec, revision string) string {
	if found := lists.Find(spec.Revisions, func(r *v1alpha1.ApplicationRevision) bool { return r.Name == revision }); found != nil {
		return cmp.Or(found.Version, revision)
	}
	return revision
}

// updateTarget brings the status up to date with the spec and the PoolRollout.
func (r *helmRelease) updateTarget() {
	s := r.status
	if s.StableRevision == "" {
		s.StableRevision, *r.installed = v1alpha1.NoRevision, v1alpha1.InstalledRelease{HelmOperation: r.operationFor(v1alpha1.NoRevision), EndedAt: r.timestamp(), Verified: true}
		// The upgrade that brought the application to this pool can be undone. A new pool has nothing to return to.
		if r.Settings.UpdatedAt != nil && r.Nodes > 0 {
			r.appendToHistory(v1alpha1.NoRevision)
		}
	}
	if s.PoolRollout.Name != r.Settings.PoolRollout {
		if s.PoolRollout = (v1alpha1.PoolRolloutProgress{Name: r.Settings.PoolRollout}); s.PoolRollout.Name != "" {
			s.PoolRollout.PreviousRevision = s.StableRevision
		}
	}
	target := r.operationFor(r.Revision)
	if s.PoolRollout.RolledBack = r.isRolledBackByPoolRollout(); s.PoolRollout.RolledBack {
		target = r.operationFor(s.PoolRollout.PreviousRevision)
	}
	if target.Revision != s.TargetRevision {
		r.appendToHistory(target.Revision)
	}
	isRetried := r.Settings.RetriedAt != nil && !r.Settings.RetriedAt.Equal(s.ObservedSettings.RetriedAt) && (s.Failure != "" || s.Phase == v1alpha1.PhaseFailed)
	// Values and TargetValues are digests of the pool's values, site and labels.
	if target.Revision == s.TargetRevision && target.Values == s.TargetValues && !isRetried {
		return
	}
	if isRetried && r.installed.EndedAt != nil && r.installed.Revision == target.Revision && r.installed.Values == target.Values {
		target.Attempt = r.installed.Attempt + 1
		r.begin(target)
	}
	s.TargetRevision, s.TargetValues, s.StartedAt, s.Failure = target.Revision, target.Values, *r.timestamp(), ""
}

func (r *helmRelease) appendToHistory(revision string) {
	s := r.status
	entry := v1alpha1.ReleaseHistoryEntry{Number: 1, Revision: revision, Created: *r.timestamp(), WasStable: revision == s.StableRevision}
	if len(s.History) > 0 {
		entry.Number = s.History[len(s.History)-1].Number + 1
	}
	if earlier := r.historyEntry(revision); earlier != nil {
		entry.WasStable = earlier.WasStable
	}
	s.History = append(slices.DeleteFunc(s.History, func(e v1alpha1.ReleaseHistoryEntry) bool { return e.Revision == revision }), entry)
	if len(s.History) > releaseHistoryLimit+1 {
		oldest := slices.IndexFunc(s.History, func(e v1alpha1.ReleaseHistoryEntry) bool {
			return !slices.Contains([]string{s.StableRevision, s.Installed.Revision, s.PoolRollout.PreviousRevision}, e.Revision)
		})
		s.History = slices.Delete(s.History, oldest, oldest+1)
	}
}

func (r *helmRelease) historyEntry(revision string) *v1alpha1.ReleaseHistoryEntry {
	return lists.Find(r.status.History, func(e *v1alpha1.ReleaseHistoryEntry) bool { return e.Revision == revision })
}

func (r *helmRelease) setStable(revision string) {
	r.status.StableRevision = revision
	if entry := r.historyEntry(revision); entry != nil {
		entry.WasStable, entry.Failed = true, false
	}
}

func (r *helmRelease) hasPoolStarted() bool {
	return r.PoolRollout != nil && (r.PoolRollout.Status.InLastWave() || slices.Contains(r.PoolRollout.Status.StartedPools, r.Pool))
}

func (r *helmRelease) hasPoolRolloutFailed() bool {
	return r.PoolRollout != nil && r.PoolRollout.Status.FailedAt != nil
}

func (r *helmRelease) awaitsPoolWave() bool {
	progress := r.status.PoolRollout
	return progress.Name != "" && !progress.Finished && !progress.RolledBack && (!r.hasPoolStarted() || r.hasPoolRolloutFailed())
}

// isRolledBackByPoolRollout reports whether a failed PoolRollout makes the revision from before it the target. The rules
// are the same as for a daemon's subset.
func (r *helmRelease) isRolledBackByPoolRollout() bool {
	progress := r.status.PoolRollout
	if progress.Name == "" || progress.PreviousRevision == r.Revision {
		return false
	}
	isAffected := r.hasPoolStarted() || r.installed.Revision == r.Revision
	return progress.RolledBack || (isAffected && r.hasPoolRolloutFailed() && r.PoolRollout.Spec.OnFailure == v1alpha1.FailureRollback)
}

func (r *helmRelease) describePoolWave() (v1alpha1.Phase, string) {
	return v1alpha1.PhaseWaitingForPoolWave, "waiting for the PoolRollout " + r.Settings.PoolRollout
}

// withRollback returns the phase and message to report, given those that describe the way to the wanted revision.
func (r *helmRelease) withRollback(phase v1alpha1.Phase, message string) (v1alpha1.Phase, string) {
	var cause string
	switch s := r.status; {
	case s.PoolRollout.RolledBack:
		cause = fmt.Sprintf("the PoolRollout %s failed, so the target is %s again", s.PoolRollout.Name, VersionOf(r.Spec, s.TargetRevision))
	case s.Failure != "" && r.strategy.OnFailure == v1alpha1.FailureRollback:
		cause = fmt.Sprintf("%s failed (%s), so the pool returns to %s", VersionOf(r.Spec, s.TargetRevision), s.Failure, VersionOf(r.Spec, s.StableRevision))
	default:
		return phase, message
	}
	if message != "" {
		cause += ": " + message
	}
	return rollbackPhase(phase), cause
}
