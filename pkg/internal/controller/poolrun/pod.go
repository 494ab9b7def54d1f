package poolrun

import (
	"cmp"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/controller/pods"
	"github.com/yurtadm/yurtadm/pkg/internal/rollout"
	"github.com/yurtadm/yurtadm/pkg/internal/script"
)

const (
	program   = "/usr/local/bin/yurt-node"
	secretDir = "/script"
	// maxRestarts is the restart count at which a crashing pod has failed. It allows for a power failure, and for a
	// script that restarts the container runtime.
	maxRestarts = 4
)

func needsPod(status v1alpha1.NodeRunStatus) bool {
	return status.Phase == v1alpha1.NodeRunRunning || status.Phase == v1alpha1.NodeRunRebooting
}

func podName(run *v1alpha1.PoolRun, status v1alpha1.NodeRunStatus) string {
	return fmt.Sprintf("%s-%d-%s", run.NodeRunName(status.Node), status.Retries, strings.ToLower(string(status.Phase)))
}

// newMeta does not block the owner's deletion, which would need another permission.
func newMeta(run *v1alpha1.PoolRun, namespace, name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Namespace: namespace, Name: name, Labels: map[string]string{v1alpha1.PoolRunLabel: run.Name},
		OwnerReferences: []metav1.OwnerReference{{APIVersion: v1alpha1.GroupVersion.String(), Kind: "PoolRun", Name: run.Name, UID: run.UID, Controller: new(true)}},
	}
}

// newPod returns the pod for a node's phase. It can run any number of times, because yurt-node does not repeat a
// script or a reboot on its host.
func newPod(run *v1alpha1.PoolRun, status v1alpha1.NodeRunStatus, image string) *corev1.Pod {
	container := corev1.Container{
		Name: "run", Image: image, ImagePullPolicy: corev1.PullIfNotPresent, TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
		SecurityContext: &corev1.SecurityContext{Privileged: new(true), RunAsUser: new(int64(0))},
		// The host's systemctl is looked up in it.
		Env: []corev1.EnvVar{{Name: "PATH", Value: "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}},
	}
	var volumes []corev1.Volume
	if status.Phase == v1alpha1.NodeRunRebooting {
		container.Command = []string{program, "reboot-once", "--", status.BootID}
	} else {
		container.Command = []string{
			program, "run-script", "--id=" + string(run.UID), fmt.Sprint("--retries=", status.Retries),
			fmt.Sprintf("--timeout=%ds", run.Spec.Script.TimeoutSeconds), "--secret=" + secretDir, "--digest=" + run.Spec.Script.Digest,
		}
		container.VolumeMounts = []corev1.VolumeMount{{Name: "script", MountPath: secretDir, ReadOnly: true}}
		volumes = []corev1.Volume{{Name: "script", VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: run.Name, DefaultMode: new(int32(0o400))}}}}
	}
	return &corev1.Pod{ObjectMeta: newMeta(run, v1alpha1.PoolRunNamespace, podName(run, status)), Spec: corev1.PodSpec{
		NodeName: status.Node, Containers: []corev1.Container{container}, Volumes: volumes, RestartPolicy: corev1.RestartPolicyOnFailure,
		HostPID: true, HostNetwork: true, AutomountServiceAccountToken: new(false), EnableServiceLinks: new(false),
		// The kubelet admits a critical pod also under disk pressure, which the script may be meant to fix.
		PriorityClassName: "system-node-critical", Tolerations: []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
		TerminationGracePeriodSeconds: new(int64(10)),
	}}
}

func observePod(pod *corev1.Pod) rollout.RunPod {
	if pod == nil {
		return rollout.RunPod{Problem: "its pod has not been created"}
	}
	if len(pod.Status.ContainerStatuses) > 0 {
		switch state := pod.Status.ContainerStatuses[0].State; {
		case state.Running != nil:
			return rollout.RunPod{}
		case state.Terminated != nil && state.Terminated.ExitCode == 0:
			report := script.ParseReport(state.Terminated.Message)
			return rollout.RunPod{Result: &rollout.ScriptResult{ExitStatus: report.ExitStatus, Error: report.Error, BootID: report.BootID, Output: report.Output}}
		}
	}
	observed := pods.Observe(pod)
	return rollout.RunPod{Problem: cmp.Or(observed.Problem, "its pod has not started"), KeepsFailing: observed.CrashLooping && observed.Restarts >= maxRestarts}
}
