package yurtadm

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/delegate"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/status"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

func newStatusCommand() *cobra.Command {
	var (
		conn            connectionFlags
		view            statusView
		watch, exitCode bool
	)
	cmd := &cobra.Command{
		Use:     "status",
		Short:   "Show the cluster's problems, control planes, etcd members, nodes and the versions in each pool",
		Example: "  yurtadm status --watch\n  yurtadm status --pool hangzhou\n  yurtadm status --cluster shops -o json",
		Args:    cobra.NoArgs,
		PreRunE: func(*cobra.Command, []string) error { return view.validate() },
		RunE: conn.withSession(func(cmd *cobra.Command, s *session.Session, _ []string) error {
			if watch {
				return watchStatus(cmd, &view, s)
			}
			found, err := delegate.CheckStatus(cmd.Context(), s)
			if err != nil {
				return err
			}
			if err := view.print(cmd.OutOrStdout(), found); err != nil {
				return err
			}
			if exitCode && len(found.Problems) > 0 {
				return exitError{errors.New("the cluster has " + ui.Count(len(found.Problems), "problem")), exitDriftOrProblem}
			}
			return nil
		}),
	}
	cmd.Flags().BoolVarP(&watch, "watch", "w", false, "print the status again whenever it changes, until interrupted")
	cmd.Flags().BoolVar(&exitCode, "exit-code", false, "exit 2 if the cluster has a problem, also in a pool that is not shown")
	cmd.MarkFlagsMutuallyExclusive("watch", "exit-code")
	bindSSH(cmd.Flags(), &conn.SSH)
	conn.bind(cmd)
	view.bind(cmd)
	return cmd
}

// watchStatus keeps running while the API is unreachable, because users often watch the status during an outage.
func watchStatus(cmd *cobra.Command, view *statusView, s *session.Session) error {
	ctx := cmd.Context()
	for shown, inspected := "", time.Now(); ; {
		// The session caches what it read from each host at the SSH login.
		if time.Since(inspected) > 30*time.Second {
			s.Reinspect(ctx)
			inspected = time.Now()
		}
		var page bytes.Buffer
		err := view.print(&page, delegate.RecheckStatus(ctx, s))
		if view.format != "json" {
			page.WriteString("\n")
		}
		if err == nil && ctx.Err() == nil && page.String() != shown {
			shown, err = page.String(), ui.Repaint(cmd.OutOrStdout(), page.Bytes())
		}
		if err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(2 * time.Second):
		}
	}
}

func printStatus(out io.Writer, s *status.Status) error {
	return printStatusWith(out, s, nodeRows(s), poolRows(s.Pools))
}

func printStatusWith(out io.Writer, s *status.Status, nodes, pools [][]string) error {
	var summary bytes.Buffer
	if s.Image != nil {
		fmt.Fprintf(&summary, "Cluster %s, image %s (%.19s)\n", s.Name, s.Image.Name, s.Image.Digest)
	}
	for _, problem := range s.Problems {
		fmt.Fprintln(&summary, "Problem:", problem)
	}
	for _, warning := range s.Warnings {
		fmt.Fprintln(&summary, "Warning:", warning)
	}
	for _, state := range s.Transient {
		fmt.Fprintln(&summary, "Waiting:", state)
	}
	summary.WriteString(closingLines(s))
	sections := [][]byte{summary.Bytes()}
	for _, rows := range [][][]string{controlPlaneRows(s), etcdRows(s), nodes, pools, versionRows(s)} {
		if len(rows) == 1 {
			continue
		}
		var table bytes.Buffer
		if err := ui.Table(&table, rows); err != nil {
			return err
		}
		sections = append(sections, table.Bytes())
	}
	_, err := out.Write(bytes.Join(sections, []byte("\n")))
	return err
}

func ifElse(condition bool, ifTrue, ifFalse string) string {
	if condition {
		return ifTrue
	}
	return ifFalse
}

