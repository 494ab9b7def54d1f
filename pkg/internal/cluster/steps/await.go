package steps

import (
	"context"
	"fmt"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"github.com/yurtadm/yurtadm/pkg/internal/await"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
)

// StartTimeout is how long a service or a node may take to start.
const StartTimeout = 5 * time.Minute

const checksPerSecond = 8

// Await returns a step that only waits for something that earlier steps started. It warns of crash loops on
// the host. On failure, the error includes the log of the systemd unit. describe names what the step waits for.
func Await(name stepid.Name, hosts []*session.Host, unit string, describe func(*session.Host) string, ready func(context.Context, *session.Host) error) *Step {
	// Limit the polling of all hosts together, so that it does not slow down the work that they wait for.
	limiter := rate.NewLimiter(checksPerSecond, checksPerSecond)
	return &Step{
		Name: name, Targets: hosts,
		Done: func(ctx context.Context, h *session.Host) (bool, error) { return ready(ctx, h) == nil, nil },
		Do: func(ctx context.Context, h *session.Host) error {
			defer WarnOfCrashLoops(ctx, h)()
			err := await.Until(ctx, describe(h), StartTimeout, func(ctx context.Context) error {
				if err := limiter.Wait(ctx); err != nil {
					return err
				}
				return ready(ctx, h)
			})
			return WithUnitLog(ctx, h, unit, err)
		},
	}
}

// WithUnitLog adds the last lines of a unit's log to an error.
func WithUnitLog(ctx context.Context, h *session.Host, unit string, err error) error {
	if err == nil {
		return nil
	}
	log, logErr := host.Output(ctx, h.Conn, host.Script(`journalctl -q --no-pager -o cat -n 6 -u "$1" | cut -c1-300`, unit))
	if logErr != nil || len(log) == 0 {
		return err
	}
	return fmt.Errorf("%w\nlast lines of journalctl -u %s:\n%s", err, unit, strings.TrimSpace(string(log)))
}
