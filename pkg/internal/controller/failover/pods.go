package failover

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/yurtadm/yurtadm/pkg/internal/controller/edge"
)

// isWorkload is false for pods that have ended or were deleted, and for those that each node has for itself.
func isWorkload(pod *corev1.Pod) bool {
	owner := metav1.GetControllerOfNoCopy(pod)
	return pod.DeletionTimestamp == nil && pod.Status.Phase != corev1.PodSucceeded && pod.Status.Phase != corev1.PodFailed &&
		!metav1.HasAnnotation(pod.ObjectMeta, corev1.MirrorPodAnnotationKey) && (owner == nil || owner.Kind != "DaemonSet")
}

// reasonToWait returns why a pod stays on its dead node, or "" if it moves. volumes are those of the pod's claims.
func reasonToWait(pod *corev1.Pod, volumes []corev1.PersistentVolume) string {
	switch owner := metav1.GetControllerOfNoCopy(pod); {
	case slices.ContainsFunc(volumes, isLocal) || writesToHost(pod):
		return "local volume"
	case owner == nil:
		return "no controller"
	case !replacesTerminatingPods(owner):
		return owner.Kind
	case namesItsNode(pod):
		return "pinned to the node"
	case edge.ToleratesUnreachable(pod):
		return "toleration"
	}
	return ""
}

// replacesTerminatingPods is false for a StatefulSet, and for unknown controllers. A deleted pod stays Terminating
// until its node returns, so deleting one of theirs might only restart it then.
func replacesTerminatingPods(owner *metav1.OwnerReference) bool {
	switch schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).GroupKind().String() {
	case "ReplicaSet.apps", "ReplicationController", "Job.batch":
		return true
	}
	return false
}

func isLocal(volume corev1.PersistentVolume) bool {
	return volume.Spec.NodeAffinity != nil || volume.Spec.HostPath != nil || volume.Spec.Local != nil
}

func writesToHost(pod *corev1.Pod) bool {
	for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		for _, mount := range container.VolumeMounts {
			if !mount.ReadOnly && slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == mount.Name && v.HostPath != nil }) {
				return true
			}
		}
	}
	return false
}

// namesItsNode reports whether the pod's template names its node. spec.nodeName has a field manager only if the pod
// was created with it, because the scheduler's binding records none.
func namesItsNode(pod *corev1.Pod) bool {
	return pod.Spec.NodeSelector[corev1.LabelHostname] != "" || slices.ContainsFunc(pod.ManagedFields, func(entry metav1.ManagedFieldsEntry) bool {
		return entry.FieldsV1 != nil && strings.Contains(entry.FieldsV1.GetRawString(), `"f:nodeName"`)
	})
}
