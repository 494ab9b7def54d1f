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
	// batchDelay combines a burst of pod events into one plan and one status write.
	batchDelay      = 50 * time.Millisecond
	parallelPatches = 16
)

// pod is the cached part of a paced pod: one whose start a PacePolicy delays with a scheduling gate.
type pod struct {
	metav1.ObjectMeta
	paced       rollout.PacedPod
	node        string
	terminating bool
}

func stripPod(p *corev1.Pod) *pod {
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
		terminating: p.DeletionTimestamp != nil || p.Status.Phase == corev1.PodFailed || p.Status.Phase == corev1.PodSucceeded,
	}
	t.node, _ = daemonutil.GetTargetNodeName(p) // Empty if the pod has no target node.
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

// pacedPods caches and patches the pods that have a policy's label. It watches no other pods.
type pacedPods struct {
	api      corev1client.CoreV1Interface
	informer cache.SharedIndexInformer

	mu sync.Mutex
	// lastPatchVersion is the resource version of the latest patch.
	lastPatchVersion string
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
		if typed, ok := object.(*corev1.Pod); ok {
			return stripPod(typed), nil
		}
		return object, nil
	})
}

// Start fills the cache, and queues a policy whenever one of its pods changes. The policy need not
// exist, so gates are removed after a policy is deleted, even if no controller was running then.
func (c *pacedPods) Start(ctx context.Context, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
	enqueue := func(object any) {
		if tombstone, ok := object.(cache.DeletedFinalStateUnknown); ok {
			object = tombstone.Obj
		}
		if p, ok := object.(*pod); ok && p.policy().Name != "" {
			queue.AddAfter(reconcile.Request{NamespacedName: p.policy()}, batchDelay)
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

// list returns a policy's pods once the cache includes every earlier patch. A plan from an older cache
// would ungate too many pods.
func (c *pacedPods) list(ctx context.Context, policy types.NamespacedName) ([]*pod, error) {
	c.mu.Lock()
	written := c.lastPatchVersion
	c.mu.Unlock()
	store := c.informer.GetIndexer()
	if err := wait.PollUntilContextTimeout(ctx, 5*time.Millisecond, 30*time.Second, true, func(context.Context) (bool, error) {
		return c.informer.HasSynced() && !isNewer(written, store.LastStoreSyncResourceVersion()), nil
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

func isNewer(a, b string) bool {
	order, err := resourceversion.CompareResourceVersion(a, b)
	return a != "" && (err != nil || order > 0)
}

// labelExistingPods labels the workload's pods that were not labelled at admission.
func (c *pacedPods) labelExistingPods(ctx context.Context, policy *v1alpha1.PacePolicy, workload *target) error {
	selector, err := metav1.LabelSelectorAsSelector(workload.selector)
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
			if p := stripPod(&page.Items[i]); workload.owns(p) && !p.terminating {
				pods = append(pods, p)
			}
		}
		if err := c.patch(ctx, pods, change); err != nil || page.Continue == "" {
			return err
		}
		options.Continue = page.Continue
	}
}

// ungate removes the scheduling gate from the pods that a plan lists. Those in plan.Replace take the place of lost
// pods. Those in plan.Start count towards the ramp, so they are annotated with its ID.
func (c *pacedPods) ungate(ctx context.Context, pods []*pod, plan rollout.PacePlan) error {
	named := func(names []string) []*pod {
		wanted := sets.New(names...)
		return slices.DeleteFunc(slices.Clone(pods), func(p *pod) bool { return !wanted.Has(p.Name) })
	}
	change := newUngatePatch()
	if err := c.patch(ctx, named(plan.Replace), change); err != nil || len(plan.Start) == 0 {
		return err
	}
	change.Metadata.Annotations = map[string]*string{v1alpha1.RampAnnotation: &plan.Status.Ramp.ID}
	return c.patch(ctx, named(plan.Start), change)
}

// stopPacing removes the scheduling gate, the label and the annotation of pacing from pods.
func (c *pacedPods) stopPacing(ctx context.Context, pods []*pod) error {
	change := newUngatePatch()
	change.Metadata.Labels = map[string]*string{v1alpha1.PacedByLabel: nil}
	change.Metadata.Annotations = map[string]*string{v1alpha1.RampAnnotation: nil}
	return c.patch(ctx, pods, change)
}

// podPatch is a strategic merge patch, which keeps other scheduling gates. A nil value removes its key.
type podPatch struct {
	Metadata struct {
		UID         types.UID          `json:"uid"`
		Labels      map[string]*string `json:"labels,omitempty"`
		Annotations map[string]*string `json:"annotations,omitempty"`
	} `json:"metadata"`
	Spec json.RawMessage `json:"spec,omitempty"`
}

func newUngatePatch() podPatch {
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
			// The watch may never deliver the resource version of a pod without the label.
			if patched.Labels[v1alpha1.PacedByLabel] != "" && isNewer(patched.ResourceVersion, c.lastPatchVersion) {
				c.lastPatchVersion = patched.ResourceVersion
			}
			return nil
		})
	}
	return group.Wait()
}
