package managementserver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"

	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
	"github.com/yurtadm/yurtadm/pkg/internal/access"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/history"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/management"
	"github.com/yurtadm/yurtadm/pkg/internal/remote"
)

var programName = regexp.MustCompile(`^[\w./+-]{1,100}$`)

// nodeSession is one use of yurtadm node logs, shell or reboot.
type nodeSession struct {
	remote.Request
	node   string
	caller *caller
	// input has the user's frames after the request.
	input io.Reader
	out   *remote.Sender
}

func (n nodeSession) access() access.NodeAccess {
	switch {
	case n.Journal != nil:
		return access.NodeAccess{Permission: access.ReadJournals, Node: n.node, Action: "read the journal of node " + n.node}
	case n.Shell != nil:
		return access.NodeAccess{Permission: access.ExecOnHosts, Node: n.node, Action: "open a shell on node " + n.node}
	}
	return access.NodeAccess{Permission: access.ExecOnHosts, Node: n.node, Action: "reboot node " + n.node}
}

// commandLine has only the program of a shell's command: any argument may be a secret, and viewers read the history.
func (n nodeSession) commandLine() string {
	var line commandWords
	switch {
	case n.Journal != nil:
		line = commandWords{history.NodeLogsCommand, n.node}
		for _, unit := range n.Journal.Units {
			line.addFlag("unit", unit)
		}
		if n.Journal.Since > 0 {
			line.addFlag("since", n.Journal.Since.String())
		}
		if n.Journal.Tail > 0 {
			line.addFlag("tail", strconv.Itoa(n.Journal.Tail))
		}
		line.addSwitch("follow", n.Journal.Follow)
	case n.Shell != nil:
		line = commandWords{"yurtadm node shell", n.node}
		command := n.Shell.Command
		if len(command) > 0 {
			line = append(line, "--")
			if programName.MatchString(command[0]) {
				line, command = append(line, command[0]), command[1:]
			}
		}
		if len(command) > 0 {
			line = append(line, history.Hidden)
		}
	default:
		line = commandWords{"yurtadm node reboot", n.node}
		line.addSwitch("force", n.Reboot.Force)
	}
	return strings.Join(line, " ")
}

func (s *server) serveNodeSession(w http.ResponseWriter, r *http.Request, c *caller) error {
	controller := http.NewResponseController(w)
	if err := controller.EnableFullDuplex(); err != nil {
		return err
	}
	request, err := remote.ReadRequest(r.Body)
	if err != nil {
		return management.Errorf(http.StatusBadRequest, "%v", err)
	}
	n := nodeSession{Request: request, node: r.PathValue("node"), caller: c, out: remote.NewSender(w, controller.Flush)}
	if err := c.requireNodeAccess(r.Context(), n.access()); err != nil {
		return err
	}
	input, forwarded := io.Pipe()
	n.input = input
	hungUp := make(chan struct{})
	go func() {
		defer close(hungUp)
		_, _ = io.Copy(forwarded, r.Body)
		_, _ = io.Copy(io.Discard, r.Body)
	}()
	// Only a write notices that the user has gone while the node does not read its input.
	stopHeartbeats := repeat(heartbeatInterval, func() { _ = n.out.Heartbeat() })
	_ = n.out.Heartbeat()
	err = s.runNodeSession(r.Context(), n)
	stopHeartbeats()
	_, _ = input.Close(), n.out.Exit(remote.ExitOf(err))
	// Closing a connection on which input still arrives could discard the end of the output.
	<-hungUp
	return nil
}

func (s *server) runNodeSession(ctx context.Context, n nodeSession) (err error) {
	cluster, err := s.openForCommand(ctx, n.caller, n.out.Stderr())
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	wasRefused := false
	defer repeat(heartbeatInterval, func() {
		err := n.recheck(ctx, cluster)
		if err != nil && wasRefused { // An API server that is starting briefly refuses everyone.
			cancel(err)
		}
		wasRefused = err != nil
	})()
	tracked, finish := history.Track(history.WithCommand(ctx, history.Command{Text: n.commandLine(), LocalUser: n.Client}), cluster)
	if err = s.runOnNode(tracked, cluster, n); err != nil {
		err = cmp.Or(context.Cause(ctx), err)
	}
	finish(err)
	return cluster.Close(err)
}

// recheck returns an error if the session is no longer allowed. An API server that is down does not end it, because the
// session may be what repairs that.
func (n nodeSession) recheck(ctx context.Context, cluster *session.Session) error {
	ctx, cancel := context.WithTimeout(ctx, heartbeatInterval)
	defer cancel()
	err := n.caller.RequireOnNode(ctx, n.access())
	if err == nil && n.Shell != nil {
		err = checkRemoteShell(ctx, cluster, n.node)
	}
	if _, isTurnedOff := errors.AsType[*management.Error](err); isTurnedOff || isRefusal(err) {
		return fmt.Errorf("the session was closed: %w", err)
	}
	return nil
}

func (s *server) runOnNode(ctx context.Context, cluster *session.Session, n nodeSession) error {
	node, err := cluster.FindNode(ctx, n.node)
	if err != nil {
		return err
	}
	if n.Shell != nil {
		if err := checkRemoteShell(ctx, cluster, n.node); err != nil {
			return err
		}
	}
	if n.Reboot != nil && !n.Reboot.Force {
		if err := checkSiteStaysUpDuringPoolRun(ctx, cluster.API, node); err != nil {
			return err
		}
	}
	links := s.newLinkClient(cluster.StoredRecord)
	defer links.close()
	linked, err := links.find(ctx, node)
	if err != nil {
		return err
	}
	if pool := node.Labels[openyurt.NodePoolLabel]; pool != "" {
		history.NotePools(ctx, pool)
	}
	run := func(ctx context.Context) error {
		history.Begin(ctx)
		request := n.Request
		request.Client = "" // The user's USER@HOST is only for the history.
		err := linked.Run(ctx, request, remote.Streams{Frames: n.input, Stdout: n.out.Stdout(), Stderr: n.out.Stderr()})
		if errors.Is(err, remote.ErrConnectionLost) {
			return fmt.Errorf("node %s: %w\nits network has failed, or its yurt-node has restarted; try again", n.node, remote.ErrConnectionLost)
		}
		return err
	}
	if n.Reboot != nil && isControlPlane(cluster.StoredRecord, n.node) {
		return s.rebootControlPlane(ctx, cluster, n, linked.BootID, run)
	}
	return run(ctx)
}

// repeat calls work at each interval. stop waits for a call that is running.
func repeat(interval time.Duration, work func()) (stop func()) {
	stopped := make(chan struct{})
	var running sync.WaitGroup
	running.Go(func() {
		for ticks := time.Tick(interval); ; {
			select {
			case <-stopped:
				return
			case <-ticks:
				work()
			}
		}
	})
	return func() { close(stopped); running.Wait() }
}
