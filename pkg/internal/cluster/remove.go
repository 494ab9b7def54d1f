package cluster

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/retry"
	"k8s.io/kubernetes/cmd/kubeadm/app/constants"
	"sigs.k8s.io/controller-runtime/pkg/client"

	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
	"github.com/yurtadm/yurtadm/pkg/internal/await"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

func removedNodes() *corev1.ConfigMap {
	list := &corev1.ConfigMap{ObjectMeta: systemObject(nodeconfig.RemovedConfigMap)}
	metav1.SetMetaDataAnnotation(&list.ObjectMeta, nodeconfig.FormatAnnotation, nodeconfig.APIVersion)
	return list
}

func (c *Cluster) readRemoved(ctx context.Context) (nodeconfig.Removed, error) {
	list := removedNodes()
	err := c.api.Get(ctx, client.ObjectKeyFromObject(list), list)
	return list.Data, client.IgnoreNotFound(err)
}

func (c *Cluster) editRemoved(ctx context.Context, edit func(nodeconfig.Removed)) error {
	backoff := retry.DefaultRetry
	backoff.Steps = 2 * parallelHosts
	return retry.RetryOnConflict(backoff, func() error {
		list := removedNodes()
		if err := c.api.Get(ctx, client.ObjectKeyFromObject(list), list); err != nil {
			return err
		}
		edited := nodeconfig.Removed{}
		maps.Copy(edited, list.Data)
		if edit(edited); maps.Equal(edited, list.Data) {
			return nil
		}
		list.Data = edited
		return c.api.Update(ctx, list)
	})
}

// vouchFor lets the hosts' present certificates count, under names that were once removed.
func (c *Cluster) vouchFor(ctx context.Context, machines []*machine) error {
	return c.editRemoved(ctx, func(removed nodeconfig.Removed) {
		for _, m := range machines {
			removed.Allow(m.name(), nodeconfig.CredentialID(m.cert.Raw))
		}
	})
}

// refuses reports whether a host's certificate is known to have been ended.
func (c *Cluster) refuses(ctx context.Context, m *machine) bool {
	removed, _ := c.readRemoved(ctx)
	return m.cert != nil && removed.Refuses(m.name(), nodeconfig.CredentialID(m.cert.Raw))
}

// RemoveNodes takes nodes out of the cluster and ends their credentials, with no word to their hosts.
// With force, a name need not be known.
func (c *Cluster) RemoveNodes(ctx context.Context, names []string, force bool) error {
	if _, err := c.readShared(ctx); err != nil {
		return err
	}
	removed, err := c.readRemoved(ctx)
	if err != nil {
		return err
	}
	pools := sets.New[string]()
	for _, name := range names {
		var node corev1.Node
		err := c.api.Get(ctx, client.ObjectKey{Name: name}, &node)
		pools.Insert(node.Labels[openyurt.NodePoolLabel])
		_, before := removed[name]
		listed := c.record.hostOf(name)
		switch {
		case client.IgnoreNotFound(err) != nil:
			return err
		case metav1.HasLabel(node.ObjectMeta, constants.LabelNodeRoleControlPlane) || listed != nil && listed.ControlPlane:
			return fmt.Errorf("%s is a control plane. Nothing was changed.\ntake it out of the Clusterfile, and run yurtadm apply --prune", name)
		case err != nil && !before && listed == nil && !force:
			return fmt.Errorf("there is no node %q. Nothing was changed.\nyurtadm status lists them; if its Node was deleted by hand, --force ends its credentials", name)
		}
	}
	tokens, err := c.Tokens(ctx)
	if err != nil {
		return err
	}
	for _, token := range tokens {
		if slices.Contains(names, token.Replaces) {
			err = errors.Join(err, c.DeleteToken(ctx, token.ID))
		} else if pools.Has(token.Pool) {
			c.out.Warn(fmt.Sprintf("the token %s still admits nodes to pool %s; if it may be on a stolen disk, run yurtadm token delete %[1]s", token.ID, token.Pool))
		}
	}
	if err != nil {
		return err
	}
	for _, name := range names {
		if err := c.expel(ctx, name); err != nil {
			return fmt.Errorf("node %s: %w", name, err)
		}
		if err := c.editRecord(ctx, func(r *record) { r.forgetNode(name) }); err != nil {
			return err
		}
		if err := c.awaitRefusal(ctx, name); err != nil {
			return err
		}
		c.out.Say(fmt.Sprintf("Node %s was removed, and its credentials no longer work.", name))
	}
	return nil
}

// hostOf returns the host of the spec that a node runs on. A node that joined by token has none.
func (r *record) hostOf(node string) *clusterfile.Host {
	if r == nil {
		return nil
	}
	if known := find(r.Members, func(m *member) bool { return m.Node == node }); known != nil {
		return findHost(r.spec, known.Address)
	}
	return nil
}

func (r *record) forgetNode(node string) {
	if listed := r.hostOf(node); listed != nil {
		address := listed.Address
		r.forgetHosts(func(h clusterfile.Host) bool { return h.Address == address })
	}
}

// expel ends a node's certificates and then its pods, whose tokens it holds.
func (c *Cluster) expel(ctx context.Context, name string) error {
	defer c.out.Begin(inCluster, "remove node "+name).End()
	if err := c.editRemoved(ctx, func(removed nodeconfig.Removed) { removed[name] = "" }); err != nil {
		return err
	}
	if err := c.api.Delete(ctx, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}); client.IgnoreNotFound(err) != nil {
		return err
	}
	var pods corev1.PodList
	if err := c.api.List(ctx, &pods, client.MatchingFields{"spec.nodeName": name}); err != nil {
		return err
	}
	for _, pod := range pods.Items {
		err := c.api.Delete(ctx, &pod, client.GracePeriodSeconds(0), client.Preconditions{UID: &pod.UID})
		if client.IgnoreNotFound(err) != nil && !apierrors.IsConflict(err) {
			return err
		}
	}
	return nil
}

func (c *Cluster) awaitRefusal(ctx context.Context, name string) error {
	return await.Until(ctx, "the API to refuse node "+name, 30*time.Second, func(ctx context.Context) error {
		review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
			User: constants.NodesUserPrefix + name, Groups: []string{constants.NodesGroup},
			ResourceAttributes: &authorizationv1.ResourceAttributes{Verb: "get", Resource: "nodes", Name: name},
		}}
		if err := c.api.Create(ctx, review); err != nil || review.Status.Denied {
			return err
		}
		return errors.New("its certificate still works; check yurt-node on the control planes, and that the API server has no authorization settings of yours")
	})
}
