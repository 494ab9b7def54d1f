package dashboard

import (
	"context"
	"io"
	"net/http"
	"strings"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/delegate"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/history"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/pools"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/management"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// actionTimeout leaves time to wait for the daemon controller.
const actionTimeout = 2 * daemons.ControllerTimeout

// action is a subcommand of yurtadm rollout that a page offers.
type action struct {
	Name management.RolloutAction
	// Question is what the user confirms. It names the versions and waves, and the action runs only while it is still
	// the same. So a page that is out of date cannot approve a later wave, or undo an undo.
	Question string
	pools    []daemons.Pool
	scope    pools.Scope
}

// Label is the text of the action's button.
func (a action) Label() string { return strings.ToUpper(string(a.Name[:1])) + string(a.Name[1:]) }

func (a action) poolNames() []string {
	return lists.Map(a.pools, func(pool daemons.Pool) string { return pool.Name })
}

// commandLine returns the command that does the same. The pools come last, because the history shortens a long command.
func (a action) commandLine() string {
	line := "yurtadm rollout " + string(a.Name)
	if a.Name == management.Undo {
		line += " --no-wait"
	}
	if a.scope.Daemon != "" {
		line += " --daemon " + a.scope.Daemon
	} else if a.scope.Application != "" {
		line += " --app " + a.scope.Application
	}
	return line + " --pool " + strings.Join(a.poolNames(), ",")
}

// act runs an action, and responds with what the command would have printed.
func (s *server) act(w http.ResponseWriter, r *http.Request) {
	if s.monitor.options.ReadOnly {
		http.Error(w, "The dashboard was started with --read-only.", http.StatusForbidden)
		return
	}
	if !s.actionMu.TryLock() {
		http.Error(w, "Another action is still running. Nothing was changed.", http.StatusConflict)
		return
	}
	defer s.actionMu.Unlock()
	var confirmed *action
	if current := s.monitor.await(r.Context(), noSnapshotShown); current != nil && current.Status != nil {
		confirmed = lists.Find(current.findRollout(r.PostFormValue("rollout")).Actions, func(a *action) bool { return a.Question == r.PostFormValue("question") })
	}
	if confirmed == nil {
		http.Error(w, "This action is not available any more. Nothing was changed.\nCheck the rollout's current state.", http.StatusConflict)
		return
	}
	var output strings.Builder
	if err := s.run(*confirmed, &output); err != nil {
		http.Error(w, output.String()+"Error: "+err.Error(), http.StatusUnprocessableEntity)
		return
	}
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	_, _ = io.WriteString(w, output.String())
}

// run runs an action as yurtadm runs a command: in a session of its own, and with an entry in the history.
func (s *server) run(a action, output io.Writer) error {
	ctx, cancel := context.WithTimeout(s.ctx, actionTimeout)
	defer cancel()
	cluster, err := s.cluster.Fork(ctx, ui.NewProgress(output, ui.Options{Quiet: true}))
	if err == nil {
		noWait := a.Name == management.Undo
		tracked, finish := history.Track(history.WithCommand(ctx, history.Command{Text: a.commandLine(), LocalUser: history.LocalUser()}), cluster)
		err = delegate.ChangeRollouts(tracked, cluster, pools.Selection{Pools: a.poolNames()}, a.scope, management.Rollout{Action: a.Name}, noWait)
		finish(err)
	}
	return cluster.Close(err)
}
