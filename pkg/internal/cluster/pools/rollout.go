package pools

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/history"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/poolapps"
)

// Rollouts are the daemons, applications and pools that a rollout command acts on.
type Rollouts struct {
	session      *session.Session
	pools        []daemons.Pool
	daemons      []daemons.Daemon
	applications []poolapps.Application
}

// FindRollouts selects the daemons and applications of a scope in some pools. Only Status and Wait accept an empty
// selection.
func FindRollouts(ctx context.Context, s *session.Session, selection Selection, scope Scope) (r *Rollouts, err error) {
	r = &Rollouts{session: s}
	if !selection.IsEmpty() {
		if r.pools, err = selection.Find(ctx, s); err != nil {
			return nil, err
		}
	}
	history.NotePools(ctx, poolNames(r.pools)...)
	if r.applications, err = listApplications(ctx, s, scope, r.pools...); err != nil {
		return nil, err
	}
	if scope.Application != "" {
		one, err := poolapps.FindByName(r.applications, scope.Application)
		r.applications = []poolapps.Application{one}
		return r, err
	}
	r.daemons, err = selectDaemons(ctx, s, scope.Daemon)
	return r, err
}

// IsOnePool reports whether exactly one pool is selected.
func (r *Rollouts) IsOnePool() bool { return len(r.pools) == 1 }

func selectDaemons(ctx context.Context, s *session.Session, name string) ([]daemons.Daemon, error) {
	all, err := daemons.List(ctx, s.API)
	if err != nil || name == "" {
		return all, err
	}
	one, err := daemons.FindByName(all, name)
	return []daemons.Daemon{one}, err
}

// Revision is one entry of the history of a daemon, or of an application, in a pool.
type Revision struct {
	Pool        string    `json:"pool"`
	Daemon      string    `json:"daemon"`
	Application string    `json:"application,omitempty"`
	Namespace   string    `json:"namespace"`
	Number      int64     `json:"number"`
	Revision    string    `json:"revision"`
	Version     string    `json:"version"`
	Created     time.Time `json:"created"`
	Stable      bool      `json:"stable"`
	Target      bool      `json:"target"`
	Failed      bool      `json:"failed"`
	// Unproven is true if the revision was replaced before it was stable, or while it crashed on every node.
	Unproven bool `json:"unproven"`
	// Change is the last command that gave the revision to the pool, if the history has it.
	Change *history.Change `json:"change,omitempty"`

	template *corev1.PodTemplateSpec
}

// History returns the revisions of each daemon and application in each pool, oldest first.
func (r *Rollouts) History(ctx context.Context) ([]Revision, error) {
	histories := make([]daemons.History, len(r.daemons))
	for i := range r.daemons {
		err := r.daemons[i].ReadPoolStatuses(ctx, r.session.API, r.pools...)
		if err == nil {
			histories[i], err = r.daemons[i].ReadHistory(ctx, r.session.API)
		}
		if err != nil {
			return nil, err
		}
	}
	all := []Revision{}
	for _, pool := range r.pools {
		for i, d := range r.daemons {
			all = append(all, listRevisions(d, histories[i], pool)...)
		}
		for _, application := range r.applications {
			all = append(all, listReleaseRevisions(application, pool)...)
		}
	}
	r.addChanges(ctx, all)
	return all, nil
}

func listRevisions(d daemons.Daemon, stored daemons.History, pool daemons.Pool) []Revision {
	status := d.SubsetStatus(pool)
	if status == nil {
		return nil
	}
	return lists.Map(stored.Of(pool), func(entry apps.HistoryEntry) Revision {
		return Revision{
			Pool: pool.Name, Daemon: d.Name, Namespace: d.Namespace, Number: entry.Number, Revision: entry.Revision,
			Version: apps.Version(entry.Template), Created: entry.Created.UTC(), template: entry.Template,
			Stable: entry.Revision == status.StableRevision, Target: entry.Revision == status.TargetRevision,
			Failed:   slices.Contains(status.FailedRevisions, entry.Revision),
			Unproven: slices.Contains(status.UnprovenRevisions, entry.Revision),
		}
	})
}

