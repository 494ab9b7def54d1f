package kube

import (
	"context"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/discovery"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/yurtadm/yurtadm/pkg/internal/metrics"
)

// NamespacedKinds returns the kinds whose objects are deleted with their namespace. It fails if an aggregated API is
// down, because that may have objects too. The metrics API has none.
func (c *Client) NamespacedKinds() (kinds []schema.GroupVersionKind, err error) {
	server, err := discovery.NewDiscoveryClientForConfig(c.RESTConfig())
	if err != nil {
		return nil, err
	}
	groups, err := server.ServerPreferredNamespacedResources()
	if err != nil && !isOnlyMetricsDown(err) {
		return nil, err
	}
	for _, group := range discovery.FilteredBy(discovery.SupportsAllVerbs{Verbs: []string{"list", "delete"}}, groups) {
		for _, resource := range group.APIResources {
			kinds = append(kinds, schema.FromAPIVersionAndKind(group.GroupVersion, resource.Kind))
		}
	}
	return kinds, nil
}

func isOnlyMetricsDown(err error) bool {
	failed, partial := discovery.GroupDiscoveryFailedErrorGroups(err)
	return partial && !slices.ContainsFunc(slices.Collect(maps.Keys(failed)), func(gv schema.GroupVersion) bool { return gv.Group != metrics.Group })
}

// ListInNamespaces returns the metadata of the objects of some kinds, with one request for each kind.
func (c *Client) ListInNamespaces(ctx context.Context, namespaces sets.Set[string], kinds ...schema.GroupVersionKind) ([]metav1.PartialObjectMetadata, error) {
	var scope client.InNamespace
	switch len(namespaces) {
	case 0:
		return nil, nil
	case 1:
		scope = client.InNamespace(namespaces.UnsortedList()[0])
	}
	found := make([][]metav1.PartialObjectMetadata, len(kinds))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelRequests)
	for i, kind := range kinds {
		group.Go(func() error {
			list := &metav1.PartialObjectMetadataList{}
			list.SetGroupVersionKind(kind.GroupVersion().WithKind(kind.Kind + "List"))
			if err := c.List(ctx, list, scope); err != nil && !IsNotFoundOrNoMatch(err) {
				return err
			}
			for _, item := range list.Items {
				if item.SetGroupVersionKind(kind); namespaces.Has(item.Namespace) {
					found[i] = append(found[i], item)
				}
			}
			return nil
		})
	}
	err := group.Wait()
	return slices.Concat(found...), err
}
