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

// stopTimeout is how long a container may take to exit.
const stopTimeout = 2 * time.Minute

// ctr queries containerd directly, because the API server may be down. The socket is accessible only to root,
// and the SSH user may not be root. ctr is the only client that every release includes.
func (c ControlPlane) ctr(ctx context.Context, args ...string) (string, error) {
	out, err := host.Output(ctx, c.Conn, host.Cmd(append([]string{nodeconfig.ProgramDir + "ctr", "--namespace", "k8s.io"}, args...)...))
	return string(out), err
}

// listContainers returns the ids of the pods' containers, and the ids of the running ones.
func (c ControlPlane) listContainers(ctx context.Context, pods ...Pod) (all, running []string, err error) {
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

// signal ignores a container that has just exited. The wait that follows detects any other failure.
func (c ControlPlane) signal(ctx context.Context, signal string, ids []string) error {
	for _, id := range ids {
		_, err := c.ctr(ctx, "tasks", "kill", "--signal", signal, id)
		if _, ctrFailed := errors.AsType[*host.ExitError](err); err != nil && !ctrFailed {
			return err
		}
	}
	return nil
}

// terminate stops the pod's container. While its manifest exists, the kubelet starts another.
func (c ControlPlane) terminate(ctx context.Context, p Pod) error {
	_, signalled, err := c.listContainers(ctx, p)
	if err == nil {
		err = c.signal(ctx, "SIGTERM", signalled)
	}
	if err != nil {
		return err
	}
	return await.Until(ctx, string(p)+" to stop", stopTimeout, func(ctx context.Context) error {
		_, running, err := c.listContainers(ctx, p)
		if slices.ContainsFunc(running, func(id string) bool { return slices.Contains(signalled, id) }) {
			return errors.New("it is still running")
		}
		return err
	})
}

// KillAll kills the containers of all static pods at once. The kubelet must have been stopped.
func (c ControlPlane) KillAll(ctx context.Context) error {
	return await.Until(ctx, "the static pods to stop", stopTimeout, func(ctx context.Context) error {
		_, running, err := c.listContainers(ctx, All()...)
		if err != nil || len(running) == 0 {
			return err
		}
		return cmp.Or(c.signal(ctx, "SIGKILL", running), fmt.Errorf("the container %s is still running after SIGKILL: reboot the host", running[0]))
	})
}
