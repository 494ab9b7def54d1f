package daemons

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/await"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

const (
	// controllerLimit allows for a change of leader.
	controllerLimit = 2 * time.Minute
	// blockedGrace lets a pull that failed once be tried again before we stop waiting.
	blockedGrace = 30 * time.Second
	quietFor     = 20 * time.Second
)

// AwaitObserved waits until the controller has seen the daemon's spec.
func (d *Daemon) AwaitObserved(ctx context.Context, api client.Reader) error {
	return await.Until(ctx, "the daemon controller to see "+d.Key(), controllerLimit, func(ctx context.Context) error {
		if err := d.Refresh(ctx, api); err != nil || d.Observed() {
			return err
		}
		return errors.New("no new status; check the pods of the Deployment kube-system/yurt-daemon-controller")
	})
}

// RetryIfFailed asks for the pool's target revision to be tried again if it has failed, and
// reports whether it had.
func (d *Daemon) RetryIfFailed(ctx context.Context, api client.Client, pool Pool) (retried bool, err error) {
	if err := d.AwaitObserved(ctx, api); err != nil {
		return false, err
	}
	err = d.Edit(ctx, api, func(d Daemon) error {
		status := d.Progress(pool)
		if retried = status != nil && status.TargetFailed(); retried {
			return d.Retry(status.Name)
		}
		return nil
	})
	if retried && err == nil && d.Name == nodeconfig.ProgramsDaemon {
		err = d.renewFailedPods(ctx, api, pool)
	}
	return retried, err
}

// renewFailedPods is how a node is asked again: it tries programs only once for each pod.
func (d *Daemon) renewFailedPods(ctx context.Context, api client.Client, pool Pool) error {
	status := d.Progress(pool)
	for _, node := range status.FailedNodes {
		if err := api.DeleteAllOf(ctx, &corev1.Pod{}, client.InNamespace(d.Namespace), client.MatchingFields{"spec.nodeName": node.Name},
			client.MatchingLabels{apps.DaemonLabel: d.ID(), apps.RevisionLabel: status.TargetRevision}); err != nil {
			return err
		}
	}
	return nil
}

// Follow prints the progress of a pool's rollouts until all have ended. It fails unless each has
// reached every node that is online, and returns the last status of each.
func Follow(ctx context.Context, api client.Reader, pool Pool, rolling []Daemon, out *ui.Progress) ([]apps.SubsetStatus, error) {
	watches := make([]watch, len(rolling))
	for i, d := range rolling {
		watches[i].Daemon, watches[i].task = d, out.Begin(d.Name+" in "+pool.Name, "roll out")
		defer watches[i].task.End()
	}
	var unanswered time.Time
	err := await.Until(ctx, "pool "+pool.Name, 0, func(ctx context.Context) error {
		var pending error
		for i := range watches {
			w := &watches[i]
			if err := w.Refresh(ctx, api); err != nil {
				if unanswered.IsZero() {
					unanswered = time.Now()
				}
				if apierrors.IsNotFound(err) || time.Since(unanswered) > controllerLimit {
					return await.GiveUp(err)
				}
				return err
			}
			if !w.look(pool, out) {
				pending = errors.New(w.shown)
			}
		}
		unanswered = time.Time{}
		return pending
	})
	if err != nil {
		return nil, fmt.Errorf("%w\nthe rollout goes on without us: yurtadm rollout status --pool %s", err, pool.Name)
	}

	var ended []apps.SubsetStatus
	var failures []error
	for _, w := range watches {
		status := *w.Progress(pool)
		if ended = append(ended, status); !status.Phase.Complete() {
			failures = append(failures, failure(w.Name, pool, status))
		}
	}
	return ended, errors.Join(failures...)
}

// watch is one rollout that is being followed.
type watch struct {
	Daemon
	task         *ui.Task
	shown        string
	shownAt      time.Time
	shownCounts  string
	shownPhase   apps.Phase
	blockedSince time.Time
}

// look prints what is new, and reports whether the rollout has ended.
func (w *watch) look(pool Pool, out *ui.Progress) bool {
	status := w.Progress(pool)
	if !w.Observed() || status == nil {
		return false
	}
	w.task.Reached(int64(status.Updated), int64(status.Desired))
	// What a moving node waits for changes every second, and matters only once it takes long.
	counts := fmt.Sprintf("%s in %s: %d of %s on %s", w.Name, pool.Name, status.Updated, ui.Count(int(status.Desired), "node"), status.TargetVersion)
	line, news := counts+"; "+status.Message, counts != w.shownCounts || status.Phase != w.shownPhase
	switch status.Phase {
	case apps.PhaseDone:
		line = counts + "; done"
	case apps.PhaseProgressing:
		if news {
			line = counts
		}
	}
	if line != w.shown && (news || time.Since(w.shownAt) > quietFor) {
		out.Step(line)
		w.shown, w.shownAt, w.shownCounts, w.shownPhase = line, time.Now(), counts, status.Phase
	}

	if status.Phase != apps.PhaseBlocked {
		w.blockedSince = time.Time{}
		return status.Phase.Complete() || status.Phase.Stalled()
	}
	if w.blockedSince.IsZero() {
		w.blockedSince = time.Now()
	}
	return time.Since(w.blockedSince) > blockedGrace
}

func failure(daemon string, pool Pool, status apps.SubsetStatus) error {
	lines := []string{fmt.Sprintf("%s did not reach %s in pool %s (%s): %s", daemon, status.TargetVersion, pool.Name, status.Phase, status.Message)}
	for _, node := range append(status.FailedNodes, status.BlockedNodes...) {
		lines = append(lines, fmt.Sprintf("  %s: %s", node.Name, node.Reason))
	}
	next := "to try again: yurtadm rollout resume"
	if !status.TargetFailed() {
		next = "it goes on by itself once the cause is gone"
	}
	lines = append(lines, fmt.Sprintf("%s; to give it up: yurtadm rollout undo --pool %s --daemon %s", next, pool.Name, daemon))
	return errors.New(strings.Join(lines, "\n"))
}
