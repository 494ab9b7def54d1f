package steps

import (
	"context"
	"errors"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/failure"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

func TestHangingCheckTimesOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		_, err := isDone(t.Context(), func(ctx context.Context, _ *session.Host) (bool, error) {
			<-ctx.Done()
			return false, ctx.Err()
		}, nil)
		require.ErrorContains(t, err, "timed out after 3m0s")
		require.Equal(t, 3*time.Minute, time.Since(start))
	})
}

func stepName(id stepid.ID) stepid.Name { return id.Named("some text") }

func discardProgress() *ui.Progress { return ui.NewProgress(io.Discard, ui.Options{}) }

func TestPlanContinuesAfterNodeFailureAndStillFails(t *testing.T) {
	p, failed, continued := NewPlan("shops"), &failure.UnfinishedError{}, false
	p.AddStage(stepName("first"), func(context.Context) error { return p.DeferFailure(failed) })
	p.AddStage(stepName("second"), func(context.Context) error {
		continued = true
		return nil
	})
	require.ErrorIs(t, p.Run(t.Context(), discardProgress()), failed)
	require.True(t, continued)
	require.ErrorIs(t, p.DeferFailure(context.Canceled), context.Canceled)
}

func TestNoStepOrStageRunsAfterContextIsCancelled(t *testing.T) {
	ctx, cancel := context.WithCancelCause(t.Context())
	lost, acted := errors.New("lock lost"), false
	act := func(context.Context, *session.Host) error {
		acted = true
		return errors.New("acted without the lock")
	}
	loseLock := func(context.Context, *session.Host) error {
		cancel(lost)
		return nil
	}
	const noHomeDir = ""
	s := session.New(noHomeDir, nil, clusterfile.SSH{}, discardProgress())
	require.ErrorIs(t, Do(ctx, s, Always(stepName("lose"), WholeCluster(), loseLock), Always(stepName("act"), WholeCluster(), act)), lost)
	p := NewPlan("shops")
	p.AddStage(stepName("act"), func(ctx context.Context) error { return act(ctx, nil) })
	require.ErrorIs(t, p.Run(ctx, discardProgress()), lost)
	require.False(t, acted)
}
