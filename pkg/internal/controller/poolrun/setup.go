// Package poolrun reconciles PoolRuns. It observes their nodes, plans with package rollout, and writes NodeRuns, the pods
// that run the scripts on the hosts, and the node label that keeps daemons from being updated meanwhile. It never reads
// a script.
package poolrun

import (
	"context"
	"sync"
	"time"

	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/controller/daemon"
)

const (
	// activePoll is the time between plans while a node is active, and idlePoll while runs only wait.
	activePoll, idlePoll = 2 * time.Second, 15 * time.Second
	// pollPerNode is added for each active node, whose pods are read for every plan.
	pollPerNode = 20 * time.Millisecond
)

// allRuns is the only key, because runs are planned together.
type allRuns struct{}

type reconciler struct {
	// client reads from the manager's cache, and apiReader from the API server.
	client    client.Client
	apiReader client.Reader
	liveness  daemon.Liveness
	// leaderSince returns the time of the first plan.
	leaderSince func() time.Time
	clusterLock lockObserver
}

// Setup adds the reconciler to a manager.
func Setup(mgr manager.Manager, liveness daemon.Liveness) error {
	r := &reconciler{client: mgr.GetClient(), apiReader: mgr.GetAPIReader(), liveness: liveness, leaderSince: sync.OnceValue(time.Now)}
	replan := handler.TypedEnqueueRequestsFromMapFunc(func(context.Context, client.Object) []allRuns { return []allRuns{{}} })
	return builder.TypedControllerManagedBy[allRuns](mgr).Named("pool-run").
		WithOptions(controller.TypedOptions[allRuns]{
			ReconciliationTimeout: 5 * time.Minute, RateLimiter: workqueue.NewTypedItemExponentialFailureRateLimiter[allRuns](time.Second, idlePoll),
		}).
		Watches(&v1alpha1.PoolRun{}, replan, builder.WithPredicates(predicate.GenerationChangedPredicate{})).
		// A run that was deleted while there was no leader may have left its label on nodes.
		WatchesRawSource(source.TypedFunc[allRuns](func(_ context.Context, q workqueue.TypedRateLimitingInterface[allRuns]) error {
			q.Add(allRuns{})
			return nil
		})).
		Complete(reconcile.TypedFunc[allRuns](func(ctx context.Context, _ allRuns) (reconcile.Result, error) { return r.reconcile(ctx, time.Now()) }))
}

// StripNodeRun is the cache's transform. The cache has a NodeRun for every node, but needs no output.
func StripNodeRun(object any) (any, error) {
	if nodeRun, ok := object.(*v1alpha1.NodeRun); ok {
		nodeRun.ManagedFields, nodeRun.Status.Output, nodeRun.Status.UnreadyBefore = nil, nil, nil
	}
	return object, nil
}
