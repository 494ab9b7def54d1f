package daemon

import (
	"cmp"
	"slices"
	"sync"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	daemonutil "k8s.io/kubernetes/pkg/controller/daemon/util"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/controller/pods"
	"github.com/yurtadm/yurtadm/pkg/internal/rollout"
)

// pod is the cached part of a pod.
type pod struct {
	metav1.ObjectMeta
	observed  rollout.Pod
	node      string
	daemonID  string
	owner     types.UID
	isPullPod bool
}

// stripPod converts a pod for the cache. A pod without the daemon label belongs to an adopted
// DaemonSet, and has its controller-revision-hash instead of a revision.
func stripPod(in *corev1.Pod) *pod {
	out := &pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: in.Namespace, Name: in.Name, ResourceVersion: in.ResourceVersion},
		daemonID:   in.Labels[v1alpha1.DaemonLabel],
		isPullPod:  in.Labels[v1alpha1.PullLabel] != "",
		observed:   pods.Observe(in),
	}
	// A pod that names no node, even by affinity, belongs to no DaemonSet, and is stored under "".
	out.node, _ = daemonutil.GetTargetNodeName(in)
	if owner := metav1.GetControllerOfNoCopy(in); owner != nil {
		out.owner = owner.UID
	}
	observed := &out.observed
	observed.Revision = cmp.Or(in.Labels[v1alpha1.PullLabel], in.Labels[v1alpha1.RevisionLabel])
	observed.DaemonSet = observed.Revision // Each revision has its own DaemonSet, which it identifies.
	if out.daemonID == "" {
		observed.DaemonSet, observed.Revision = rollout.AdoptedDaemonSet, in.Labels[appsv1.DefaultDaemonSetUniqueLabelKey]
	}

	return out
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
		stored := byNode(old)
		stored[old.node] = slices.DeleteFunc(slices.Clone(stored[old.node]), func(p rollout.Pod) bool { return p.Name == old.Name })
		if len(stored[old.node]) == 0 {
			delete(stored, old.node)
		}
	}
	if current != nil {
		stored := byNode(current)
		stored[current.node] = append(slices.Clip(stored[current.node]), current.observed)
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
