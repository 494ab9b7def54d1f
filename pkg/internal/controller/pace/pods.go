package pace

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	daemonutil "k8s.io/kubernetes/pkg/controller/daemon/util"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/rollout"
)

const (
	byPolicy = "policy"
	// gather lets a burst of pod events make one plan and one status write.
	gather          = 50 * time.Millisecond
	parallelPatches = 16
)

// pod is the little that is kept of a paced pod.
type pod struct {
	metav1.ObjectMeta
	paced  rollout.PacedPod
	node   string
	ending bool
}

func trim(p *corev1.Pod) *pod {
	t := &pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: p.Namespace, Name: p.Name, UID: p.UID, ResourceVersion: p.ResourceVersion, OwnerReferences: p.OwnerReferences,
			Labels: map[string]string{
				v1alpha1.PacedByLabel:                  p.Labels[v1alpha1.PacedByLabel],
				appsv1.DefaultDeploymentUniqueLabelKey: p.Labels[appsv1.DefaultDeploymentUniqueLabelKey],
			},
		},
		paced: rollout.PacedPod{
			Name: p.Name, Created: p.CreationTimestamp.Time, Ramp: p.Annotations[v1alpha1.RampAnnotation],
			Gated: slices.Contains(p.Spec.SchedulingGates, corev1.PodSchedulingGate{Name: v1alpha1.PaceGate}),
		},
		ending: p.DeletionTimestamp != nil || p.Status.Phase == corev1.PodFailed || p.Status.Phase == corev1.PodSucceeded,
	}
	t.node, _ = daemonutil.GetTargetNodeName(p) // A pod that is tied to no node has none.
	for _, condition := range p.Status.Conditions {
		if condition.Type == corev1.PodReady && condition.Status == corev1.ConditionTrue {
			t.paced.ReadySince = condition.LastTransitionTime.Time
		}
	}
	return t
}

func (p *pod) policy() types.NamespacedName {
	return types.NamespacedName{Namespace: p.Namespace, Name: p.Labels[v1alpha1.PacedByLabel]}
}

func anyGated(pods []*pod) bool {
	return slices.ContainsFunc(pods, func(p *pod) bool { return p.paced.Gated })
}

// pacedPods caches and patches the pods that carry a policy's label. No other pod is ever sent to it.
type pacedPods struct {
	api      corev1client.CoreV1Interface
	informer cache.SharedIndexInformer

	mu sync.Mutex
	// written is the resource version of the latest patch.
	written string
}

func newPacedPods(mgr manager.Manager) (*pacedPods, error) {
	config := rest.CopyConfig(mgr.GetConfig())
	config.ContentType = runtime.ContentTypeProtobuf
	api, err := corev1client.NewForConfigAndClient(config, mgr.GetHTTPClient())
	if err != nil {
		return nil, err
	}
	labelled := cache.NewFilteredListWatchFromClient(api.RESTClient(), "pods", metav1.NamespaceAll, func(options *metav1.ListOptions) {
		options.LabelSelector = v1alpha1.PacedByLabel
	})
	informer := cache.NewSharedIndexInformer(labelled, &corev1.Pod{}, 0, cache.Indexers{
		byPolicy: func(object any) ([]string, error) { return []string{object.(*pod).policy().String()}, nil },
	})
	return &pacedPods{api: api, informer: informer}, informer.SetTransform(func(object any) (any, error) {
		if whole, ok := object.(*corev1.Pod); ok {
			return trim(whole), nil
		}
		return object, nil
	})
}

// Start fills the cache, and queues a policy whenever one of its pods changes. The policy need not
// exist: that is how gates are lifted after it was deleted, even while no controller ran.
func (c *pacedPods) Start(ctx context.Context, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
	enqueue := func(object any) {
		if missed, ok := object.(cache.DeletedFinalStateUnknown); ok {
			object = missed.Obj
		}
		if p, ok := object.(*pod); ok && p.policy().Name != "" {
			queue.AddAfter(reconcile.Request{NamespacedName: p.policy()}, gather)
		}
	}
	_, err := c.informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc: enqueue, DeleteFunc: enqueue,
		UpdateFunc: func(_, object any) { enqueue(object) },
	})
	go c.informer.RunWithContext(ctx)
	return err
}

func (c *pacedPods) String() string { return "paced pods" }

