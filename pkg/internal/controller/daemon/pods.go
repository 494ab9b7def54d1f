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
	"github.com/yurtadm/yurtadm/pkg/internal/rollout"
)

// pod is what is kept of a pod.
type pod struct {
	metav1.ObjectMeta
	facts  rollout.Pod
	node   string
	daemon string
	owner  types.UID
	pulls  bool
}

// stripPod reads a pod. One without the daemon label is an adopted DaemonSet's, and has that
// DaemonSet's own hash in place of a revision.
func stripPod(in *corev1.Pod) *pod {
	out := &pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: in.Namespace, Name: in.Name, ResourceVersion: in.ResourceVersion},
		daemon:     in.Labels[v1alpha1.DaemonLabel],
		pulls:      in.Labels[v1alpha1.PullLabel] != "",
		facts:      rollout.Pod{Name: in.Name, Created: in.CreationTimestamp.Time, Since: in.CreationTimestamp.Time, Terminating: in.DeletionTimestamp != nil},
	}
	// A pod that names no node, even by affinity, is no DaemonSet's, and is filed under none.
	out.node, _ = daemonutil.GetTargetNodeName(in)
	if owner := metav1.GetControllerOfNoCopy(in); owner != nil {
		out.owner = owner.UID
	}
	facts := &out.facts
	facts.Revision = cmp.Or(in.Labels[v1alpha1.PullLabel], in.Labels[v1alpha1.RevisionLabel])
	facts.Place = facts.Revision
	if out.daemon == "" {
		facts.Place, facts.Revision = rollout.Origin, in.Labels[appsv1.DefaultDaemonSetUniqueLabelKey]
	}

	problem := in.Status.Message
	for _, c := range in.Status.Conditions {
		switch {
		case c.Type == corev1.PodReady:
			facts.Ready, facts.Since = c.Status == corev1.ConditionTrue, plausible(c.LastTransitionTime.Time, facts.Created)
		case c.Type == corev1.PodScheduled && c.Status == corev1.ConditionFalse:
			problem = "it is not scheduled: " + c.Message
		}
	}
	facts.Pulled = len(in.Status.ContainerStatuses) > 0
	for _, c := range slices.Concat(in.Status.InitContainerStatuses, in.Status.ContainerStatuses) {
		problem = cmp.Or(problem, readContainer(facts, &c))
	}
	if !facts.Ready {
		facts.Problem = fmt.Sprintf("%.500s", problem)
	}
	return out
}

// plausible bounds a time that a node's clock gave by the pod's creation and the present.
func plausible(reported, created time.Time) time.Time {
	switch now := time.Now(); {
	case reported.After(now):
		return now
	case reported.Before(created):
		return created
	}
	return reported
}

// readContainer adds a container's state to facts, and returns what is wrong with it.
func readContainer(facts *rollout.Pod, c *corev1.ContainerStatus) string {
	facts.Restarts = max(facts.Restarts, c.RestartCount)
	switch waiting, ended := c.State.Waiting, c.State.Terminated; {
	case ended != nil && ended.ExitCode != 0:
		facts.CrashLooping = facts.CrashLooping || c.RestartCount > 0
		return describeExit(c.Name, ended)
	case waiting == nil && !c.Ready:
		return fmt.Sprintf("container %s runs but is not ready", c.Name)
	case waiting == nil:
		return ""
	}

	switch c.State.Waiting.Reason {
	case "ContainerCreating", "PodInitializing", "":
		facts.Pulled = false
		return ""
	case "CrashLoopBackOff":
		facts.CrashLooping = true
		if last := c.LastTerminationState.Terminated; last != nil {
			return describeExit(c.Name, last)
		}
	case "CreateContainerConfigError", "CreateContainerError", "RunContainerError", "ImageVolumeMountFailed":
		// A kubelet gets this far only once it has the images.
	case "ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "ImageInspectError", "RegistryUnavailable", "SignatureValidationFailed":
		facts.Pulled, facts.PullFailed = false, true
	default:
		facts.Pulled = false
	}
	if c.State.Waiting.Message == "" {
		return c.State.Waiting.Reason
	}
	return c.State.Waiting.Reason + ": " + c.State.Waiting.Message
}

func describeExit(container string, ended *corev1.ContainerStateTerminated) string {
	text := fmt.Sprintf("container %s exited with status %d", container, ended.ExitCode)
	if words := strings.Fields(ended.Message); len(words) > 0 {
		text += ": " + strings.Join(words, " ")
	}
	return text
}

// podStore holds the pods of one daemon or one adopted DaemonSet, by node. Its slices are
// replaced and never changed, so a plan can read them without a copy.
type podStore struct {
	mu          sync.Mutex
	pods, pulls map[string][]rollout.Pod
}

func newPodStore() *podStore {
	return &podStore{pods: map[string][]rollout.Pod{}, pulls: map[string][]rollout.Pod{}}
}

// replace swaps one version of a pod for the next. Either may be nil.
func (s *podStore) replace(old, current *pod) {
	s.mu.Lock()
	defer s.mu.Unlock()
	byNode := func(p *pod) map[string][]rollout.Pod {
		if p.pulls {
			return s.pulls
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
		pods[current.node] = append(slices.Clip(pods[current.node]), current.facts)
	}
}

func (s *podStore) empty() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.pods)+len(s.pulls) == 0
}

// fill gives each node its pods.
func (s *podStore) fill(nodes []rollout.Node) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i := range nodes {
		nodes[i].Pods, nodes[i].PullPods = s.pods[nodes[i].Name], s.pulls[nodes[i].Name]
	}
}

// on returns the pods on a node.
func (s *podStore) on(node string) []rollout.Pod {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.pods[node]
}
