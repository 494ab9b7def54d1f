package poolruns

import (
	"context"
	"fmt"

	"k8s.io/client-go/util/retry"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/failure"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/history"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
)

// Stop keeps a run from starting on more nodes.
func Stop(ctx context.Context, s *session.Session, name string) error {
	if err := requirePermission(ctx, s); err != nil {
		return err
	}
	return edit(ctx, s, name, func(run *apps.PoolRun) error {
		if run.Status.Phase == apps.PhaseDone {
			return failure.Refuse(name+" is already done", "see yurtadm pool runs show "+name)
		}
		run.Spec.Stopped = true
		return nil
	})
}

// Retry continues a run that has failed or was stopped.
func Retry(ctx context.Context, s *session.Session, name string) error {
	if err := requirePermission(ctx, s); err != nil {
		return err
	}
	return edit(ctx, s, name, func(run *apps.PoolRun) error {
		if run.Status.Phase == apps.PhaseDone || (run.Status.Failed == 0 && !run.Spec.Stopped) {
			return failure.Refuse(name+" has not failed, and is not stopped", "see yurtadm pool runs show "+name)
		}
		if _, err := readSecret(ctx, s, run); err != nil {
			return fmt.Errorf("%w\nstart a new run with yurtadm pool run", err)
		}
		if run.Spec.Stopped {
			if err := checkUnfinishedRunLimit(ctx, s); err != nil {
				return err
			}
		}
		run.Spec.Stopped, run.Spec.Retries = false, run.Spec.Retries+1
		return nil
	})
}

func edit(ctx context.Context, s *session.Session, name string, change func(*apps.PoolRun) error) error {
	return retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		run, err := get(ctx, s, name)
		if err != nil {
			return err
		}
		if err := change(run); err != nil {
			return err
		}
		history.NotePools(ctx, run.Spec.Pools...)
		return s.API.Update(ctx, run)
	})
}
