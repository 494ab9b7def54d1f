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

func TestACheckThatHangsIsGivenUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		_, err := isDone(t.Context(), func(ctx context.Context, _ *session.Host) (bool, error) {
			<-ctx.Done()
			return false, ctx.Err()
		}, nil)
		require.ErrorContains(t, err, "has hung for 3m0s")
		require.Equal(t, 3*time.Minute, time.Since(began))
	})
}

func named(id stepid.ID) stepid.Name { return id.Named("some text") }

func quiet() *ui.Progress { return ui.NewProgress(io.Discard, ui.Options{}) }

func TestAPlanGoesOnAfterFailedNodesAndStillFails(t *testing.T) {
	p, failed, wentOn := NewPlan("shops"), &failure.UnfinishedError{}, false
	p.AddStage(named("first"), func(context.Context) error { return p.Defer(failed) })
	p.AddStage(named("second"), func(context.Context) error {
		wentOn = true
		return nil
	})
	require.ErrorIs(t, p.Run(t.Context(), quiet()), failed)
	require.True(t, wentOn)
	require.ErrorIs(t, p.Defer(context.Canceled), context.Canceled)
}

func TestNoStepOrStageActsOnceItsContextHasEnded(t *testing.T) {
	ctx, cancel := context.WithCancelCause(t.Context())
	lost, acted := errors.New("lock lost"), false
	act := func(context.Context, *session.Host) error {
		acted = true
		return errors.New("acted without the lock")
	}
	lose := func(context.Context, *session.Host) error {
		cancel(lost)
		return nil
	}
	s := session.New("", nil, clusterfile.SSH{}, quiet())
	require.ErrorIs(t, Do(ctx, s, Always(named("lose"), WholeCluster(), lose), Always(named("act"), WholeCluster(), act)), lost)
	p := NewPlan("shops")
	p.AddStage(named("act"), func(ctx context.Context) error { return act(ctx, nil) })
	require.ErrorIs(t, p.Run(ctx, quiet()), lost)
	require.False(t, acted)
}
