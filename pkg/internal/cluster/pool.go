package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/kubernetes/cmd/kubeadm/app/constants"
	"sigs.k8s.io/controller-runtime/pkg/client"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

func newNodePool(pool clusterfile.Pool) *openyurt.NodePool {
	object := &openyurt.NodePool{ObjectMeta: metav1.ObjectMeta{Name: pool.Name, Labels: pool.Labels}, Spec: openyurt.NodePoolSpec{Type: openyurt.Edge}}
	if pool.Cloud {
		object.Spec.Type = openyurt.Cloud
	}
	if pool.Site != "" {
		object.Spec.Labels = labels.Set{nodeconfig.SiteLabel: pool.Site}
	}
	return object
}

// listPools returns the pools by name: each NodePool, and each name that only nodes' labels give.
func (c *Cluster) listPools(ctx context.Context) ([]daemons.Pool, error) {
	var objects openyurt.NodePoolList
	if err := c.api.List(ctx, &objects); err != nil && !meta.IsNoMatchError(err) {
		return nil, err
	}
	var pools []daemons.Pool
	var known []string
	for _, object := range objects.Items {
		pools, known = append(pools, daemons.Pool{Name: object.Name, Labels: object.Labels}), append(known, object.Name)
	}
	selector := openyurt.NodePoolLabel
	if len(known) > 0 {
		selector += fmt.Sprintf(",%s notin (%s)", openyurt.NodePoolLabel, strings.Join(known, ","))
	}
	var strays corev1.NodeList
	if err := c.api.List(ctx, &strays, &client.ListOptions{Raw: &metav1.ListOptions{LabelSelector: selector}}); err != nil {
		return nil, err
	}
	for _, node := range strays.Items {
		if name := node.Labels[openyurt.NodePoolLabel]; name != "" {
			pools = append(pools, daemons.Pool{Name: name})
		}
	}
	slices.SortFunc(pools, func(a, b daemons.Pool) int { return strings.Compare(a.Name, b.Name) })
	return slices.CompactFunc(pools, func(a, b daemons.Pool) bool { return a.Name == b.Name }), nil
}

func (c *Cluster) findPool(ctx context.Context, name string) (daemons.Pool, error) {
	pools, err := c.listPools(ctx)
	if err != nil {
		return daemons.Pool{}, err
	}
	var names []string
	for _, pool := range pools {
		if pool.Name == name {
			return pool, nil
		}
		names = append(names, pool.Name)
	}
	if len(names) == 0 {
		return daemons.Pool{}, fmt.Errorf("there is no pool %q, nor any other\nyurtadm join --pool makes one", name)
	}
	return daemons.Pool{}, fmt.Errorf("there is no pool %q\nthe pools are: %s", name, ui.Some(names))
}

// selectPools returns the named pools, or those that a label selector picks. It is never none, and
// never all by accident.
func (c *Cluster) selectPools(ctx context.Context, names []string, selector string) ([]string, error) {
	if len(names) > 0 {
		return names, nil
	}
	parsed, err := labels.Parse(selector)
	if err != nil {
		return nil, fmt.Errorf("--pool-selector: %w", err)
	}
	if parsed.Empty() {
		return nil, errors.New("name a pool with --pool or --pool-selector; neither ever means all pools")
	}
	pools, err := c.listPools(ctx)
	if err != nil {
		return nil, err
	}
	for _, pool := range pools {
		if parsed.Matches(pool.Labels) {
			names = append(names, pool.Name)
		}
	}
	if len(names) == 0 {
		return nil, fmt.Errorf("no pool has the labels %s\nyurtadm pool list shows them", selector)
	}
	return names, nil
}

func (c *Cluster) poolNodes(ctx context.Context, pool string) ([]corev1.Node, error) {
	var nodes corev1.NodeList
	err := c.api.List(ctx, &nodes, client.MatchingLabels{openyurt.NodePoolLabel: pool})
	return nodes.Items, err
}

// CreatePool makes an empty pool. One that is there gains the labels, and the site if one is named.
func (c *Cluster) CreatePool(ctx context.Context, pool clusterfile.Pool) error {
	outcome, err := c.ensurePool(ctx, pool)
	if err == nil {
		c.out.Say(fmt.Sprintf("Pool %s %s.", pool.Name, outcome))
	}
	return err
}