// Pause stops the rollouts from updating more nodes of the pools.
func (r *Rollouts) Pause(ctx context.Context) error {
	for _, d := range r.daemons {
		if err := d.Edit(ctx, r.session.API, func(d daemons.Daemon) error { return d.SetPaused(r.pools, true) }); err != nil {
			return err
		}
		r.session.Out.Print(fmt.Sprintf("%s is paused in %s.", d.Name, describePools(r.pools)))
	}
	for _, application := range r.applications {
		if pools := lists.Filter(r.pools, application.Covers); len(pools) > 0 {
			if err := r.editReleases(ctx, application, pools, func(settings *apps.ReleaseSettings) { settings.Paused = true }); err != nil {
				return err
			}
			r.session.Out.Print(fmt.Sprintf("%s is paused in %s.", application.Name, describePools(pools)))
		}
	}
	return nil
}

func (r *Rollouts) editReleases(ctx context.Context, application poolapps.Application, pools []daemons.Pool, edit func(*apps.ReleaseSettings)) error {
	return application.Edit(ctx, r.session.API, func(application poolapps.Application) {
		application.EditPools(pools, func(_ daemons.Pool, settings *apps.ReleaseSettings) { edit(settings) })
	})
}

// Resume resumes paused rollouts, and retries failed ones. It restarts a failed PoolRollout in all its pools.
// A releaser who is limited to some pools may not retry a subset that those share with other pools.
func (r *Rollouts) Resume(ctx context.Context) error {
	if err := r.checkUserMayDecideForSharedSubsets("retry", (*apps.SubsetStatus).TargetFailed); err != nil {
		return err
	}
	resumed, err := r.restartFailedPoolRollouts(ctx)
	if err != nil {
		return err
	}
	for _, d := range r.daemons {
		changed, err := r.resume(ctx, d)
		if err != nil {
			return err
		}
		resumed = resumed || changed
	}
	for _, application := range r.applications {
		changed, err := r.resumeApplication(ctx, application)
		if err != nil {
			return err
		}
		resumed = resumed || changed
	}
	if err := r.checkPoolRolloutsExist(ctx); err != nil {
		return err
	}
	if !resumed {
		r.session.Out.Print(fmt.Sprintf("Nothing is paused or has failed in %s.", describePools(r.pools)))
	}
	return nil
}

func (r *Rollouts) resume(ctx context.Context, d daemons.Daemon) (changed bool, err error) {
	var paused []daemons.Pool
	if err := d.Edit(ctx, r.session.API, func(d daemons.Daemon) error {
		paused = lists.Filter(r.pools, d.IsPaused)
		return d.SetPaused(paused, false)
	}); err != nil {
		return false, err
	}
	if d.Spec.Paused {
		r.session.Out.Warn(fmt.Sprintf("%s is still paused in every pool, because its spec.paused is set", d.Key()))
	} else if len(paused) > 0 {
		r.session.Out.Print(fmt.Sprintf("%s is resumed in %s.", d.Name, describePools(paused)))
	}
	retried, err := d.RetryFailed(ctx, r.session.API, poolsUserMayApproveOrRetry(r.session, d, r.pools))
	if err != nil {
		return false, err
	}
	for _, sameVersion := range lists.Partition(retried, func(status apps.SubsetStatus) string { return status.TargetVersion }) {
		if !d.Spec.Paused {
			r.session.Out.Print(fmt.Sprintf("Retrying %s %s in %s.", d.Name, sameVersion[0].TargetVersion, describePools(r.poolsUsing(d, sameVersion))))
		}
	}
	return len(paused)+len(retried) > 0, nil
}

