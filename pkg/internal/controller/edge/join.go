package edge

import (
	"context"
	"fmt"
	"slices"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

func awaitsJoin(csr *request) bool {
	return csr.Spec.SignerName == certificatesv1.KubeAPIServerClientKubeletSignerName && pending(csr) && slices.Contains(csr.Spec.Groups, nodeconfig.JoinGroup)
}

func (a api) join(ctx context.Context, csr *request) (done reconcile.Result, err error) {
	who, err := applicantOf(csr)
	if err != nil {
		return done, a.deny(ctx, csr, err)
	}
	s, err := a.survey(ctx, who)
	if err != nil {
		return done, err
	}
	how, err := who.admit(s)
	if err != nil {
		return done, a.deny(ctx, csr, err)
	}
	if how != asBefore {
		if err := a.handOver(ctx, who, how, s); apierrors.IsInvalid(err) {
			return done, a.deny(ctx, csr, fmt.Errorf("the pool %s gives its nodes what no node can have; mend its spec: %w", s.pool.Name, err))
		} else if err != nil {
			return done, err
		}
	}
	if err := a.editRemoved(ctx, func(list *corev1.ConfigMap) {
		who.useToken(list)
		nodeconfig.Removed(list.Data).Allow(who.name, ticket(csr))
	}); err != nil {
		return done, err
	}
	return done, a.approve(ctx, csr, fmt.Sprintf("%s joins the pool %s", who.name, s.pool.Name))
}

func (a api) survey(ctx context.Context, who applicant) (s situation, err error) {
	if s.cluster, err = a.cluster(ctx); err != nil {
		return s, err
	}
	if s.pool, err = find[openyurt.NodePool](ctx, a, who.grant.Pool()); err != nil {
		return s, err
	}
	if s.holder, err = find[corev1.Node](ctx, a, who.name); err != nil {
		return s, err
	}
	removed, err := a.configMap(ctx, nodeconfig.RemovedConfigMap)
	if err != nil {
		return s, err
	}
	s.tokenKey = removed.Annotations[who.tokenAnnotation]
	var nodes metav1.PartialObjectMetadataList
	nodes.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("NodeList"))
	err = a.List(ctx, &nodes, client.Limit(1))
	s.nodes = len(nodes.Items) + int(ptr.Deref(nodes.RemainingItemCount, 0))
	return s, err
}

// handOver takes a name from whoever had it and gives it to the applicant. The key is written last,
// so a second try either repeats steps that cost the applicant nothing, or is admitted asBefore.
func (a api) handOver(ctx context.Context, who applicant, how admission, s situation) error {
	node := &corev1.Node{}
	write := func(c client.Client) error { return c.Create(ctx, node.DeepCopy()) }
	if s.holder != nil {
		node = s.holder.DeepCopy()
		write = func(c client.Client) error {
			return c.Patch(ctx, node.DeepCopy(), client.MergeFromWithOptions(s.holder, client.MergeFromWithOptimisticLock{}))
		}
	}
	if err := who.describe(node, s.pool); err != nil {
		return err
	}
	if how == asReplacement {
		// The old node must not lose its name to a join that is then denied.
		if err := write(client.NewDryRunClient(a.Client)); err != nil {
			return err
		}
	}
	if err := a.editRemoved(ctx, func(list *corev1.ConfigMap) {
		who.useToken(list)
		if _, listed := list.Data[who.name]; listed || how == asReplacement {
			list.Data[who.name] = ""
		}
	}); err != nil {
		return err
	}
	if how == asReplacement {
		if err := a.deletePods(ctx, who.name); err != nil {
			return err
		}
	}
	return write(a.Client)
}

// deletePods waits for no kubelet. The tokens that are bound to the pods end with them.
func (a api) deletePods(ctx context.Context, node string) error {
	pods, err := a.podsOn(ctx, node)
	if err != nil {
		return err
	}
	for i := range pods {
		err := a.Delete(ctx, &pods[i], client.GracePeriodSeconds(0), client.Preconditions{UID: &pods[i].UID})
		if client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	return nil
}
