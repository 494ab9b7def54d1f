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

// film is every state that an app's pods went through.
type film [][]corev1.Pod

// record returns all states of an app's pods while action runs.
func (s *site) record(t *testing.T, app string, action func()) film {
	var list corev1.PodList
	require.NoError(t, s.api.List(t.Context(), &list, named(app)))
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	events, err := s.api.Watch(ctx, &corev1.PodList{}, named(app), &client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: list.ResourceVersion}})
	require.NoError(t, err)

	pods := map[types.UID]corev1.Pod{}
	for _, pod := range list.Items {
		pods[pod.UID] = pod
	}
	frames, broke := film{list.Items}, make(chan bool, 1)
	go func() {
		for event := range events.ResultChan() {
			if pod, ok := event.Object.(*corev1.Pod); ok {
				if pods[pod.UID] = *pod; event.Type == watch.Deleted {
					delete(pods, pod.UID)
				}
				frames = append(frames, slices.Collect(maps.Values(pods)))
			}
		}
		broke <- ctx.Err() == nil
	}()
	action()
	stop()
	require.False(t, <-broke, "the watch ended early, so it may have missed a state")
	return frames
}

// most returns the largest number of pods that matched at one time.
func (f film) most(matches func(*corev1.Pod) bool) int {
	most := 0
	for _, frame := range f {
		n := 0
		for i := range frame {
			if matches(&frame[i]) {
				n++
			}
		}
		most = max(most, n)
	}
	return most
}

// mostDown returns the largest number of these nodes that had no Ready pod at one time.
func (f film) mostDown(nodes ...string) int {
	most := 0
	for _, frame := range f {
		down := slices.DeleteFunc(slices.Clone(nodes), func(node string) bool {
			return slices.ContainsFunc(frame, func(pod corev1.Pod) bool { return pod.Spec.NodeName == node && isReady(&pod) })
		})
		most = max(most, len(down))
	}
	return most
}

// nodesThatRan returns the nodes that ever had a pod with that image.
func (f film) nodesThatRan(image string) []string {
	nodes := map[string]bool{}
	for _, pod := range slices.Concat(f...) {
		if pod.Spec.Containers[0].Image == image && pod.Spec.NodeName != "" {
			nodes[pod.Spec.NodeName] = true
		}
	}
	return slices.Sorted(maps.Keys(nodes))
}