func controlPlaneRows(s *status.Status) [][]string {
	rows := [][]string{{"CONTROL PLANE", "ADDRESS", "API SERVER"}}
	for _, controlPlane := range s.ControlPlanes {
		rows = append(rows, []string{controlPlane.Node, controlPlane.Address, ifElse(controlPlane.Ready, "ready", "not ready")})
	}
	return rows
}

func etcdRows(s *status.Status) [][]string {
	rows := [][]string{{"ETCD MEMBER", "ROLE", "VERSION", "HEALTH"}}
	for _, member := range s.Etcd {
		role := ifElse(member.Leader, "leader", ifElse(member.Voting, "voter", ifElse(member.Healthy, "learner", "")))
		health := ifElse(member.Unknown, "unknown", ifElse(member.Healthy, "healthy", "unhealthy"))
		rows = append(rows, []string{member.Name, role, member.Version, health})
	}
	return rows
}

// nodeRows lists no nodes for a large cluster, where the problems and the pools' counts summarize them.
func nodeRows(s *status.Status) [][]string {
	rows := allNodeRows(s)
	if len(s.Nodes) > maxListedNodes {
		return rows[:1]
	}
	return rows
}

func allNodeRows(s *status.Status) [][]string {
	rows := [][]string{{"NODE", "ADDRESS", "POOL", "STATE", "KUBELET"}}
	for _, node := range s.Nodes {
		state := ifElse(node.Ready, "Ready", ifElse(node.Offline, "offline", "NotReady"))
		rows = append(rows, []string{node.Name, node.Address, node.Pool, state, node.Kubelet})
	}
	return rows
}

// versionRows has a row for each pool, and a column for each daemon and then for each application.
func versionRows(s *status.Status) [][]string {
	var daemons, applications []string
	for _, pool := range s.Pools {
		for _, d := range pool.Daemons {
			daemons = append(daemons, d.Name+" "+d.Namespace)
		}
		for _, application := range pool.Applications {
			applications = append(applications, applicationPrefix+application.Name)
		}
	}
	slices.Sort(daemons)
	slices.Sort(applications)
	daemons = slices.Compact(append(daemons, applications...))
	rows := [][]string{{"POOL"}}
	for _, key := range daemons {
		rows[0] = append(rows[0], strings.Fields(key)[0])
	}
	for _, pool := range s.Pools {
		row := make([]string, len(daemons))
		for _, d := range pool.Daemons {
			row[slices.Index(daemons, d.Name+" "+d.Namespace)] = versionCell(d)
		}
		for _, application := range pool.Applications {
			row[slices.Index(daemons, applicationPrefix+application.Name)] = applicationCell(application)
		}
		rows = append(rows, append([]string{pool.Name}, row...))
	}
	return rows
}

// versionCell returns a pool's target version, and how the running pods differ from it.
func versionCell(d status.DaemonStatus) string {
	var notes []string
	if d.Phase != apps.PhaseDone && d.Phase != "" {
		notes = append(notes, string(d.Phase))
	}
	for _, v := range d.Running {
		if v.Version != d.Version {
			notes = append(notes, fmt.Sprintf("%d on %s", v.Pods, v.Version))
		} else if v.Ready < v.Pods {
			notes = append(notes, fmt.Sprintf("%d/%d ready", v.Ready, v.Pods))
		}
	}
	if len(notes) == 0 {
		return d.Version
	}
	return d.Version + " (" + strings.Join(notes, ", ") + ")"
}

// applicationCell returns a pool's target version, and how its release differs from that.
func applicationCell(a status.ApplicationStatus) string {
	switch {
	case a.Phase == apps.PhaseDone:
		return a.Version
	case a.Installed == a.Version:
		return fmt.Sprintf("%s (%s)", a.Version, a.Phase)
	}
	return fmt.Sprintf("%s (%s, on %s)", a.Version, a.Phase, a.Installed)
}
