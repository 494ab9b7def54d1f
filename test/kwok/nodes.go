//go:build linux

package kwok

import (
	"context"
	"fmt"
	"maps"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
)

const (
	// kwok simulates only the nodes whose link is up. The Leases and pods of the others are not updated.
	uplinkStateLabel = "kwok.yurtadm.io/link"
	linkUp           = "up"
	// brokenLabel makes a node NotReady, or puts a pod into a crash loop. The rules for that are in kwok.yaml.
	brokenLabel = "kwok.yurtadm.io/broken"
)

// Join adds amd64 Linux nodes, unless labels override that. They become Ready a moment later.
func (c *Cluster) Join(ctx context.Context, labels map[string]string, names ...string) error {
	capacity := corev1.ResourceList{
		corev1.ResourceCPU:    resource.MustParse("64"),
		corev1.ResourceMemory: resource.MustParse("256Gi"),
		corev1.ResourcePods:   resource.MustParse("250"),
	}
	return forEachNode(names, func(name string) error {
		all := map[string]string{corev1.LabelHostname: name, corev1.LabelOSStable: "linux", corev1.LabelArchStable: "amd64", uplinkStateLabel: linkUp}
		maps.Copy(all, labels)
		return c.Create(ctx, &corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: name, Labels: all},
			Status:     corev1.NodeStatus{Capacity: capacity.DeepCopy(), Allocatable: capacity.DeepCopy()},
		})
	})
}

// DeleteNodes deletes nodes. As on any cluster, their pods are garbage-collected about a minute later.
func (c *Cluster) DeleteNodes(ctx context.Context, names ...string) error {
	return forEachNode(names, func(name string) error { return client.IgnoreNotFound(c.Delete(ctx, node(name))) })
}

// Disconnect takes nodes offline: their Leases are not renewed, and their pods neither start nor stop. The
// controller manager notices once Options.NodeLeaseDuration has passed.
func (c *Cluster) Disconnect(ctx context.Context, names ...string) error {
	return c.Label(ctx, uplinkStateLabel, "down", names...)
}

// Reconnect undoes Disconnect.
func (c *Cluster) Reconnect(ctx context.Context, names ...string) error {
	return c.Label(ctx, uplinkStateLabel, linkUp, names...)
}

// SetNotReady makes nodes report Ready=False while their Leases and pods keep working, like a node without a
// pod network.
func (c *Cluster) SetNotReady(ctx context.Context, names ...string) error {
	return c.Label(ctx, brokenLabel, "true", names...)
}

// MoveToPool relabels nodes.
func (c *Cluster) MoveToPool(ctx context.Context, pool string, names ...string) error {
	return c.Label(ctx, openyurt.NodePoolLabel, pool, names...)
}

// Label sets one label on nodes.
func (c *Cluster) Label(ctx context.Context, key, value string, names ...string) error {
	return forEachNode(names, func(name string) error { return c.label(ctx, node(name), key, value) })
}

// CrashPod puts one pod into a crash loop, whatever its image.
func (c *Cluster) CrashPod(ctx context.Context, pod *corev1.Pod) error {
	return c.label(ctx, pod, brokenLabel, "true")
}

// IsDisconnected reports whether a node is offline, whether or not the cluster has noticed.
func IsDisconnected(node *corev1.Node) bool {
	return node.Labels[uplinkStateLabel] != linkUp
}

// NodeReady returns the status of a node's Ready condition, which is empty until it first reports.
func NodeReady(node *corev1.Node) corev1.ConditionStatus {
	for _, condition := range node.Status.Conditions {
		if condition.Type == corev1.NodeReady {
			return condition.Status
		}
	}
	return ""
}

// PodReady reports whether a pod is ready and not terminating.
func PodReady(pod *corev1.Pod) bool {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodReady {
			return condition.Status == corev1.ConditionTrue && pod.DeletionTimestamp == nil
		}
	}
	return false
}

func (c *Cluster) label(ctx context.Context, object client.Object, key, value string) error {
	return c.Patch(ctx, object, client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"metadata":{"labels":{%q:%q}}}`, key, value)))
}

func node(name string) *corev1.Node {
	return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}
}

func forEachNode(names []string, do func(name string) error) error {
	var group errgroup.Group
	group.SetLimit(16)
	for _, name := range names {
		group.Go(func() error { return do(name) })
	}
	return group.Wait()
}