func (c *Cluster) ensurePool(ctx context.Context, pool clusterfile.Pool) (outcome string, err error) {
	if err := clusterfile.ValidateName("pool", pool.Name); err != nil {
		return "", err
	}
	if err := clusterfile.ValidateName("site", cmp.Or(pool.Site, pool.Name)); err != nil {
		return "", err
	}
	want, has := newNodePool(pool), newNodePool(pool)
	outcome, err = "was created", c.api.Create(ctx, has)
	if apierrors.IsAlreadyExists(err) {
		has = &openyurt.NodePool{}
		outcome, err = "is already there", c.api.Get(ctx, client.ObjectKeyFromObject(want), has)
		if err == nil && pool.Cloud && has.Spec.Type != openyurt.Cloud {
			return "", fmt.Errorf("pool %s is there, and is for edge nodes\na pool keeps its type, so choose another name", pool.Name)
		}
		if err == nil && len(want.Labels)+len(want.Spec.Labels) > 0 {
			before := client.MergeFrom(has.DeepCopy())
			has.Labels, has.Spec.Labels = labels.Merge(has.Labels, want.Labels), labels.Merge(has.Spec.Labels, want.Spec.Labels)
			outcome, err = "is already there, and now has these settings", c.api.Patch(ctx, has, before)
		}
	}
	if err != nil {
		return "", err
	}
	return outcome, c.editRecord(ctx, func(r *record) {
		listed := r.ensurePool(pool.Name)
		listed.Labels, listed.Site, listed.Cloud = has.Labels, has.Spec.Labels[nodeconfig.SiteLabel], has.Spec.Type == openyurt.Cloud
	})
}

// DeletePool removes an empty pool, and its subsets.
func (c *Cluster) DeletePool(ctx context.Context, name string) error {
	if _, err := c.findPool(ctx, name); err != nil {
		return err
	}
	nodes, err := c.poolNodes(ctx, name)
	if err != nil {
		return err
	}
	var members []string
	for _, node := range nodes {
		members = append(members, node.Name)
	}
	if len(members) > 0 {
		return fmt.Errorf("pool %s still has %s: %s\nmove them first with yurtadm pool move", name, ui.Count(len(members), "node"), ui.Some(members))
	}
	all, err := daemons.List(ctx, c.api)
	if err != nil {
		return err
	}
	for _, d := range all {
		if err := d.Edit(ctx, c.api, func(d daemons.Daemon) error {
			d.Spec.Subsets = filter(d.Spec.Subsets, func(subset apps.Subset) bool { return subset.Pool != name })
			return nil
		}); err != nil {
			return err
		}
	}
	if err := c.editRecord(ctx, func(r *record) { r.forgetPool(name) }); err != nil {
		return err
	}
	if err := c.api.Delete(ctx, newNodePool(clusterfile.Pool{Name: name})); err != nil {
		return err
	}
	c.out.Say(fmt.Sprintf("Pool %s was deleted.", name))
	return nil
}

func (r *record) dropPool(name string) {
	r.setPins(poolRecord{Name: name})
	r.spec.Pools = filter(r.spec.Pools, func(pool clusterfile.Pool) bool { return pool.Name != name })
}

// forgetPool also forgets the pool's hosts, whose nodes are gone.
func (r *record) forgetPool(name string) {
	r.dropPool(name)
	r.forgetHosts(func(h clusterfile.Host) bool { return h.Pool == name })
}

// MoveNodes puts nodes in another pool. Their daemons follow within that pool's budget.
func (c *Cluster) MoveNodes(ctx context.Context, pool string, names []string) error {
	if _, err := c.findPool(ctx, pool); err != nil {
		return err
	}
	var nodes []*corev1.Node
	for _, name := range names {
		node, err := c.findNode(ctx, name)
		if err != nil {
			return err
		}
		if c.record != nil && metav1.HasLabel(node.ObjectMeta, constants.LabelNodeRoleControlPlane) {
			return fmt.Errorf("%s is a control plane, and those are in no pool. Nothing was changed", name)
		}
		nodes = append(nodes, node)
	}
	if err := c.editRecord(ctx, func(r *record) {
		r.ensurePool(pool)
		for _, m := range r.Members {
			if listed := findHost(r.spec, m.Address); listed != nil && slices.Contains(names, m.Node) {
				listed.Pool = pool
			}
		}
	}); err != nil {
		return err
	}
	for _, node := range nodes {
		before := client.MergeFrom(node.DeepCopy())
		metav1.SetMetaDataLabel(&node.ObjectMeta, openyurt.NodePoolLabel, pool)
		if err := c.api.Patch(ctx, node, before); err != nil {
			return err
		}
		c.out.Say(fmt.Sprintf("Node %s is in pool %s.", node.Name, pool))
	}
	return nil
}

func (c *Cluster) findNode(ctx context.Context, name string) (*corev1.Node, error) {
	node := &corev1.Node{}
	err := c.api.Get(ctx, client.ObjectKey{Name: name}, node)
	if apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("there is no node %q\nyurtadm status lists them", name)
	}
	return node, err
}
