package status

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
	"github.com/yurtadm/yurtadm/pkg/internal/kube"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// crashLoopRestarts is the count from which a failed container is in a crash loop, however briefly
// its pod has been down. Such a pod may be Ready for a moment at each start.
const crashLoopRestarts = 2

// podFault is why a pod is not running. Its code is empty if the fault is reported only for system pods.
type podFault struct {
	code           Code
	reason, detail string
	// container names the container whose log has the cause, if any.
	container    string
	crashLooping bool
}

func (o *observed) checkPods() (findings []Finding) {
	nodes := o.nodesByName()
	for i := range o.pods {
		pod := &o.pods[i]
		if !shouldRun(pod) || kube.CheckPodReady(pod) == nil {
			continue
		}
		f := Finding{Severity: Problem, Node: kube.NodeOfPod(pod), Object: "Pod " + keyOf(pod), subjectKind: "pod", subjectName: keyOf(pod)}
		since, fault := notReadySince(pod), faultOf(pod)
		pastGrace := o.isPastFaultGracePeriod(since) || fault.crashLooping && o.isPastFaultGracePeriod(pod.CreationTimestamp.Time)
		if f.Node != "" && o.nodesListed {
			node := nodes[f.Node]
			if !isReady(node) {
				continue // The node is reported instead.
			}
			f.Pool, pastGrace = poolOf(node), pastGrace && o.isPastFaultGracePeriod(kube.NodeReadyCondition(node).LastTransitionTime.Time)
		}
		f.Pool = cmp.Or(f.Pool, pod.Spec.NodeSelector[openyurt.NodePoolLabel])

		isDaemon := metav1.HasLabel(pod.ObjectMeta, apps.DaemonLabel)
		if f.Code = fault.code; isDaemon || pod.Namespace == metav1.NamespaceSystem {
			f.Code = SystemPodNotRunning
		}
		if f.Code == "" || !pastGrace && !isDaemon {
			continue
		}
		if !pastGrace {
			f.Severity = transient
		}
		f.Since, f.Cause, f.NextStep = timestamp(since), withDetail(fault.reason, fault.detail), fault.nextStep(pod)
		f.groupKey = pod.Namespace + " " + cmp.Or(pod.GenerateName, pod.Name) + " " + fault.reason
		findings = append(findings, f)
	}
	return findings
}

func keyOf(object client.Object) string { return client.ObjectKeyFromObject(object).String() }

// shouldRun is false for pods that have terminated or are terminating, and for those that a rollout watches:
// pods that only pre-pull images or are still downloading programs.
func shouldRun(pod *corev1.Pod) bool {
	switch {
	case pod.DeletionTimestamp != nil, pod.Status.Phase == corev1.PodSucceeded, len(pod.Spec.SchedulingGates) > 0,
		metav1.HasLabel(pod.ObjectMeta, apps.PullLabel), metav1.HasLabel(pod.ObjectMeta, nodeconfig.StagingLabel), isDownloadingPrograms(pod):
		return false
	case pod.Status.Phase == corev1.PodFailed:
		return daemonSetOf(pod) != "" // Other controllers replace a failed pod immediately, and do not delete it.
	}
	return true
}

// isDownloadingPrograms can be true for hours on a slow connection.
func isDownloadingPrograms(pod *corev1.Pod) bool {
	return pod.Namespace == metav1.NamespaceSystem && pod.Labels["app.kubernetes.io/name"] == nodeconfig.ProgramsDaemon &&
		slices.ContainsFunc(pod.Status.InitContainerStatuses, func(c corev1.ContainerStatus) bool { return c.State.Running != nil })
}

func daemonSetOf(pod *corev1.Pod) string {
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil && owner.Kind == "DaemonSet" {
		return owner.Name
	}
	return ""
}

func conditionOf(pod *corev1.Pod, kind corev1.PodConditionType) corev1.PodCondition {
	if found := lists.Find(pod.Status.Conditions, func(c *corev1.PodCondition) bool { return c.Type == kind }); found != nil {
		return *found
	}
	return corev1.PodCondition{}
}

func notReadySince(pod *corev1.Pod) time.Time {
	return cmp.Or(conditionOf(pod, corev1.PodReady).LastTransitionTime, pod.CreationTimestamp).Time
}

func faultOf(pod *corev1.Pod) podFault {
	switch {
	case pod.Status.Phase == corev1.PodFailed:
		return podFault{reason: cmp.Or(pod.Status.Reason, "Failed"), detail: pod.Status.Message}
	case pod.Spec.NodeName == "":
		return podFault{code: WorkloadUnschedulable, reason: "Unschedulable", detail: cmp.Or(conditionOf(pod, corev1.PodScheduled).Message, "no scheduler has processed it")}
	}
	containers := slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses)
	for _, container := range containers {
		if fault := containerFault(container); fault.code != "" {
			return fault
		}
	}
	if running := lists.Find(containers, func(c *corev1.ContainerStatus) bool { return c.State.Running != nil && !c.Ready }); running != nil {
		return podFault{reason: "not Ready", detail: "container " + running.Name + " is running but not ready"}
	}
	if pod.Status.Phase == corev1.PodRunning {
		return podFault{reason: "not Ready", detail: conditionOf(pod, corev1.PodReady).Message}
	}
	return podFault{code: ContainerCreateFailing, reason: "ContainerCreating", detail: "it is waiting for its sandbox, a volume or an image"}
}

func containerFault(c corev1.ContainerStatus) podFault {
	waiting, terminated := c.State.Waiting, c.State.Terminated
	switch {
	case kube.Crashed(c.State), waiting != nil && waiting.Reason == "CrashLoopBackOff":
		fault := podFault{code: WorkloadCrashing, reason: "CrashLoopBackOff", container: c.Name, crashLooping: c.RestartCount >= crashLoopRestarts}
		if c.RestartCount == 0 {
			fault.reason = "Error"
		}
		if last := cmp.Or(terminated, c.LastTerminationState.Terminated); last != nil {
			fault.detail = fmt.Sprintf("container %s exited with code %d (%s), after %s", c.Name, last.ExitCode, last.Reason, ui.Count(int(c.RestartCount), "restart"))
		}
		return fault
	case waiting == nil, waiting.Reason == "ContainerCreating", waiting.Reason == "PodInitializing":
		return podFault{}
	case strings.Contains(waiting.Reason, "Image"), waiting.Reason == "RegistryUnavailable":
		return podFault{code: ImagePullFailing, reason: "cannot pull " + c.Image, detail: withDetail(waiting.Reason, waiting.Message)}
	}
	return podFault{code: ContainerCreateFailing, reason: cmp.Or(waiting.Reason, "Waiting"), detail: waiting.Message}
}

func (f podFault) nextStep(pod *corev1.Pod) string {
	switch {
	case f.container != "":
		return fmt.Sprintf("run kubectl -n %s logs %s -c %s", pod.Namespace, pod.Name, f.container)
	case f.code == ImagePullFailing:
		return "correct the image's name, or add the image to the cluster's image store with yurtadm image add"
	}
	return fmt.Sprintf("run kubectl -n %s describe pod %s", pod.Namespace, pod.Name)
}
