package daemon

import (
	"context"
	"errors"
	"sync"

	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
)

// watcher follows the objects of which there are thousands: nodes, their Leases, and pods. An
// event costs the same in any size of cluster, since all it does is update a store and queue a plan.
type watcher struct {
	cache     cache.Cache
	clientset kubernetes.Interface
	nodes     *nodeStore

	// Start sets these. lifetime ends with the leadership.
	lifetime context.Context
	queue    workqueue.TypedRateLimitingInterface[reconcile.Request]
	synced   []toolscache.InformerSynced

	mu sync.Mutex
	// daemons are those that have been reconciled, and pods their pods.
	daemons map[daemonKey]types.NamespacedName
	pods    map[daemonKey]*podStore
	origins map[types.NamespacedName]*originWatch
}

// daemonKey includes the namespace because anyone who may create a pod can label it with any ID.
type daemonKey struct{ namespace, id string }

func keyOf(daemon *v1alpha1.UnitedDaemonSet) daemonKey {
	return daemonKey{daemon.Namespace, daemon.ID()}
}

// originWatch follows the pods of an adopted DaemonSet, which carry no label of ours.
type originWatch struct {
	owner  types.UID
	pods   *podStore
	synced toolscache.InformerSynced
	stop   context.CancelFunc
}

// Start implements source.Source.
func (w *watcher) Start(ctx context.Context, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
	w.lifetime, w.queue = ctx, queue
	informer, err := w.cache.GetInformer(ctx, &corev1.Node{}, cache.BlockUntilSynced(false))
	if err != nil {
		return err
	}
	nodes, err := informer.AddEventHandler(onChange(func(old, current *corev1.Node) {
		if current == nil {
			w.nodes.forget(old.Name)
		}
		if current == nil || w.nodes.observe(current) {
			w.queueAll()
		}
	}))
	if err != nil {
		return err
	}
	leases := toolscache.NewFilteredListWatchFromClient(w.clientset.CoordinationV1().RESTClient(), "leases", corev1.NamespaceNodeLease, func(*metav1.ListOptions) {})
	w.synced = []toolscache.InformerSynced{
		nodes.HasSynced,
		follow(ctx, leases, &coordinationv1.Lease{}, stripLease, w.nodes.observeLease),
		follow(ctx, w.podsMatching(metav1.NamespaceAll, v1alpha1.DaemonLabel), &corev1.Pod{}, stripPod, w.observePod),
	}
	return nil
}

// WaitForSync implements source.SyncingSource.
func (w *watcher) WaitForSync(ctx context.Context) error {
	if !toolscache.WaitForCacheSync(ctx.Done(), w.synced...) {
		return errors.New("could not list nodes, their Leases and the daemons' pods")
	}
	return nil
}

func (w *watcher) String() string { return "nodes, their Leases and the daemons' pods" }

func (w *watcher) podsMatching(namespace, selector string) toolscache.ListerWatcher {
	return toolscache.NewFilteredListWatchFromClient(w.clientset.CoreV1().RESTClient(), "pods", namespace,
		func(options *metav1.ListOptions) { options.LabelSelector = selector })
}

func (w *watcher) queueAll() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, name := range w.daemons {
		w.queue.Add(reconcile.Request{NamespacedName: name})
	}
}

func (w *watcher) observePod(old, current *pod) {
	if old != nil && current != nil && old.daemon != current.daemon {
		w.observePod(old, nil)
		old = nil
	}
	either := current
	if either == nil {
		either = old
	}
	key := daemonKey{either.Namespace, either.daemon}
	w.mu.Lock()
	defer w.mu.Unlock()
	store := w.store(key)
	store.replace(old, current)
	switch name, known := w.daemons[key]; {
	case !known && store.empty():
		delete(w.pods, key)
	case known && (old == nil || current == nil || old.facts != current.facts):
		w.queue.Add(reconcile.Request{NamespacedName: name})
	}
}

func (w *watcher) store(key daemonKey) *podStore {
	if w.pods[key] == nil {
		w.pods[key] = newPodStore()
	}
	return w.pods[key]
}

