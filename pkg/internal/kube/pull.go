package kube

import (
	"strconv"

	corev1 "k8s.io/api/core/v1"
)

// pauseUser is the user that the pause image runs as.
const pauseUser = 65535

// PullSpec returns a pod that pre-pulls images for a workload's pod. It mounts them and does not run them. It needs no
// more privileges than the workload's own pod, so a namespace that admits one admits the other.
func PullSpec(workload *corev1.PodSpec, images []corev1.ImageVolumeSource, pauseImage string) corev1.PodSpec {
	workload = workload.DeepCopy()
	container := corev1.Container{
		Name: "pull", Image: pauseImage, ImagePullPolicy: corev1.PullIfNotPresent,
		SecurityContext: &corev1.SecurityContext{
			AllowPrivilegeEscalation: new(false),
			Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
			RunAsNonRoot:             new(true),
			RunAsUser:                new(int64(pauseUser)),
			SeccompProfile:           &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
		},
	}
	var volumes []corev1.Volume
	for i, image := range images {
		name := "image-" + strconv.Itoa(i)
		volumes = append(volumes, corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{Image: &image}})
		container.VolumeMounts = append(container.VolumeMounts, corev1.VolumeMount{Name: name, MountPath: "/images/" + name, ReadOnly: true})
	}
	return corev1.PodSpec{
		Containers:                    []corev1.Container{container},
		Volumes:                       volumes,
		AutomountServiceAccountToken:  new(false),
		EnableServiceLinks:            new(false),
		TerminationGracePeriodSeconds: new(int64(1)),
		HostNetwork:                   workload.HostNetwork,
		ImagePullSecrets:              workload.ImagePullSecrets,
		PriorityClassName:             workload.PriorityClassName,
		RuntimeClassName:              workload.RuntimeClassName,
		ServiceAccountName:            workload.ServiceAccountName,
		Tolerations:                   workload.Tolerations,
	}
}
