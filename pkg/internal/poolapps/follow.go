package poolapps

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/await"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

var errNotObserved = errors.New("the status is not updated; check the pods of the Deployment kube-system/yurt-daemon-controller")

// AwaitObserved reads the application again, until the controller has observed its spec in these pools.
func (a *Application) AwaitObserved(ctx context.Context, api client.Reader, pools []daemons.Pool) error {
	return await.Until(ctx, "the daemon controller to observe the application "+a.Name, daemons.ControllerTimeout, func(ctx context.Context) error {
		return a.checkObserved(ctx, api, pools...)
	})
}

// Refresh reads the application again, with its statuses in at least the given pools, or in all if none is given.
func (a *Application) Refresh(ctx context.Context, api client.Reader, pools ...daemons.Pool) error {
	latest := &apps.PoolApplication{}
	if err := api.Get(ctx, client.ObjectKey{Name: a.Name}, latest); err != nil {
		return err
	}
	a.PoolApplication = latest
	return a.ReadReleases(ctx, api, pools...)
}

// IsDone reports whether the pool runs what the spec requests.
func (a Application) IsDone(pool daemons.Pool) bool {
	release := a.Releases[pool.Name]
	return a.IsObserved(pool) && (release == nil || release.Phase == apps.PhaseDone)
}

func (a *Application) checkObserved(ctx context.Context, api client.Reader, pools ...daemons.Pool) error {
	if err := a.Refresh(ctx, api, pools...); err != nil {
		return err
	}
	for _, pool := range pools {
		if !a.IsObserved(pool) {
			return errNotObserved
		}
	}
	return nil
}

// checkValuesObserved accepts the status if this user may not read the pool's values.
func (a Application) checkValuesObserved(ctx context.Context, api client.Reader, pool daemons.Pool) error {
	secret, release := ValuesSecret(pool.Name), a.Releases[pool.Name]
	switch err := api.Get(ctx, client.ObjectKeyFromObject(secret), secret); {
	case apierrors.IsNotFound(err) || apierrors.IsForbidden(err) || release == nil:
		return nil
	case err != nil:
		return err
	case release.ObservedValues != ObservedValues(secret, a.Name):
		return errNotObserved
	}
	return nil
}

// Follow prints the progress of the application in a pool until it has finished, and returns its last status, which is
// nil if the pool does not get the application. Unless anyRevision is set, it fails if the pool's revision changes.
func (a Application) Follow(ctx context.Context, api client.Reader, pool daemons.Pool, anyRevision bool, out *ui.Progress) (*apps.SubsetStatus, error) {
	defer out.StartTask(a.Name+" in "+pool.Name, stepid.WaitRollout.Named("wait for rollout")).End()
	expected, lastObserved := a.RevisionOf(pool), time.Now()
	var status *apps.SubsetStatus
	var progress daemons.ProgressPrinter
	const noTimeout = 0
	err := await.Until(ctx, "the application "+a.Name+" in pool "+pool.Name, noTimeout, func(ctx context.Context) error {
		err := a.checkObserved(ctx, api, pool)
		if err == nil {
			err = a.checkValuesObserved(ctx, api, pool)
		}
		if status = a.SubsetStatus(pool); err == nil && status != nil && status.Phase == apps.PhaseWaitingForPoolWave {
			err = daemons.ExplainStalledPoolRollout(ctx, api, status)
		}
		switch {
		case apierrors.IsNotFound(err) || (err != nil && time.Since(lastObserved) > daemons.ControllerTimeout):
			return await.Permanent(err)
		case err != nil || status == nil:
			return err
		case !anyRevision && a.RevisionOf(pool) != expected:
			return await.Permanent(fmt.Errorf("the rollout of %s in pool %s was superseded: a later change set the target to %s", a.Name, pool.Name, status.TargetVersion))
		}
		lastObserved = time.Now()
		line := fmt.Sprintf("%s %s in %s: %s", a.Name, status.TargetVersion, pool.Name, status.Message)
		if status.Message == "" {
			line += "done"
		}
		// A change of phase is shown at once, and so is the start of Helm's work.
		milestone := fmt.Sprint(status.Phase, a.Releases[pool.Name].Installed.StartedAt)
		if finished := progress.Print(out, line, milestone, status.Phase); !finished {
			return errors.New(line)
		}
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("%w\nto check the rollout: yurtadm rollout status --pool %s", err, pool.Name)
	}
	if status == nil || status.Phase.Complete() {
		return status, nil
	}
	return status, fmt.Errorf("%s did not reach %s in pool %s (%s): %s\n%s", a.Name, status.TargetVersion, pool.Name, status.Phase, status.Message, a.NextStep(pool))
}

// NextStep returns what a user can do about a rollout that has stalled in a pool.
func (a Application) NextStep(pool daemons.Pool) string {
	release := a.Releases[pool.Name]
	next := "it continues automatically when the cause is fixed: see kubectl -n " + release.Namespace + " get pods"
	if release.Failure != "" || release.PoolRollout.RolledBack || release.Phase == apps.PhaseWaitingForPoolWave {
		next = "to retry: yurtadm rollout resume --pool " + pool.Name
	}
	if release.StableRevision != release.TargetRevision && release.StableRevision != apps.NoRevision {
		next += fmt.Sprintf("; to roll back: yurtadm rollout undo --pool %s --app %s", pool.Name, a.Name)
	}
	return next
}