// subscribe returns a daemon's pods, and from now on queues it when they or any node change.
func (w *watcher) subscribe(daemon *v1alpha1.UnitedDaemonSet) *podStore {
	w.mu.Lock()
	defer w.mu.Unlock()
	key := keyOf(daemon)
	w.daemons[key] = types.NamespacedName{Namespace: daemon.Namespace, Name: daemon.Name}
	return w.store(key)
}

func (w *watcher) unsubscribe(name types.NamespacedName) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.daemons, keyOf(&v1alpha1.UnitedDaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: name.Namespace, Name: name.Name}}))
	if origin := w.origins[name]; origin != nil {
		origin.stop()
		delete(w.origins, name)
	}
}

// originPods returns the pods of the DaemonSet that a daemon has adopted.
func (w *watcher) originPods(ctx context.Context, daemon types.NamespacedName, ds *appsv1.DaemonSet) (*podStore, error) {
	selector, err := originSelector(ds)
	if err != nil {
		return nil, err
	}
	w.mu.Lock()
	origin := w.origins[daemon]
	if origin == nil || origin.owner != ds.UID {
		if origin != nil {
			origin.stop()
		}
		origin = w.watchOrigin(daemon, ds.UID, selector)
		w.origins[daemon] = origin
	}
	w.mu.Unlock()
	if !toolscache.WaitForCacheSync(ctx.Done(), origin.synced) {
		return nil, errors.New("could not list the pods of DaemonSet " + ds.Name)
	}
	return origin.pods, nil
}

func (w *watcher) watchOrigin(daemon types.NamespacedName, owner types.UID, selector labels.Selector) *originWatch {
	ctx, stop := context.WithCancel(w.lifetime)
	pods := newPodStore()
	synced := follow(ctx, w.podsMatching(daemon.Namespace, selector.String()), &corev1.Pod{}, stripPod, func(old, current *pod) {
		if current != nil && current.owner != owner {
			current = nil
		}
		pods.replace(old, current)
		w.queue.Add(reconcile.Request{NamespacedName: daemon})
	})
	return &originWatch{owner, pods, synced, stop}
}

// originSelector selects a DaemonSet's pods and ControllerRevisions, without those of the
// DaemonSets that have taken over from it and carry the same labels.
func originSelector(ds *appsv1.DaemonSet) (labels.Selector, error) {
	selector, err := metav1.LabelSelectorAsSelector(ds.Spec.Selector)
	if err != nil {
		return nil, err
	}
	notOurs, err := labels.NewRequirement(v1alpha1.DaemonLabel, selection.DoesNotExist, nil)
	if err != nil {
		return nil, err
	}
	return selector.Add(*notOurs), nil
}

// follow watches objects until ctx ends, and keeps only what strip returns of each.
func follow[In runtime.Object, Out any](ctx context.Context, source toolscache.ListerWatcher, kind In, strip func(In) *Out, changed func(old, current *Out)) toolscache.InformerSynced {
	_, informer := toolscache.NewInformerWithOptions(toolscache.InformerOptions{
		ListerWatcher: source,
		ObjectType:    kind,
		Handler:       onChange(changed),
		Transform: func(object any) (any, error) {
			if whole, ok := object.(In); ok {
				return strip(whole), nil
			}
			return object, nil
		},
	})
	go informer.RunWithContext(ctx)
	return informer.HasSynced
}

// onChange calls changed with nil for the version before an object's creation or after its deletion.
func onChange[T any](changed func(old, current *T)) toolscache.ResourceEventHandler {
	return toolscache.ResourceEventHandlerFuncs{
		AddFunc:    func(object any) { changed(nil, object.(*T)) },
		UpdateFunc: func(old, current any) { changed(old.(*T), current.(*T)) },
		DeleteFunc: func(object any) {
			if tombstone, ok := object.(toolscache.DeletedFinalStateUnknown); ok {
				object = tombstone.Obj
			}
			if old, ok := object.(*T); ok {
				changed(old, nil)
			}
		},
	}
}
