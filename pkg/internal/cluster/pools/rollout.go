package pools

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

// Rollouts are the daemons and pools that a rollout command acts on.
type Rollouts struct {
	session *session.Session
	pools   []daemons.Pool
	daemons []daemons.Daemon
}

// FindRollouts selects one daemon in some pools, or all daemons if daemon is empty. Only Status and Wait accept an
// empty selection.
func FindRollouts(ctx context.Context, s *session.Session, selection Selection, daemon string) (r *Rollouts, err error) {
	r = &Rollouts{session: s}
	if !selection.IsEmpty() {
		if r.pools, err = selection.find(ctx, s); err != nil {
			return nil, err
		}
	}
	r.daemons, err = selectDaemons(ctx, s, daemon)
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

// Revision is one entry of a daemon's history in a pool.
type Revision struct {
	Pool      string    `json:"pool"`
	Daemon    string    `json:"daemon"`
	Namespace string    `json:"namespace"`
	Number    int64     `json:"number"`
	Revision  string    `json:"revision"`
	Version   string    `json:"version"`
	Created   time.Time `json:"created"`
	Stable    bool      `json:"stable"`
	Target    bool      `json:"target"`
	Failed    bool      `json:"failed"`
	// Unproven is true if the revision was replaced before it was stable, or while it crashed on every node.
	Unproven bool `json:"unproven"`

	template *corev1.PodTemplateSpec
}

// History returns the revisions of each daemon in each pool, oldest first.
func (r *Rollouts) History(ctx context.Context) ([]Revision, error) {
	all := []Revision{}
	for _, pool := range r.pools {
		for _, d := range r.daemons {
			history, err := r.history(ctx, d, pool)
			if err != nil {
				return nil, err
			}
			all = append(all, history...)
		}
	}
	return all, nil
}

func (r *Rollouts) history(ctx context.Context, d daemons.Daemon, pool daemons.Pool) ([]Revision, error) {
	status := d.SubsetStatus(pool)
	if status == nil {
		return nil, nil
	}
	entries, err := d.History(ctx, r.session.API, pool)
	var history []Revision
	for _, entry := range entries {
		history = append(history, Revision{
			Pool: pool.Name, Daemon: d.Name, Namespace: d.Namespace, Number: entry.Number, Revision: entry.Revision,
			Version: apps.Version(entry.Template), Created: entry.Created.UTC(), template: entry.Template,
			Stable: entry.Revision == status.StableRevision, Target: entry.Revision == status.TargetRevision,
			Failed:   slices.Contains(status.FailedRevisions, entry.Revision),
			Unproven: slices.Contains(status.UnprovenRevisions, entry.Revision),
		})
	}
	return history, err
}

// Pause stops the rollouts from updating more nodes of the pools.
func (r *Rollouts) Pause(ctx context.Context) error {
	for _, d := range r.daemons {
		if err := d.Edit(ctx, r.session.API, func(d daemons.Daemon) error {
			for _, pool := range r.pools {
				d.EnsurePoolSubset(pool).Paused = true
			}
			return nil
		}); err != nil {
			return err
		}
		r.session.Out.Print(fmt.Sprintf("%s is paused in %s.", d.Name, describePools(r.pools)))
	}
	return nil
}

// Resume resumes paused rollouts, and retries failed ones.
func (r *Rollouts) Resume(ctx context.Context) error {
	resumed := false
	for _, d := range r.daemons {
		changed, err := r.resume(ctx, d)
		if err != nil {
			return err
		}
		resumed = resumed || changed
	}
	if !resumed {
		r.session.Out.Print(fmt.Sprintf("Nothing is paused or has failed in %s.", describePools(r.pools)))
	}
	return nil
}

func (r *Rollouts) resume(ctx context.Context, d daemons.Daemon) (changed bool, err error) {
	var paused []daemons.Pool
	if err := d.Edit(ctx, r.session.API, func(d daemons.Daemon) error {
		paused = lists.Filter(r.pools, func(pool daemons.Pool) bool { return d.Subset(pool).Paused })
		for _, pool := range paused {
			d.EnsurePoolSubset(pool).Paused = false
		}
		return nil
	}); err != nil {
		return false, err
	}
	changed = len(paused) > 0
	if d.Spec.Paused {
		r.session.Out.Warn(fmt.Sprintf("%s is still paused in every pool, because its spec.paused is set", d.Key()))
	} else if changed {
		r.session.Out.Print(fmt.Sprintf("%s is resumed in %s.", d.Name, describePools(paused)))
	}
	if err := d.AwaitObserved(ctx, r.session.API); err != nil {
		return false, err
	}
	for _, pool := range r.pools {
		if status := d.SubsetStatus(pool); status == nil || !status.TargetFailed() {
			continue // RetryIfFailed would read the daemon twice for each pool.
		}
		retried, err := d.RetryIfFailed(ctx, r.session.API, pool)
		if err != nil {
			return false, err
		}
		changed = changed || retried
		if retried && !d.Spec.Paused {
			r.session.Out.Print(fmt.Sprintf("Retrying %s %s in pool %s.", d.Name, d.SubsetStatus(pool).TargetVersion, pool.Name))
		}
	}
	return changed, nil
}

// Approve starts the waves that are waiting for approval.
func (r *Rollouts) Approve(ctx context.Context) error {
	approved := false
	for _, d := range r.daemons {
		if err := d.AwaitObserved(ctx, r.session.API); err != nil {
			return err
		}
		var waiting []*apps.SubsetStatus
		for _, pool := range r.pools {
			// Pools can share a subset.
			if status := d.SubsetStatus(pool); status != nil && status.Phase == apps.PhaseWaitingForApproval && !slices.Contains(waiting, status) {
				waiting = append(waiting, status)
			}
		}
		if len(waiting) == 0 {
			continue
		}
		if err := d.Edit(ctx, r.session.API, func(d daemons.Daemon) error {
			return errors.Join(lists.Map(waiting, func(status *apps.SubsetStatus) error { return d.Approve(status.Name) })...)
		}); err != nil {
			return err
		}
		approved = true
		for _, status := range waiting {
			r.session.Out.Print(fmt.Sprintf("Wave %d of %s %s is approved for the subset %s.", status.Wave, d.Name, status.TargetVersion, status.Name))
		}
	}
	if !approved {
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
	pools := apps.PoolLabels{}
	if name := node.Labels[openyurt.NodePoolLabel]; name != "" {
		pool, err := s.FindPool(ctx, name)
		if err != nil {
			return err
		}
		pools[name] = pool.Labels
	}

	before := client.MergeFrom(node.DeepCopy())
	var lines []string
	for _, d := range selected {
		if !d.UpdatesOnRequest(node, pools) {
			continue
		}
		if err := d.AwaitObserved(ctx, s.API); err != nil {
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
