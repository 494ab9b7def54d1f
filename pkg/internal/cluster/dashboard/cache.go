package dashboard

import (
	"cmp"
	"context"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/status"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/kube"
	"github.com/yurtadm/yurtadm/pkg/internal/poolapps"
)

// newCache returns a cache of status.Objects that has not started.
func newCache(ctx context.Context, api *kube.Client, onChange func(), onFailure func(error)) (cache.Cache, error) {
	watched, err := cache.New(api.RESTConfig(), cache.Options{
		Scheme: api.Scheme(), Mapper: api.RESTMapper(), DefaultTransform: cache.TransformStripManagedFields(),
		DefaultWatchErrorHandler: func(_ context.Context, _ *toolscache.Reflector, err error) { onFailure(err) },
		ByObject: map[client.Object]cache.ByObject{
			// A Node's managed fields tell when it was cordoned.
			&corev1.Node{}: {UnsafeDisableDeepCopy: new(true), Transform: func(node any) (any, error) { return node, nil }},
			&corev1.Pod{}:  {UnsafeDisableDeepCopy: new(true)},
		},
	})
	if err != nil {
		return nil, err
	}
	handler := toolscache.ResourceEventHandlerFuncs{AddFunc: func(any) { onChange() }, UpdateFunc: func(_, _ any) { onChange() }, DeleteFunc: func(any) { onChange() }}
	for _, kind := range []client.Object{
		&corev1.Node{}, &corev1.Pod{}, &openyurt.NodePool{},
		&apps.UnitedDaemonSet{}, &apps.DaemonPoolStatus{}, &apps.PoolApplication{}, &apps.PoolRelease{}, &apps.PoolRollout{},
	} {
		informer, err := watched.GetInformer(ctx, kind)
		if err == nil {
			_, err = informer.AddEventHandler(handler)
		}
		if ignoreUnknownKind(err) != nil {
			return nil, err
		}
	}
	return watched, nil
}

// ignoreUnknownKind lets the dashboard show a cluster whose daemon controller is older.
func ignoreUnknownKind(err error) error {
	if meta.IsNoMatchError(err) {
		return nil
	}
	return err
}

// readObjects sorts what a cache returns in random order. The nodes and pods share their data with the cache.
func readObjects(ctx context.Context, watched client.Reader) (status.Objects, error) {
	var (
		nodes        corev1.NodeList
		pods         corev1.PodList
		nodePools    openyurt.NodePoolList
		poolRollouts apps.PoolRolloutList
	)
	all, daemonsErr := daemons.ListWithStatus(ctx, watched)
	applications, applicationsErr := poolapps.List(ctx, watched)
	if err := cmp.Or(
		daemonsErr, applicationsErr, watched.List(ctx, &nodes), watched.List(ctx, &pods),
		ignoreUnknownKind(watched.List(ctx, &nodePools)), ignoreUnknownKind(watched.List(ctx, &poolRollouts)),
	); err != nil {
		return status.Objects{}, err
	}
	slices.SortFunc(nodes.Items, func(a, b corev1.Node) int { return cmp.Compare(a.Name, b.Name) })
	slices.SortFunc(all, func(a, b daemons.Daemon) int { return cmp.Compare(a.Key(), b.Key()) })
	for _, d := range all {
		slices.SortFunc(d.Status.Subsets, func(a, b apps.SubsetStatus) int { return cmp.Compare(a.Name, b.Name) })
	}
	slices.SortFunc(applications, func(a, b poolapps.Application) int { return cmp.Compare(a.Name, b.Name) })
	slices.SortFunc(poolRollouts.Items, func(a, b apps.PoolRollout) int { return cmp.Compare(b.Name, a.Name) }) // The newest is first.
	return status.Objects{
		Nodes: nodes.Items, Pods: pods.Items, Pools: poolsOf(nodePools.Items, nodes.Items),
		Daemons: all, Applications: applications, PoolRollouts: poolRollouts.Items,
	}, nil
}

// poolsOf includes the pools that exist only as a node label.
func poolsOf(nodePools []openyurt.NodePool, nodes []corev1.Node) []daemons.Pool {
	byName := map[string]daemons.Pool{}
	for i := range nodes {
		if name := nodes[i].Labels[openyurt.NodePoolLabel]; name != "" {
			byName[name] = daemons.Pool{Name: name}
		}
	}
	for _, pool := range nodePools {
		byName[pool.Name] = daemons.Pool{Name: pool.Name, Labels: pool.Labels}
	}
	return slices.SortedFunc(maps.Values(byName), func(a, b daemons.Pool) int { return cmp.Compare(a.Name, b.Name) })
}
