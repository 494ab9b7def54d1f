// Package pods has what the reconcilers of daemons and of applications share: reading a pod's state.
package pods

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/kube"
	"github.com/yurtadm/yurtadm/pkg/internal/rollout"
)

// Observe returns a pod's state for the code that plans a rollout, without its DaemonSet and revision.
func Observe(in *corev1.Pod) rollout.Pod {
	observed := rollout.Pod{Name: in.Name, Created: in.CreationTimestamp.Time, ReadyChangedAt: in.CreationTimestamp.Time, Terminating: in.DeletionTimestamp != nil}
	problem := in.Status.Message
	for _, c := range in.Status.Conditions {
		switch {
		case c.Type == corev1.PodReady:
			observed.Ready, observed.ReadyChangedAt = c.Status == corev1.ConditionTrue, clampTime(c.LastTransitionTime.Time, observed.Created)
		case c.Type == corev1.PodScheduled && c.Status == corev1.ConditionFalse:
			problem = "it is not scheduled: " + c.Message
		}
	}
	observed.Pulled = len(in.Status.ContainerStatuses) > 0
	for _, c := range slices.Concat(in.Status.InitContainerStatuses, in.Status.ContainerStatuses) {
		problem = cmp.Or(problem, readContainerStatus(&observed, &c))
	}
	if !observed.Ready {
		observed.Problem = fmt.Sprintf("%.500s", problem)
	}
	return observed
}

// clampTime limits a time from a node's clock to the range from the pod's creation until now.
func clampTime(reported, created time.Time) time.Time {
	switch now := time.Now(); {
	case reported.After(now):
		return now
	case reported.Before(created):
		return created
	}
	return reported
}

// readContainerStatus adds a container's state to observed, and returns the container's problem, if any.
func readContainerStatus(observed *rollout.Pod, c *corev1.ContainerStatus) string {
	observed.Restarts = max(observed.Restarts, c.RestartCount)
	switch waiting, terminated := c.State.Waiting, c.State.Terminated; {
	case terminated != nil && terminated.ExitCode != 0:
		observed.CrashLooping = observed.CrashLooping || (kube.Crashed(c.State) && c.RestartCount > 0)
		return describeExit(c.Name, terminated)
	case waiting == nil && !c.Ready:
		return fmt.Sprintf("container %s is running but not ready", c.Name)
	case waiting == nil:
		return ""
	}

	switch c.State.Waiting.Reason {
	case "ContainerCreating", "PodInitializing", "":
		observed.Pulled = false
		return ""
	case "CrashLoopBackOff":
		observed.CrashLooping = true
		if last := c.LastTerminationState.Terminated; last != nil {
			return describeExit(c.Name, last)
		}
	case "CreateContainerConfigError", "CreateContainerError", "RunContainerError", "ImageVolumeMountFailed":
		// A kubelet reports these only after it has pulled the images.
	case "ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "ImageInspectError", "RegistryUnavailable", "SignatureValidationFailed":
		observed.Pulled, observed.PullFailed = false, true
	default:
		observed.Pulled = false
	}
	if c.State.Waiting.Message == "" {
		return c.State.Waiting.Reason
	}
	return c.State.Waiting.Reason + ": " + c.State.Waiting.Message
}

func describeExit(container string, terminated *corev1.ContainerStateTerminated) string {
	text := fmt.Sprintf("container %s exited with status %d", container, terminated.ExitCode)
	if words := strings.Fields(terminated.Message); len(words) > 0 {
		text += ": " + strings.Join(words, " ")
	}
	return text
}
