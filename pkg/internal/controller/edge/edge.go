// Package edge admits nodes that join by token, approves their certificates, and prevents the eviction of pods
// from edge nodes that are offline.
package edge

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/yaml"

	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// Setup adds the controllers to a manager.
func Setup(mgr manager.Manager) error {
	uncached, err := client.New(mgr.GetConfig(), client.Options{HTTPClient: mgr.GetHTTPClient(), Scheme: mgr.GetScheme(), Mapper: mgr.GetRESTMapper()})
	if err != nil {
		return err
	}
	api := api{Client: uncached, cache: mgr.GetClient()}
	addCSRController := func(name string, workers int, filter func(*signingRequest) bool, handle func(context.Context, *signingRequest) (reconcile.Result, error)) error {
		return builder.ControllerManagedBy(mgr).Named(name).WithOptions(options(workers)).
			For(&signingRequest{}, builder.WithPredicates(predicate.NewPredicateFuncs(func(o client.Object) bool { return filter(o.(*signingRequest)) }))).
			Complete(reconcile.Func(func(ctx context.Context, r reconcile.Request) (reconcile.Result, error) {
				var csr signingRequest
				if err := uncached.Get(ctx, r.NamespacedName, &csr); err != nil || !filter(&csr) {
					return reconcile.Result{}, client.IgnoreNotFound(err)
				}
				return handle(ctx, &csr)
			}))
	}
	becameNotReady := predicate.NewPredicateFuncs(func(o client.Object) bool { return isNotReadyEdgeNode(o.(*corev1.Node)) })
	becameNotReady.UpdateFunc = func(e event.UpdateEvent) bool {
		old, node := e.ObjectOld.(*corev1.Node), e.ObjectNew.(*corev1.Node)
		return isNotReadyEdgeNode(node) && (!isNotReadyEdgeNode(old) || old.Annotations[autonomyAnnotation] != node.Annotations[autonomyAnnotation])
	}
	return errors.Join(
		// With one worker, two joins cannot get the same name or the last free pod CIDR.
		addCSRController("join", 1, isPendingJoin, api.join),
		// This one records a new node's certificate as an exception in the list of revoked nodes, if its name is there.
		addCSRController("credentials", 1, isIssuedNodeCert, api.allowIssuedCertificate),
		addCSRController("serving", 4, isPendingServingCert, api.approveServing),
		// "autonomy" is OpenYurt's term for keeping the pods on an edge node while it is offline.
		builder.ControllerManagedBy(mgr).Named("autonomy").WithOptions(options(8)).
			For(&corev1.Node{}, builder.WithPredicates(becameNotReady)).
			Complete(reconcile.Func(func(ctx context.Context, r reconcile.Request) (reconcile.Result, error) {
				var node corev1.Node
				if err := mgr.GetClient().Get(ctx, r.NamespacedName, &node); err != nil || !isNotReadyEdgeNode(&node) {
					return reconcile.Result{}, client.IgnoreNotFound(err)
				}
				return api.preventEviction(ctx, &node)
			})),
	)
}

// options limits the retry delay after an error, because a join or an eviction timer is waiting.
func options(workers int) controller.Options {
	return controller.Options{
		MaxConcurrentReconciles: workers,
		RateLimiter:             workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](10*time.Millisecond, 5*time.Second),
	}
}

// api reads directly from the API server, because a stale cache could admit a node that was just removed.
type api struct {
	client.Client
	// cache is for reading other nodes, which are too many to fetch for each request.
	cache client.Reader
}

func (a api) configMap(ctx context.Context, name string) (*corev1.ConfigMap, error) {
	var configMap corev1.ConfigMap
	if err := a.Get(ctx, client.ObjectKey{Namespace: metav1.NamespaceSystem, Name: name}, &configMap); err != nil {
		return nil, fmt.Errorf("read the ConfigMap kube-system/%s, which `yurtadm apply` writes: %w", name, err)
	}
	return &configMap, nil
}

func (a api) readClusterConfig(ctx context.Context) (cluster nodeconfig.Cluster, err error) {
	configMap, err := a.configMap(ctx, nodeconfig.NodesConfigMap)
	if err != nil {
		return cluster, err
	}
	if err := yaml.Unmarshal([]byte(configMap.Data[nodeconfig.ClusterKey]), &cluster); err != nil {
		return cluster, fmt.Errorf("read the ConfigMap kube-system/%s: %w", configMap.Name, err)
	}
	if cluster.APIVersion != nodeconfig.APIVersion || !cluster.ServiceSubnet.IsValid() {
		return cluster, fmt.Errorf("the ConfigMap kube-system/%s does not contain a %s of version %s; run `yurtadm apply`", configMap.Name, nodeconfig.ClusterKind, nodeconfig.APIVersion)
	}
	return cluster, nil
}

// getOrNil returns nil if the cluster has no such object.
func getOrNil[T any, P interface {
	*T
	client.Object
}](ctx context.Context, a api, name string) (P, error) {
	object := P(new(T))
	if err := a.Get(ctx, client.ObjectKey{Name: name}, object); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	return object, nil
}

func (a api) listPods(ctx context.Context, node string) ([]corev1.Pod, error) {
	var pods corev1.PodList
	err := a.List(ctx, &pods, client.MatchingFields{"spec.nodeName": node})
	return pods.Items, err
}

func isEdge(node *corev1.Node) bool { return node.Labels[openyurt.EdgeWorkerLabel] == "true" }
