//go:build e2e

package kwok_test

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
)

// change is one write to a pod, a node or a UnitedDaemonSet.
type change struct {
	object  client.Object
	deleted bool
	// revision is the etcd revision of the write, not a daemon's revision. It orders changes across all object
	// kinds.
	revision int
	seen     time.Time
}

// state is a scenario's pods and nodes at one moment.
type state struct {
	pods  map[types.UID]*corev1.Pod
	nodes map[string]*corev1.Node
}

func newState() state {
	return state{pods: map[types.UID]*corev1.Pod{}, nodes: map[string]*corev1.Node{}}
}

func (s state) apply(c change) {
	switch object := c.object.(type) {
	case *corev1.Pod:
		if s.pods[object.UID] = object; c.deleted {
			delete(s.pods, object.UID)
		}
	case *corev1.Node:
		if s.nodes[object.Name] = object; c.deleted {
			delete(s.nodes, object.Name)
		}
	}
}

// history is every change to a scenario's objects, as the API server reported it.
type history struct {
	mu      sync.Mutex
	changes []change
	latest  state
}

func recordHistory(s *scenario) *history {
	h := &history{latest: newState()}
	for list, scope := range map[client.ObjectList]client.ListOption{
		&corev1.PodList{}:               client.InNamespace(s.name),
		&corev1.NodeList{}:              client.MatchingLabels{scenarioLabel: s.name},
		&v1alpha1.UnitedDaemonSetList{}: client.InNamespace(s.name),
	} {
		s.must(cluster.List(s.Context(), list, scope))
		watcher, err := watchtools.NewRetryWatcherWithContext(s.Context(), list.GetResourceVersion(), &cache.ListWatch{
			WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
				return cluster.Watch(ctx, list, scope, &client.ListOptions{Raw: &options})
			},
		})
		s.must(err)
		go func() {
			for event := range watcher.ResultChan() {
				if object, ok := event.Object.(client.Object); ok {
					h.add(object, event.Type == watch.Deleted)
				} else {
					s.Errorf("the history has a gap: %v", event.Object)
				}
			}
		}()
	}
	return h
}

func (h *history) add(object client.Object, deleted bool) {
	revision, _ := strconv.Atoi(object.GetResourceVersion())
	c := change{object: object, deleted: deleted, revision: revision, seen: time.Now()}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.changes = append(h.changes, c)
	h.latest.apply(c)
}

func (h *history) now() state {
	h.mu.Lock()
	defer h.mu.Unlock()
	return state{pods: maps.Clone(h.latest.pods), nodes: maps.Clone(h.latest.nodes)}
}

// replay calls visit with each change in the order of the writes, and the state that it led to.
func (h *history) replay(visit func(change, state)) {
	h.mu.Lock()
	changes := slices.Clone(h.changes)
	h.mu.Unlock()
	slices.SortFunc(changes, func(a, b change) int { return cmp.Compare(a.revision, b.revision) })
	s := newState()
	for _, c := range changes {
		s.apply(c)
		visit(c, s)
	}
}

// peak returns the largest number of pods that matched at one moment.
func (h *history) peak(match func(*corev1.Pod) bool) int {
	peak, matching := 0, map[types.UID]bool{}
	h.replay(func(c change, _ state) {
		if pod, ok := c.object.(*corev1.Pod); ok {
			if matching[pod.UID] = true; c.deleted || !match(pod) {
				delete(matching, pod.UID)
			}
			peak = max(peak, len(matching))
		}
	})
	return peak
}

// daemonPods returns the daemon's pods on a node, including those that are not scheduled yet.
func (s state) daemonPods(node string) []*corev1.Pod {
	var pods []*corev1.Pod
	for _, pod := range s.pods {
		if nodeOf(pod) == node && !isPrePullPod(pod) {
			pods = append(pods, pod)
		}
	}
	return pods
}

func isPrePullPod(pod *corev1.Pod) bool { return pod.Labels[v1alpha1.PullLabel] != "" }

func imageOf(pod *corev1.Pod) string { return pod.Spec.Containers[0].Image }

// nodeOf returns the node that a DaemonSet created the pod for.
func nodeOf(pod *corev1.Pod) string {
	if pod.Spec.NodeName != "" || pod.Spec.Affinity == nil {
		return pod.Spec.NodeName
	}
	return pod.Spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms[0].MatchFields[0].Values[0]
}
