// Package containerorder repairs pods after the clock has gone back. The kubelet takes the container with the latest
// creation time for a pod's current one. If that is an earlier attempt, the kubelet creates the next attempt again
// and again, and fails with "failed to reserve container name" (kubernetes/kubernetes#135762).
package containerorder

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/node/cri"
)

const period = 10 * time.Second

// Run removes the containers that hide a later attempt, until ctx ends.
func Run(ctx context.Context, runtime cri.Runtime, log *slog.Logger) {
	for ticks := time.Tick(period); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
		containers, _ := runtime.ListContainers(ctx) // The kubelet reports a runtime that is down.
		for _, container := range outOfOrder(containers) {
			if err := runtime.RemoveContainer(ctx, container.ID); err != nil {
				log.Warn("cannot remove a container that was created before the clock went back", "container", container.Name, "id", container.ID, "cause", err)
			} else {
				log.Info("removed a container that was created before the clock went back", "container", container.Name, "id", container.ID)
			}
		}
	}
}

// outOfOrder returns the stopped containers that seem newer than a later attempt. A last attempt is never among
// them: the kubelet would run a finished container again if it were gone.
func outOfOrder(containers []cri.Container) (found []cri.Container) {
	for _, earlier := range containers {
		if !earlier.Running && slices.ContainsFunc(containers, func(later cri.Container) bool {
			return later.PodUID == earlier.PodUID && later.Name == earlier.Name && later.Attempt > earlier.Attempt && later.Created.Before(earlier.Created)
		}) {
			found = append(found, earlier)
		}
	}
	return found
}
