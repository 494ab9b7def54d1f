package netpol

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

// StripPod returns only the fields that this package reads.
func StripPod(pod *corev1.Pod) *corev1.Pod {
	stripped := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID, ResourceVersion: pod.ResourceVersion, Labels: pod.Labels},
		Spec:       corev1.PodSpec{NodeName: pod.Spec.NodeName, HostNetwork: pod.Spec.HostNetwork},
		Status:     corev1.PodStatus{Phase: pod.Status.Phase, PodIP: pod.Status.PodIP},
	}
	if hash, isMirror := pod.Annotations[corev1.MirrorPodAnnotationKey]; isMirror {
		metav1.SetMetaDataAnnotation(&stripped.ObjectMeta, corev1.MirrorPodAnnotationKey, hash)
	}
	if ports := namedPorts(pod); len(ports) > 0 {
		stripped.Spec.Containers = []corev1.Container{{Ports: ports}}
	}
	return stripped
}

// isOnPodNetwork is false for a pod that has ended, because another pod may have the address in its status.
func isOnPodNetwork(pod *corev1.Pod) bool {
	return pod.Spec.NodeName != "" && !pod.Spec.HostNetwork && pod.Status.Phase != corev1.PodSucceeded && pod.Status.Phase != corev1.PodFailed
}

func namedPorts(pod *corev1.Pod) (ports []corev1.ContainerPort) {
	sidecars := lists.Filter(pod.Spec.InitContainers, func(c corev1.Container) bool {
		return c.RestartPolicy != nil && *c.RestartPolicy == corev1.ContainerRestartPolicyAlways
	})
	for _, container := range slices.Concat(pod.Spec.Containers, sidecars) {
		ports = append(ports, lists.Filter(container.Ports, func(p corev1.ContainerPort) bool { return p.Name != "" })...)
	}
	return ports
}

// parseSelector returns a selector that matches nothing if it is nil or invalid.
func parseSelector(selector *metav1.LabelSelector) labels.Selector {
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	if err != nil {
		return labels.Nothing()
	}
	return parsed
}

func nameOf(policy *networkingv1.NetworkPolicy) string { return policy.Namespace + "/" + policy.Name }

// Coverage is a policy and the nodes with pods that it selects.
type Coverage struct {
	*networkingv1.NetworkPolicy
	Nodes []string
}

// CoverageOf returns each policy's coverage, in the order of policies.
func CoverageOf(policies []networkingv1.NetworkPolicy, pods []corev1.Pod) []Coverage {
	inNamespace := map[string][]*corev1.Pod{}
	for i := range pods {
		if pod := &pods[i]; isOnPodNetwork(pod) {
			inNamespace[pod.Namespace] = append(inNamespace[pod.Namespace], pod)
		}
	}
	all := make([]Coverage, len(policies))
	for i := range policies {
		var nodes []string
		selector := parseSelector(&policies[i].Spec.PodSelector)
		for _, pod := range inNamespace[policies[i].Namespace] {
			if selector.Matches(labels.Set(pod.Labels)) {
				nodes = append(nodes, pod.Spec.NodeName)
			}
		}
		slices.Sort(nodes)
		all[i] = Coverage{&policies[i], slices.Compact(nodes)}
	}
	return all
}
