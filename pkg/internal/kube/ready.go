package kube

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// NodeReadyCondition returns a node's Ready condition, which is Unknown until the kubelet has reported.
func NodeReadyCondition(node *corev1.Node) corev1.NodeCondition {
	for _, condition := range node.Status.Conditions {
		if condition.Type == corev1.NodeReady {
			return condition
		}
	}
	return corev1.NodeCondition{Status: corev1.ConditionUnknown, Message: "the kubelet has not reported yet"}
}

// CheckPodReady returns nil for a pod that is Ready, and otherwise the reason why it is not.
func CheckPodReady(pod *corev1.Pod) error {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodReady && condition.Status == corev1.ConditionTrue {
			return nil
		}
	}
	for _, container := range append(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses...) {
		if waiting := container.State.Waiting; waiting != nil {
			return fmt.Errorf("pod %s: %s", pod.Name, strings.TrimSpace(waiting.Reason+" "+waiting.Message))
		}
	}
	return fmt.Errorf("pod %s is %s and not Ready", pod.Name, pod.Status.Phase)
}

// Crashed reports whether a container has exited with an error. A container that was running when its host went down
// has not crashed, although containerd gives it the exit code 255, with the reason Unknown.
func Crashed(state corev1.ContainerState) bool {
	return state.Terminated != nil && state.Terminated.ExitCode != 0 && state.Terminated.Reason != "Unknown"
}
