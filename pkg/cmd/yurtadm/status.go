package yurtadm

import (
	"bytes"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

func newStatusCommand() *cobra.Command {
	var (
		t target
		f format
	)
	cmd := &cobra.Command{
		Use:     "status",
		Short:   "Show control planes, etcd, nodes, pools and each pool's versions",
		Example: "  yurtadm status\n  yurtadm status --cluster shops -o json",
		Args:    cobra.NoArgs,
		RunE: t.run(func(cmd *cobra.Command, c *cluster.Cluster, _ []string) error {
			status, err := c.Status(cmd.Context())
			if err != nil {
				return err
			}
			return show(cmd, f, status, printStatus)
		}),
	}
	bindSSH(cmd.Flags(), &t.SSH)
	t.bind(cmd)
	f.bind(cmd)
	return cmd
}

func printStatus(out io.Writer, s *cluster.Status) error {
	var sections [][]byte
	if s.Image != nil {
		sections = append(sections, fmt.Appendf(nil, "Cluster %s, image %s (%.19s)\n", s.Name, s.Image.Name, s.Image.Digest))
	}
	for _, rows := range [][][]string{controlPlaneRows(s), etcdRows(s), nodeRows(s), poolRows(s.Pools), daemonRows(s)} {
		if len(rows) == 1 {
			continue
		}
		var table bytes.Buffer
		if err := ui.Table(&table, rows); err != nil {
			return err
		}
		sections = append(sections, table.Bytes())
	}
	for _, warning := range s.Warnings {
		sections = append(sections, []byte("Warning: "+warning+"\n"))
	}
	_, err := out.Write(bytes.Join(sections, []byte("\n")))
	return err
}

func either(condition bool, yes, no string) string {
	if condition {
		return yes
	}
	return no
}

func controlPlaneRows(s *cluster.Status) [][]string {
	rows := [][]string{{"CONTROL PLANE", "ADDRESS", "API SERVER"}}
	for _, plane := range s.ControlPlanes {
		rows = append(rows, []string{plane.Node, plane.Address, either(plane.Ready, "ready", plane.Problem)})
	}
	return rows
}

func etcdRows(s *cluster.Status) [][]string {
	rows := [][]string{{"ETCD MEMBER", "ROLE", "VERSION", "HEALTH"}}
	for _, member := range s.Etcd {
		role := either(member.Leader, "leader", either(member.Voting, "voter", either(member.Healthy, "learner", "")))
		rows = append(rows, []string{member.Name, role, member.Version, either(member.Healthy, "healthy", member.Problem)})
	}
	return rows
}

func nodeRows(s *cluster.Status) [][]string {
	rows := [][]string{{"NODE", "ADDRESS", "POOL", "STATE", "KUBELET"}}
	for _, node := range s.Nodes {
		state := either(node.Ready, "Ready", either(node.Offline, "offline", "NotReady"))
		rows = append(rows, []string{node.Name, node.Address, node.Pool, state, node.Kubelet})
	}
	return rows
}

func daemonRows(s *cluster.Status) [][]string {
	rows := [][]string{{"POOL", "DAEMON", "VERSION", "ROLLOUT", "READY PODS"}}
	for _, pool := range s.Pools {
		for _, daemon := range pool.Daemons {
			var running []string
			for _, v := range daemon.Running {
				running = append(running, fmt.Sprintf("%d/%d", v.Ready, v.Pods)+either(v.Version == daemon.Version, "", " on "+v.Version))
			}
			rows = append(rows, []string{pool.Name, daemon.Name, daemon.Version, string(daemon.Phase), strings.Join(running, ", ")})
		}
	}
	return rows
}
