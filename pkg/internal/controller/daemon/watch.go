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

// watcher watches the objects of which there are thousands: nodes, their Leases, and pods. An event
// has the same cost in a cluster of any size, since it only updates a store and queues a plan.
type watcher struct {
	cache     cache.Cache
	clientset kubernetes.Interface
	nodes     *nodeStore

	// Start sets these. leaderCtx is cancelled when this replica stops being the leader.
	leaderCtx context.Context
	queue     workqueue.TypedRateLimitingInterface[reconcile.Request]
	synced    []toolscache.InformerSynced

	mu sync.Mutex
	// daemons are those that have been reconciled, and pods their pods.
	daemons        map[daemonKey]types.NamespacedName
	pods           map[daemonKey]*podStore
	adoptedWatches map[types.NamespacedName]*adoptedWatch
}

// daemonKey includes the namespace because anyone who may create a pod can label it with any ID.
type daemonKey struct{ namespace, id string }

func keyOf(daemon *v1alpha1.UnitedDaemonSet) daemonKey {
	return daemonKey{daemon.Namespace, daemon.ID()}
}

// adoptedWatch watches the pods of an adopted DaemonSet, which have none of this controller's labels.
type adoptedWatch struct {
	owner  types.UID
	pods   *podStore
	synced toolscache.InformerSynced
	stop   context.CancelFunc
}

// Start implements source.Source.
func (w *watcher) Start(ctx context.Context, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
	w.leaderCtx, w.queue = ctx, queue
	informer, err := w.cache.GetInformer(ctx, &corev1.Node{}, cache.BlockUntilSynced(false))
	if err != nil {
		return err
	}
	nodes, err := informer.AddEventHandler(onChange(func(old, current *corev1.Node) {
		if current == nil {
			w.nodes.remove(old.Name)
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
		startInformer(ctx, leases, &coordinationv1.Lease{}, stripLease, w.nodes.observeLease),
		startInformer(ctx, w.podsMatching(metav1.NamespaceAll, v1alpha1.DaemonLabel), &corev1.Pod{}, stripPod, w.observePod),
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
	if old != nil && current != nil && old.daemonID != current.daemonID {
		w.observePod(old, nil)
		old = nil
	}
	latest := current
	if latest == nil {
		latest = old
	}
	key := daemonKey{latest.Namespace, latest.daemonID}
	w.mu.Lock()
	defer w.mu.Unlock()
	store := w.store(key)
	store.replace(old, current)
	switch name, known := w.daemons[key]; {
	case !known && store.isEmpty():
		delete(w.pods, key)
	case known && (old == nil || current == nil || old.observed != current.observed):
		w.queue.Add(reconcile.Request{NamespacedName: name})
	}
}

func (w *watcher) store(key daemonKey) *podStore {
	if w.pods[key] == nil {
		w.pods[key] = newPodStore()
	}
	return w.pods[key]
}

// subscribe returns a daemon's pods, and from now on queues the daemon when they or any node change.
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
	if existing := w.adoptedWatches[name]; existing != nil {
		existing.stop()
		delete(w.adoptedWatches, name)
	}
}

// adoptedPods returns the pods of the DaemonSet that a daemon has adopted.
func (w *watcher) adoptedPods(ctx context.Context, daemon types.NamespacedName, ds *appsv1.DaemonSet) (*podStore, error) {
	selector, err := adoptedSelector(ds)
	if err != nil {
		return nil, err
	}
	w.mu.Lock()
	existing := w.adoptedWatches[daemon]
	if existing == nil || existing.owner != ds.UID {
		if existing != nil {
			existing.stop()
		}
		existing = w.watchAdopted(daemon, ds.UID, selector)
		w.adoptedWatches[daemon] = existing
	}
	w.mu.Unlock()
	if !toolscache.WaitForCacheSync(ctx.Done(), existing.synced) {
		return nil, errors.New("could not list the pods of DaemonSet " + ds.Name)
	}
	return existing.pods, nil
}

func (w *watcher) watchAdopted(daemon types.NamespacedName, owner types.UID, selector labels.Selector) *adoptedWatch {
	ctx, stop := context.WithCancel(w.leaderCtx)
	pods := newPodStore()
	synced := startInformer(ctx, w.podsMatching(daemon.Namespace, selector.String()), &corev1.Pod{}, stripPod, func(old, current *pod) {
		if current != nil && current.owner != owner {
			current = nil
		}
		pods.replace(old, current)
		w.queue.Add(reconcile.Request{NamespacedName: daemon})
	})
	return &adoptedWatch{owner, pods, synced, stop}
}

// adoptedSelector selects a DaemonSet's pods and ControllerRevisions, but not those of the revisions'
// DaemonSets, which have the same labels.
func adoptedSelector(ds *appsv1.DaemonSet) (labels.Selector, error) {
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

// startInformer watches objects until ctx is cancelled, and caches only what strip returns for each.
func startInformer[In runtime.Object, Out any](ctx context.Context, source toolscache.ListerWatcher, kind In, strip func(In) *Out, changed func(old, current *Out)) toolscache.InformerSynced {
	_, informer := toolscache.NewInformerWithOptions(toolscache.InformerOptions{
		ListerWatcher: source,
		ObjectType:    kind,
		Handler:       onChange(changed),
		Transform: func(object any) (any, error) {
			if typed, ok := object.(In); ok {
				return strip(typed), nil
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
