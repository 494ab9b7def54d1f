package netpol

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// IsPodNetwork reports whether a pod runs yurtadm's pod network.
func IsPodNetwork(pod *corev1.PodSpec) bool {
	return slices.ContainsFunc(pod.Containers, runsPodNetwork)
}

// Enforces reports whether a pod runs a version of that pod network that enforces NetworkPolicies.
func Enforces(pod *corev1.PodSpec) bool {
	return slices.ContainsFunc(pod.Containers, func(c corev1.Container) bool {
		return runsPodNetwork(c) && (slices.Contains(c.Args, "--"+nodeconfig.PolicyFlag) || slices.Contains(c.Args, "--"+nodeconfig.PolicyFlag+"=true"))
	})
}

func runsPodNetwork(c corev1.Container) bool {
	return slices.Equal(c.Command, []string{nodeconfig.YurtNodePath, "network"})
}