// of returns a policy's pods once the cache shows every patch so far. A plan made sooner would
// fill the same places twice.
func (c *pacedPods) of(ctx context.Context, policy types.NamespacedName) ([]*pod, error) {
	c.mu.Lock()
	written := c.written
	c.mu.Unlock()
	store := c.informer.GetIndexer()
	if err := wait.PollUntilContextTimeout(ctx, 5*time.Millisecond, 30*time.Second, true, func(context.Context) (bool, error) {
		return c.informer.HasSynced() && !newer(written, store.LastStoreSyncResourceVersion()), nil
	}); err != nil {
		return nil, fmt.Errorf("the cache of paced pods is at version %q and has not reached %q: %w", store.LastStoreSyncResourceVersion(), written, err)
	}
	objects, err := store.ByIndex(byPolicy, policy.String())
	pods := make([]*pod, len(objects))
	for i, object := range objects {
		pods[i] = object.(*pod)
	}
	return pods, err
}

func newer(a, b string) bool {
	order, err := resourceversion.CompareResourceVersion(a, b)
	return a != "" && (err != nil || order > 0)
}

// adopt labels the workload's pods that admission did not.
func (c *pacedPods) adopt(ctx context.Context, policy *v1alpha1.PacePolicy, t *target) error {
	selector, err := metav1.LabelSelectorAsSelector(t.selector)
	if err != nil {
		return err
	}
	unlabelled, err := labels.NewRequirement(v1alpha1.PacedByLabel, selection.DoesNotExist, nil)
	if err != nil {
		return err
	}
	var change podPatch
	change.Metadata.Labels = map[string]*string{v1alpha1.PacedByLabel: &policy.Name}
	for options := (metav1.ListOptions{LabelSelector: selector.Add(*unlabelled).String(), Limit: 500}); ; {
		page, err := c.api.Pods(policy.Namespace).List(ctx, options)
		if err != nil {
			return err
		}
		var pods []*pod
		for i := range page.Items {
			if p := trim(&page.Items[i]); t.owns(p) && !p.ending {
				pods = append(pods, p)
			}
		}
		if err := c.patch(ctx, pods, change); err != nil || page.Continue == "" {
			return err
		}
		options.Continue = page.Continue
	}
}

// lift opens the gates that a plan names.
func (c *pacedPods) lift(ctx context.Context, pods []*pod, plan rollout.PacePlan) error {
	named := func(names []string) []*pod {
		wanted := sets.New(names...)
		return slices.DeleteFunc(slices.Clone(pods), func(p *pod) bool { return !wanted.Has(p.Name) })
	}
	change := withoutGate()
	if err := c.patch(ctx, named(plan.Replace), change); err != nil || len(plan.Start) == 0 {
		return err
	}
	change.Metadata.Annotations = map[string]*string{v1alpha1.RampAnnotation: &plan.Status.Ramp.ID}
	return c.patch(ctx, named(plan.Start), change)
}

// letGo takes every trace of pacing off pods.
func (c *pacedPods) letGo(ctx context.Context, pods []*pod) error {
	change := withoutGate()
	change.Metadata.Labels = map[string]*string{v1alpha1.PacedByLabel: nil}
	change.Metadata.Annotations = map[string]*string{v1alpha1.RampAnnotation: nil}
	return c.patch(ctx, pods, change)
}

// podPatch is a strategic merge patch, which leaves the gates of others alone. A nil value removes its key.
type podPatch struct {
	Metadata struct {
		UID         types.UID          `json:"uid"`
		Labels      map[string]*string `json:"labels,omitempty"`
		Annotations map[string]*string `json:"annotations,omitempty"`
	} `json:"metadata"`
	Spec json.RawMessage `json:"spec,omitempty"`
}

func withoutGate() podPatch {
	return podPatch{Spec: json.RawMessage(`{"schedulingGates":[{"name":"` + v1alpha1.PaceGate + `","$patch":"delete"}]}`)}
}

// patch tries every pod, even if some fail.
func (c *pacedPods) patch(ctx context.Context, pods []*pod, change podPatch) error {
	var group errgroup.Group
	group.SetLimit(parallelPatches)
	for _, p := range pods {
		change := change
		change.Metadata.UID = p.UID
		if !p.paced.Gated {
			change.Spec = nil
		}
		group.Go(func() error {
			data, err := json.Marshal(change)
			if err != nil {
				return err
			}
			patched, err := c.api.Pods(p.Namespace).Patch(ctx, p.Name, types.StrategicMergePatchType, data, metav1.PatchOptions{})
			if err != nil {
				return client.IgnoreNotFound(err)
			}
			c.mu.Lock()
			defer c.mu.Unlock()
			// A pod without the label may be at a version that the watch will never show.
			if patched.Labels[v1alpha1.PacedByLabel] != "" && newer(patched.ResourceVersion, c.written) {
				c.written = patched.ResourceVersion
			}
			return nil
		})
	}
	return group.Wait()
}
