package netcleanup

import (
	"context"
	"fmt"

	"github.com/yurtadm/yurtadm/pkg/internal/node/cri"
)

// ListPods lists the pods that a kubelet created in the container runtime at socket.
func ListPods(ctx context.Context, socket string) ([]Leftover, error) {
	runtime := cri.New(socket)
	sandboxes, err := runtime.ListSandboxes(ctx)
	if err != nil {
		return nil, fmt.Errorf("list the pods at %s: %w\nstart the host's container runtime", socket, err)
	}
	var found []Leftover
	for _, sandbox := range sandboxes {
		found = append(found, Leftover{"pod " + sandbox.Pod, func() error {
			if err := runtime.StopSandbox(ctx, sandbox.ID); err != nil {
				return err
			}
			return runtime.RemoveSandbox(ctx, sandbox.ID)
		}})
	}
	return found, nil
}
