package staticpod

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/host"
)

// fakeContainerd imitates the output of ctr. A container's id is its name, an underscore and anything.
type fakeContainerd struct {
	host.Host
	statuses map[string]string
	signals  []string
}

func (d *fakeContainerd) Run(_ context.Context, cmd host.Command) error {
	args := cmd.Args[3:] // These follow "ctr --namespace k8s.io".
	if args[1] == "kill" {
		d.signals, d.statuses[args[4]] = append(d.signals, args[3]+" "+args[4]), "STOPPED"
		return &host.ExitError{Program: "ctr", Status: 1, Stderr: "process already finished"}
	}
	if args[0] == "tasks" {
		fmt.Fprintln(cmd.Stdout, "TASK    PID    STATUS    ")
	}
	for id, status := range d.statuses {
		name, _, _ := strings.Cut(id, "_")
		if args[0] == "tasks" {
			fmt.Fprintln(cmd.Stdout, id, "    42    ", status)
		} else if slices.ContainsFunc(args[3:], func(filter string) bool { return strings.Contains(filter, "=="+name+",") }) {
			fmt.Fprintln(cmd.Stdout, id)
		}
	}
	return nil
}

func TestOnlyRunningStaticPodContainersAreSignalled(t *testing.T) {
	runtime := &fakeContainerd{statuses: map[string]string{
		"etcd_1": "STOPPED", "etcd_2": "RUNNING", "kube-apiserver_1": "RUNNING", "kube-scheduler_1": "RUNNING", "coredns_1": "RUNNING",
	}}
	controlPlane := ControlPlane{Conn: runtime}
	all, running, err := controlPlane.listContainers(t.Context(), Etcd)
	require.NoError(t, err)
	require.ElementsMatch(t, []string{"etcd_1", "etcd_2"}, all)
	require.Equal(t, []string{"etcd_2"}, running)

	require.NoError(t, controlPlane.terminate(t.Context(), Scheduler))
	require.NoError(t, controlPlane.KillAll(t.Context()))
	require.ElementsMatch(t, []string{"SIGTERM kube-scheduler_1", "SIGKILL etcd_2", "SIGKILL kube-apiserver_1"}, runtime.signals)
}
