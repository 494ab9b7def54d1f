//go:build e2e

package e2e

import (
	"context"
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// podHistory has a snapshot of an app's pods after each change.
type podHistory [][]corev1.Pod

// watchPods returns all states of an app's pods while action runs.
func (s *testSetup) watchPods(t *testing.T, app string, action func()) podHistory {
	var list corev1.PodList
	require.NoError(t, s.api.List(t.Context(), &list, withAppName(app)))
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	events, err := s.api.Watch(ctx, &corev1.PodList{}, withAppName(app), &client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: list.ResourceVersion}})
	require.NoError(t, err)

	pods := map[types.UID]corev1.Pod{}
	for _, pod := range list.Items {
		pods[pod.UID] = pod
	}
	snapshots, endedEarly := podHistory{list.Items}, make(chan bool, 1)
	go func() {
		for event := range events.ResultChan() {
			if pod, ok := event.Object.(*corev1.Pod); ok {
				if pods[pod.UID] = *pod; event.Type == watch.Deleted {
					delete(pods, pod.UID)
				}
				snapshots = append(snapshots, slices.Collect(maps.Values(pods)))
			}
		}
		endedEarly <- ctx.Err() == nil
	}()
	action()
	stop()
	require.False(t, <-endedEarly, "the watch ended early, so it may have missed an event")
	return snapshots
}

// maxMatching returns the largest number of pods that matched at one time.
func (h podHistory) maxMatching(matches func(*corev1.Pod) bool) int {
	peak := 0
	for _, snapshot := range h {
		n := 0
		for i := range snapshot {
			if matches(&snapshot[i]) {
				n++
			}
		}
		peak = max(peak, n)
	}
	return peak
}

// maxUnavailable returns the largest number of these nodes that had no Ready pod at one time.
func (h podHistory) maxUnavailable(nodes ...string) int {
	peak := 0
	for _, snapshot := range h {
		down := slices.DeleteFunc(slices.Clone(nodes), func(node string) bool {
			return slices.ContainsFunc(snapshot, func(pod corev1.Pod) bool { return pod.Spec.NodeName == node && isReady(&pod) })
		})
		peak = max(peak, len(down))
	}
	return peak
}

// nodesThatRan returns the nodes that ever had a pod with that image.
func (h podHistory) nodesThatRan(image string) []string {
	nodes := map[string]bool{}
	for _, pod := range slices.Concat(h...) {
		if pod.Spec.Containers[0].Image == image && pod.Spec.NodeName != "" {
			nodes[pod.Spec.NodeName] = true
		}
	}
	return slices.Sorted(maps.Keys(nodes))
}
