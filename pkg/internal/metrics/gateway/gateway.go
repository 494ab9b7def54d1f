// Package gateway is metrics-server's sidecar. metrics-server can only dial every kubelet directly, and at one interval.
// The gateway is its HTTPS proxy: it scrapes through the API server's tunnels, at each node's own interval.
package gateway

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	utilcache "k8s.io/apimachinery/pkg/util/cache"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	corev1listers "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

// Options are the settings of the gateway.
type Options struct {
	// Address must be on loopback, because clients are not authenticated.
	Address string
	// CAFile has the certificate that metrics-server trusts for kubelets, and its key.
	CAFile string
}

// Run serves until ctx ends.
func Run(ctx context.Context, config *rest.Config, options Options) error {
	ca, err := tls.LoadX509KeyPair(options.CAFile, options.CAFile)
	if err != nil {
		return fmt.Errorf("load the CA from %s: %w", options.CAFile, err)
	}
	kubelets, err := newKubeletClient(config)
	if err != nil {
		return err
	}
	address, err := net.ResolveTCPAddr("tcp", options.Address)
	if err != nil || !address.IP.IsLoopback() {
		return fmt.Errorf("%q is not a loopback address with a port, such as 127.0.0.1:10251", options.Address)
	}
	// It listens before it has the nodes, so that metrics-server's first scrapes wait instead of failing.
	listener, err := net.ListenTCP("tcp", address)
	if err != nil {
		return err
	}
	defer listener.Close()
	nodes, err := watchNodes(ctx, config)
	if err != nil {
		return err
	}
	s := &scraper{nodes: nodes, fetch: kubelets.fetch, now: time.Now, samples: utilcache.NewExpiring()}
	return (&proxy{ca: ca, metricsOf: s.metricsOf}).serve(ctx, listener)
}

func watchNodes(ctx context.Context, config *rest.Config) (corev1listers.NodeLister, error) {
	api, err := corev1client.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	informer := cache.NewSharedIndexInformer(cache.NewListWatchFromClient(api.RESTClient(), "nodes", "", fields.Everything()), &corev1.Node{}, 0, nil)
	if err := informer.SetTransform(stripNode); err != nil {
		return nil, err
	}
	go informer.RunWithContext(ctx)
	cache.WaitForCacheSync(ctx.Done(), informer.HasSynced)
	return corev1listers.NewNodeLister(informer.GetIndexer()), nil
}

func stripNode(object any) (any, error) {
	node, ok := object.(*corev1.Node)
	if !ok {
		return object, nil
	}
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: node.Name, ResourceVersion: node.ResourceVersion, Labels: node.Labels},
		Status:     corev1.NodeStatus{Conditions: lists.Filter(node.Status.Conditions, isReadyCondition)},
	}, nil
}

func isReadyCondition(c corev1.NodeCondition) bool {
	return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
}
