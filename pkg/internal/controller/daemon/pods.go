package daemon

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	daemonutil "k8s.io/kubernetes/pkg/controller/daemon/util"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/kube"
	"github.com/yurtadm/yurtadm/pkg/internal/rollout"
)

// pod is the cached part of a pod.
type pod struct {
	metav1.ObjectMeta
	observed  rollout.Pod
	node      string
	daemon    string
	owner     types.UID
	isPullPod bool
}

// stripPod converts a pod for the cache. A pod without the daemon label belongs to an adopted
// DaemonSet, and has its controller-revision-hash instead of a revision.
func stripPod(in *corev1.Pod) *pod {
	out := &pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: in.Namespace, Name: in.Name, ResourceVersion: in.ResourceVersion},
		daemon:     in.Labels[v1alpha1.DaemonLabel],
		isPullPod:  in.Labels[v1alpha1.PullLabel] != "",
		observed:   rollout.Pod{Name: in.Name, Created: in.CreationTimestamp.Time, ReadyChangedAt: in.CreationTimestamp.Time, Terminating: in.DeletionTimestamp != nil},
	}
	// A pod that names no node, even by affinity, belongs to no DaemonSet, and is stored under "".
	out.node, _ = daemonutil.GetTargetNodeName(in)
	if owner := metav1.GetControllerOfNoCopy(in); owner != nil {
		out.owner = owner.UID
	}
	observed := &out.observed
	observed.Revision = cmp.Or(in.Labels[v1alpha1.PullLabel], in.Labels[v1alpha1.RevisionLabel])
	observed.DaemonSet = observed.Revision
	if out.daemon == "" {
		observed.DaemonSet, observed.Revision = rollout.AdoptedDaemonSet, in.Labels[appsv1.DefaultDaemonSetUniqueLabelKey]
	}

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
		problem = cmp.Or(problem, readContainerStatus(observed, &c))
	}
	if !observed.Ready {
		observed.Problem = fmt.Sprintf("%.500s", problem)
	}
	return out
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

// podStore holds the pods of one daemon or one adopted DaemonSet, by node. Its slices are
// replaced and never changed, so a plan can read them without a copy.
type podStore struct {
	mu             sync.Mutex
	pods, pullPods map[string][]rollout.Pod
}

func newPodStore() *podStore {
	return &podStore{pods: map[string][]rollout.Pod{}, pullPods: map[string][]rollout.Pod{}}
}

// replace replaces one version of a pod with the next. Either may be nil.
func (s *podStore) replace(old, current *pod) {
	s.mu.Lock()
	defer s.mu.Unlock()
	byNode := func(p *pod) map[string][]rollout.Pod {
		if p.isPullPod {
			return s.pullPods
		}
		return s.pods
	}
	if old != nil {
		pods := byNode(old)
		pods[old.node] = slices.DeleteFunc(slices.Clone(pods[old.node]), func(p rollout.Pod) bool { return p.Name == old.Name })
		if len(pods[old.node]) == 0 {
			delete(pods, old.node)
		}
	}
	if current != nil {
		pods := byNode(current)
		pods[current.node] = append(slices.Clip(pods[current.node]), current.observed)
	}
}

func (s *podStore) isEmpty() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.pods)+len(s.pullPods) == 0
}

// setPodsOf sets Pods and PullPods of each node.
func (s *podStore) setPodsOf(nodes []rollout.Node) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i := range nodes {
		nodes[i].Pods, nodes[i].PullPods = s.pods[nodes[i].Name], s.pullPods[nodes[i].Name]
	}
}

// podsOn returns the pods on a node.
func (s *podStore) podsOn(node string) []rollout.Pod {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.pods[node]
}
