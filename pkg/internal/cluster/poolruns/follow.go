package poolruns

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/await"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// Follow prints a run's progress until it has finished. It fails unless the script has succeeded on every online node.
func Follow(ctx context.Context, s *session.Session, name string, out *ui.Progress) error {
	var (
		status   apps.PoolRunStatus
		progress daemons.ProgressPrinter
	)
	lastSeen := time.Now()
	err := await.Until(ctx, "the PoolRun "+name, 0, func(ctx context.Context) error {
		var run apps.PoolRun
		err := s.API.Get(ctx, client.ObjectKey{Name: name}, &run)
		if err == nil && run.Status.ObservedGeneration < run.Generation {
			err = errors.New("the daemon controller has not observed the run; read the log of yurt-daemon-controller")
		}
		if apierrors.IsNotFound(err) || (err != nil && time.Since(lastSeen) > daemons.ControllerTimeout) {
			return await.Permanent(err)
		} else if err != nil {
			return err
		}
		status, lastSeen = run.Status, time.Now()
		line := fmt.Sprintf("%d of %s done; %s", status.Succeeded, ui.Count(int(status.Desired), "node"), ui.Escape(status.Message))
		printNowIfChanged := fmt.Sprint(status.Phase, status.Active == 0)
		if finished := progress.Print(out, line, printNowIfChanged, status.Phase); finished || status.Phase == apps.PhaseStopped {
			return nil
		}
		return errors.New(line)
	})
	show := "yurtadm pool runs show " + name
	switch message := ui.Escape(status.Message); {
	case apierrors.IsNotFound(err):
		return fmt.Errorf("%s was deleted", name)
	case err != nil:
		return fmt.Errorf("%w\nthe run continues in the cluster; to check it: %s", err, show)
	case status.Phase == apps.PhaseBlocked:
		return fmt.Errorf("%s is blocked: %s\nit continues automatically when the cause is fixed; to check it: %s", name, message, show)
	case !status.Phase.Complete():
		return fmt.Errorf("%s has %s\nto read the output: %s\nto continue: yurtadm pool runs retry %[1]s", name, message, show)
	case status.Offline > 0:
		out.Warn(message)
	}
	out.Print(fmt.Sprintf("The script has succeeded on %d of %s. To read the results: %s", status.Succeeded, ui.Count(int(status.Desired), "node"), show))
	return nil
}