func (r *Rollouts) resumeApplication(ctx context.Context, application poolapps.Application) (changed bool, err error) {
	if err := application.AwaitObserved(ctx, r.session.API, r.pools); err != nil {
		return false, err
	}
	paused := lists.Filter(r.pools, func(pool daemons.Pool) bool { return application.Settings(pool).Paused })
	failed := lists.Filter(r.pools, func(pool daemons.Pool) bool {
		status := application.SubsetStatus(pool)
		return status != nil && !status.PoolRollout.RolledBack && (status.TargetFailed() || status.Phase == apps.PhaseFailed)
	})
	now := new(metav1.NowMicro())
	for _, step := range []struct {
		pools  []daemons.Pool
		edit   func(*apps.ReleaseSettings)
		format string
	}{
		{paused, func(settings *apps.ReleaseSettings) { settings.Paused = false }, "%s is resumed in %s."},
		{failed, func(settings *apps.ReleaseSettings) { settings.RetriedAt = now }, "Retrying %s in %s."},
	} {
		if len(step.pools) == 0 {
			continue
		}
		if err := r.editReleases(ctx, application, step.pools, step.edit); err != nil {
			return false, err
		}
		r.session.Out.Print(fmt.Sprintf(step.format, application.Name, describePools(step.pools)))
	}
	return len(paused)+len(failed) > 0, nil
}

// poolsUsing returns the selected pools that use one of these subsets.
func (r *Rollouts) poolsUsing(d daemons.Daemon, subsets []apps.SubsetStatus) []daemons.Pool {
	names := sets.New(lists.Map(subsets, func(status apps.SubsetStatus) string { return status.Name })...)
	return lists.Filter(r.pools, func(pool daemons.Pool) bool { return names.Has(d.SubsetName(pool)) })
}

// Approve starts the waves that are waiting for approval.
func (r *Rollouts) Approve(ctx context.Context) error {
	if err := r.checkUserMayDecideForSharedSubsets("approve a wave of", func(s *apps.SubsetStatus) bool { return s.Phase == apps.PhaseWaitingForApproval }); err != nil {
		return err
	}
	hasApproved := false
	for _, d := range r.daemons {
		approved, err := d.ApproveWaves(ctx, r.session.API, poolsUserMayApproveOrRetry(r.session, d, r.pools))
		if err != nil {
			return err
		}
		describe := func(status apps.SubsetStatus) string {
			return fmt.Sprintf("Wave %d of %s %s is approved", status.Wave, d.Name, status.TargetVersion)
		}
		for _, same := range lists.Partition(approved, describe) {
			hasApproved = true
			scope := "the subset " + same[0].Name
			if len(same) > 1 {
				scope = describePools(r.poolsUsing(d, same))
			}
			r.session.Out.Print(describe(same[0]) + " for " + scope + ".")
		}
	}
	if !hasApproved {
		return fmt.Errorf("no wave is waiting for approval in %s\nsee yurtadm rollout status", describePools(r.pools))
	}
	return nil
}

// RequestNodeUpdate allows a node whose subset has the OnRequest strategy to update to that subset's current target.
func RequestNodeUpdate(ctx context.Context, s *session.Session, nodeName, daemon string) error {
	node, err := s.FindNode(ctx, nodeName)
	if err != nil {
		return err
	}
	selected, err := selectDaemons(ctx, s, daemon)
	if err != nil {
		return err
	}
	pools, poolName := apps.PoolLabels{}, node.Labels[openyurt.NodePoolLabel]
	if history.NotePools(ctx, poolName); poolName != "" {
		pool, err := s.FindPool(ctx, poolName)
		if err != nil {
			return err
		}
		pools[poolName] = pool.Labels
	}

	before := client.MergeFrom(node.DeepCopy())
	var lines []string
	for _, d := range selected {
		if !d.UpdatesOnRequest(node, pools) {
			continue
		}
		if err := d.AwaitObserved(ctx, s.API, daemons.Pool{Name: poolName, Labels: pools[poolName]}); err != nil {
			return err
		}
		status, err := d.Request(node, pools)
		if err != nil {
			return err
		}
		lines = append(lines, fmt.Sprintf("Node %s may now update to %s %s.", nodeName, d.Name, status.TargetVersion))
	}
	if len(lines) == 0 {
		return fmt.Errorf("no daemon on node %s is updated on request\nthat requires strategy.type OnRequest in the daemon or its subset", nodeName)
	}
	if err := s.API.Patch(ctx, node, before); err != nil {
		return err
	}
	s.Out.Print(lines...)
	return nil
}
