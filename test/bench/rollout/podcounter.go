//go:build linux

package main

import (
	"context"
	"fmt"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/yurtadm/yurtadm/test/kwok"
)

const appLabel = "app"

// podCounter counts ready pods from a watch, so that the result does not depend on the status that a
// UnitedDaemonSet or a DaemonSet reports. Here, a daemon is either of them.
type podCounter struct {
	mu sync.Mutex
	// counts is the number of ready pods per daemon and image. The entry with an empty image is the daemon's
	// total.
	counts   map[daemonImage]int
	pods     map[types.UID]daemonImage
	minReady map[string]int
	failed   error
}

type daemonImage struct{ daemon, image string }

func watchPods(ctx context.Context, cluster *kwok.Cluster) (*podCounter, error) {
	var none corev1.PodList
	if err := cluster.List(ctx, &none); err != nil {
		return nil, err
	}
	watcher, err := watchtools.NewRetryWatcherWithContext(ctx, none.ResourceVersion, &cache.ListWatch{
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			return cluster.Watch(ctx, &none, client.HasLabels{appLabel}, &client.ListOptions{Raw: &options})
		},
	})
	if err != nil {
		return nil, err
	}
	t := &podCounter{counts: map[daemonImage]int{}, pods: map[types.UID]daemonImage{}, minReady: map[string]int{}}
	go func() {
		for event := range watcher.ResultChan() {
			t.handleEvent(event)
		}
	}()
	return t, nil
}

func (t *podCounter) handleEvent(event watch.Event) {
	t.mu.Lock()
	defer t.mu.Unlock()
	pod, ok := event.Object.(*corev1.Pod)
	if !ok {
		t.failed = fmt.Errorf("the pod watch failed: %v", event.Object)
		return
	}
	v, change := daemonImage{pod.Labels[appLabel], pod.Spec.Containers[0].Image}, 0
	switch _, was := t.pods[pod.UID]; {
	case event.Type != watch.Deleted && kwok.PodReady(pod) && !was:
		t.pods[pod.UID], change = v, 1
	case (event.Type == watch.Deleted || !kwok.PodReady(pod)) && was:
		delete(t.pods, pod.UID)
		change = -1
	}
	all := daemonImage{daemon: v.daemon}
	t.counts[v] += change
	t.counts[all] += change
	t.minReady[v.daemon] = min(t.minReady[v.daemon], t.counts[all])
}

// ready counts a daemon's ready pods of one image or, without one, of all.
func (t *podCounter) ready(daemon, image string) int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.counts[daemonImage{daemon, image}]
}

// fewestReady returns the fewest ready pods that a daemon has had since resetFewestReady.
func (t *podCounter) fewestReady(daemon string) int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.minReady[daemon]
}

func (t *podCounter) resetFewestReady(daemon string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.minReady[daemon] = t.counts[daemonImage{daemon: daemon}]
}

func (t *podCounter) err() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.failed
}
