package pools

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

// Rollouts are the daemons of one pool that a rollout command acts on.
type Rollouts struct {
	session *session.Session
	pool    daemons.Pool
	daemons []daemons.Daemon
}

// FindRollouts selects one daemon of a pool, or all of them if daemon is empty.
func FindRollouts(ctx context.Context, s *session.Session, pool, daemon string) (r *Rollouts, err error) {
	r = &Rollouts{session: s}
	if r.pool, err = s.FindPool(ctx, pool); err != nil {
		return nil, err
	}
	r.daemons, err = selectDaemons(ctx, s, daemon)
	return r, err
}

func selectDaemons(ctx context.Context, s *session.Session, name string) ([]daemons.Daemon, error) {
	all, err := daemons.List(ctx, s.API)
	if err != nil || name == "" {
		return all, err
	}
	one, err := daemons.FindByName(all, name)
	return []daemons.Daemon{one}, err
}

// RolloutStatus is the state of the subset that a pool uses in one daemon.
type RolloutStatus struct {
	Daemon    string `json:"daemon"`
	Namespace string `json:"namespace"`
	// Current is false until the controller has observed the latest spec.
	Current bool              `json:"current"`
	Subset  apps.SubsetStatus `json:"subset"`
}

// Status returns the status of each rollout, with the counts of the pool's own nodes.
func (r *Rollouts) Status(ctx context.Context) ([]RolloutStatus, error) {
	all := []RolloutStatus{}
	var denied error
	for _, d := range r.daemons {
		status := RolloutStatus{Daemon: d.Name, Namespace: d.Namespace, Subset: apps.SubsetStatus{Name: d.Subset(r.pool).Name}}
		progress, err := d.PoolStatus(ctx, r.session.API, r.pool)
		if apierrors.IsForbidden(err) {
			progress, denied = d.SubsetStatus(r.pool), err
		} else if err != nil {
			return nil, err
		}
		if progress != nil {
			status.Current, status.Subset = d.IsObserved(), *progress
		}
		all = append(all, status)
	}
	if denied != nil {
		r.session.Out.Warn("if the pool shares a subset, the counts are those of the whole subset: " + denied.Error())
	}
	return all, nil
}

// Wait prints the rollouts' progress until they finish.
func (r *Rollouts) Wait(ctx context.Context) error {
	for i := range r.daemons {
		if err := r.daemons[i].AwaitObserved(ctx, r.session.API); err != nil {
			return err
		}
	}
	return followRollouts(ctx, r.session, r.pool, lists.Map(r.daemons, func(d daemons.Daemon) daemons.Rollout { return d.LatestPoolRollout(r.pool) }))
}

// Revision is one entry of a daemon's history in a pool.
type Revision struct {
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

// History returns each daemon's revisions, oldest first.
func (r *Rollouts) History(ctx context.Context) ([]Revision, error) {
	all := []Revision{}
	for _, d := range r.daemons {
		history, err := r.history(ctx, d)
		if err != nil {
			return nil, err
		}
		all = append(all, history...)
	}
	return all, nil
}

func (r *Rollouts) history(ctx context.Context, d daemons.Daemon) ([]Revision, error) {
	status := d.SubsetStatus(r.pool)
	if status == nil {
		return nil, nil
	}
	entries, err := d.History(ctx, r.session.API, r.pool)
	var history []Revision
	for _, entry := range entries {
		history = append(history, Revision{
			Daemon: d.Name, Namespace: d.Namespace, Number: entry.Number, Revision: entry.Revision,
			Version: apps.Version(entry.Template), Created: entry.Created.UTC(), template: entry.Template,
			Stable: entry.Revision == status.StableRevision, Target: entry.Revision == status.TargetRevision,
			Failed:   slices.Contains(status.FailedRevisions, entry.Revision),
			Unproven: slices.Contains(status.UnprovenRevisions, entry.Revision),
		})
	}
	return history, err
}

// Pause stops the rollouts from updating more nodes of the pool.
func (r *Rollouts) Pause(ctx context.Context) error {
	for _, d := range r.daemons {
		if err := d.Edit(ctx, r.session.API, func(d daemons.Daemon) error {
			d.EnsurePoolSubset(r.pool).Paused = true
			return nil
		}); err != nil {
			return err
		}
		r.session.Out.Print(fmt.Sprintf("%s is paused in pool %s.", d.Name, r.pool.Name))
	}
	return nil
}

// Resume resumes paused rollouts, and retries failed ones.
func (r *Rollouts) Resume(ctx context.Context) error {
	resumed := false
	for _, d := range r.daemons {
		paused := false
		if err := d.Edit(ctx, r.session.API, func(d daemons.Daemon) error {
			if paused = d.Subset(r.pool).Paused; paused {
				d.EnsurePoolSubset(r.pool).Paused = false
			}
			return nil
		}); err != nil {
			return err
		}
		retried, err := d.RetryIfFailed(ctx, r.session.API, r.pool)
		switch {
		case err != nil:
			return err
		case d.Spec.Paused:
			r.session.Out.Warn(fmt.Sprintf("%s is still paused in every pool, because its spec.paused is set", d.Key()))
		case retried:
			r.session.Out.Print(fmt.Sprintf("Retrying %s %s in pool %s.", d.Name, d.SubsetStatus(r.pool).TargetVersion, r.pool.Name))
		case paused:
			r.session.Out.Print(fmt.Sprintf("%s is resumed in pool %s.", d.Name, r.pool.Name))
		}
		resumed = resumed || retried || paused
	}
	if !resumed {
		r.session.Out.Print(fmt.Sprintf("Nothing is paused or has failed in pool %s.", r.pool.Name))
	}
	return nil
}

// Approve starts the waves that are waiting for approval.
func (r *Rollouts) Approve(ctx context.Context) error {
	approved := false
	for _, d := range r.daemons {
		if err := d.AwaitObserved(ctx, r.session.API); err != nil {
			return err
		}
		status := d.SubsetStatus(r.pool)
		if status == nil || status.Phase != apps.PhaseWaitingForApproval {
			continue
		}
		if err := d.Edit(ctx, r.session.API, func(d daemons.Daemon) error { return d.Approve(status.Name) }); err != nil {
			return err
		}
		approved = true
		r.session.Out.Print(fmt.Sprintf("Wave %d of %s %s is approved for the subset %s.", status.Wave, d.Name, status.TargetVersion, status.Name))
	}
	if !approved {
		return fmt.Errorf("no wave is waiting for approval in pool %s\nsee yurtadm rollout status --pool %[1]s", r.pool.Name)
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
