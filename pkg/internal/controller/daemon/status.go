package daemon

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
)

const (
	// progressInterval is the minimum time between two status writes that differ only in progress.
	progressInterval = time.Second
	// progressIntervalPerPool is added for each listed pool, because every write stores the spec again, with all their names.
	progressIntervalPerPool = 10 * time.Millisecond
)

// writeStatus stores a status immediately if it has a new phase or changes a field that the next plan reads, and
// otherwise after progressInterval. The write fails if the spec has changed since it was read.
func (r *reconciler) writeStatus(ctx context.Context, d *daemonCache, status v1alpha1.UnitedDaemonSetStatus) error {
	old := d.daemon.Status
	if equality.Semantic.DeepEqual(old, status) {
		return nil
	}
	urgent := old.ObservedGeneration != status.ObservedGeneration || old.Phase != status.Phase || old.ListedPools == nil ||
		!slices.EqualFunc(old.Subsets, status.Subsets, haveSamePlannerInput)
	interval := progressInterval + time.Duration(*status.ListedPools)*progressIntervalPerPool
	if wait := time.Until(d.statusWritten.Add(interval)); !urgent && wait > 0 {
		d.requeueAfter(wait)
		return nil
	}

	// Use a copy, because the client decodes the response into the existing fields of the object.
	daemon := d.daemon.DeepCopy()
	status.DeepCopyInto(&daemon.Status)
	if err := r.client.Status().Update(ctx, daemon); err != nil {
		return fmt.Errorf("write the status: %w", err)
	}
	d.daemon, d.statusWritten = daemon, time.Now()
	for i := range status.Subsets {
		r.recordEvents(ctx, daemon, old.Subset(status.Subsets[i].Name), &status.Subsets[i])
	}
	return nil
}

// haveSamePlannerInput reports whether two statuses are equal in all fields that the next plan reads.
func haveSamePlannerInput(a, b v1alpha1.SubsetStatus) bool {
	return a.Rollout() == b.Rollout() && a.StableRevision == b.StableRevision && a.Wave == b.Wave && a.ApprovedWave == b.ApprovedWave &&
		a.CanaryPassed == b.CanaryPassed && a.SoakingSince.Equal(b.SoakingSince) && a.PoolRollout == b.PoolRollout &&
		slices.Equal(a.FailedRevisions, b.FailedRevisions) && slices.Equal(a.UnprovenRevisions, b.UnprovenRevisions)
}

// recordEvents records an Event for each transition of a subset's rollout, and none for single nodes.
func (r *reconciler) recordEvents(ctx context.Context, daemon *v1alpha1.UnitedDaemonSet, old, current *v1alpha1.SubsetStatus) {
	if old == nil {
		old = &v1alpha1.SubsetStatus{StableRevision: current.StableRevision}
	}
	record := func(kind, reason, message string) {
		// There may be thousands of listed pools, so only their problems are recorded.
		if _, listed := v1alpha1.ListedPoolOf(current.Name); listed && kind != corev1.EventTypeWarning {
			return
		}
		log.FromContext(ctx).Info(reason, "subset", current.Name, "message", message)
		// Events that differ only in their message would be merged, so the action includes the subset.
		r.events.Eventf(daemon, nil, kind, reason, "Roll/"+current.Name, "subset %s: %.900s", current.Name, message)
	}
	target := fmt.Sprintf("%s (%s)", current.TargetVersion, current.TargetRevision)
	switch {
	case current.StableRevision != old.StableRevision && old.StableRevision != "":
		record(corev1.EventTypeNormal, "RolloutFinished", fmt.Sprintf("%s (%s) is stable", current.StableVersion, current.StableRevision))
	case current.Wave == 0 || current.TargetFailed() || current.Phase == v1alpha1.PhaseWaitingForPoolWave:
		// No rollout is in progress.
	case current.Attempt != old.Attempt || old.Phase == v1alpha1.PhaseWaitingForPoolWave:
		record(corev1.EventTypeNormal, "RolloutStarted", fmt.Sprintf("updating from %s to %s", current.StableVersion, target))
	case current.Wave != old.Wave:
		record(corev1.EventTypeNormal, "WaveReached", fmt.Sprintf("wave %d of %d of %s", current.Wave, current.Waves, target))
	}
	switch phase := current.Phase; {
	case phase == old.Phase:
	case phase.Stalled() || phase == v1alpha1.PhaseRollingBack:
		record(corev1.EventTypeWarning, string(phase), current.Message)
	case phase == v1alpha1.PhaseWaitingForApproval:
		record(corev1.EventTypeNormal, string(phase), current.Message)
	}
}
