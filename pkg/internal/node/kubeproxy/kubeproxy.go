// Package kubeproxy restarts the host's kube-proxy, which writes all its rules and reads its Node only when it starts.
package kubeproxy

import (
	"context"
	"errors"

	"github.com/yurtadm/yurtadm/pkg/internal/node/cri"
)

const (
	// Table is kube-proxy's nftables table.
	Table = "kube-proxy"
	// Chain has rules once kube-proxy has written those of the Services.
	Chain = "nat-prerouting"
)

// Restart removes kube-proxy's containers, and the kubelet starts a new one, also while it is offline. A container
// that was only stopped would count as a crash, and the kubelet would wait up to five minutes. The rules stay in
// effect meanwhile.
func Restart(ctx context.Context, runtime cri.Runtime) error {
	sandboxes, err := runtime.ListSandboxes(ctx)
	if err != nil {
		return err
	}
	containers, err := runtime.ListContainers(ctx)
	for _, sandbox := range sandboxes {
		for _, container := range containers {
			if sandbox.KubeSystemAppLabel == "kube-proxy" && container.SandboxID == sandbox.ID {
				err = errors.Join(err, runtime.RemoveContainer(ctx, container.ID))
			}
		}
	}
	return err
}
