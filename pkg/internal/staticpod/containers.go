package staticpod

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/await"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// stopLimit is how long a container may take to exit.
const stopLimit = 2 * time.Minute

// ctr asks containerd, as the API may be what is down. Its socket is only for root, whom SSH need not
// log in as, and ctr is the one client that the programs of every release have.
func (c ControlPlane) ctr(ctx context.Context, args ...string) (string, error) {
	out, err := host.Output(ctx, c.Conn, host.Cmd(append([]string{nodeconfig.ProgramDir + "ctr", "--namespace", "k8s.io"}, args...)...))
	return string(out), err
}

// containers returns the ids of the pods' containers, and of those among them that run.
func (c ControlPlane) containers(ctx context.Context, pods ...Pod) (all, running []string, err error) {
	filters := lists.Map(pods, func(p Pod) string {
		return fmt.Sprintf(`labels."io.kubernetes.container.name"==%s,labels."io.kubernetes.pod.namespace"==kube-system`, p)
	})
	ids, err := c.ctr(ctx, append([]string{"containers", "list", "--quiet"}, filters...)...)
	if err != nil {
		return nil, nil, err
	}
	all = strings.Fields(ids)
	tasks, err := c.ctr(ctx, "tasks", "list")
	for line := range strings.Lines(tasks) {
		// The columns are TASK, PID and STATUS.
		if task := strings.Fields(line); len(task) >= 3 && task[2] == "RUNNING" && slices.Contains(all, task[0]) {
			running = append(running, task[0])
		}
	}
	return all, running, err
}

// signal passes over a container that has just exited. The wait that follows finds any other failure.
func (c ControlPlane) signal(ctx context.Context, signal string, ids []string) error {
	for _, id := range ids {
		_, err := c.ctr(ctx, "tasks", "kill", "--signal", signal, id)
		if _, refused := errors.AsType[*host.ExitError](err); err != nil && !refused {
			return err
		}
	}
	return nil
}

// terminate ends the pod's container. While its manifest is there, the kubelet starts another.
func (c ControlPlane) terminate(ctx context.Context, p Pod) error {
	_, signalled, err := c.containers(ctx, p)
	if err == nil {
		err = c.signal(ctx, "SIGTERM", signalled)
	}
	if err != nil {
		return err
	}
	return await.Until(ctx, string(p)+" to stop", stopLimit, func(ctx context.Context) error {
		_, running, err := c.containers(ctx, p)
		if slices.ContainsFunc(running, func(id string) bool { return slices.Contains(signalled, id) }) {
			return errors.New("it still runs")
		}
		return err
	})
}

// KillAll ends the containers of all static pods at once. The kubelet must have been stopped.
func (c ControlPlane) KillAll(ctx context.Context) error {
	return await.Until(ctx, "the static pods to stop", stopLimit, func(ctx context.Context) error {
		_, running, err := c.containers(ctx, All()...)
		if err != nil || len(running) == 0 {
			return err
		}
		return cmp.Or(c.signal(ctx, "SIGKILL", running), fmt.Errorf("the container %s still runs after SIGKILL: reboot the host", running[0]))
	})
}
