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

func isPendingJoin(csr *signingRequest) bool {
	return csr.Spec.SignerName == certificatesv1.KubeAPIServerClientKubeletSignerName && isPending(csr) && slices.Contains(csr.Spec.Groups, nodeconfig.JoinGroup)
}

func (a api) join(ctx context.Context, csr *signingRequest) (done reconcile.Result, err error) {
	req, err := parseJoinRequest(csr)
	if err != nil {
		return done, a.deny(ctx, csr, err)
	}
	s, err := a.readClusterState(ctx, req)
	if err != nil {
		return done, err
	}
	kind, err := req.admit(s)
	if err != nil {
		return done, a.deny(ctx, csr, err)
	}
	if kind != joinResumed {
		if err := a.assignNodeName(ctx, req, kind, s); apierrors.IsInvalid(err) {
			return done, a.deny(ctx, csr, fmt.Errorf("the NodePool %s has invalid labels, annotations or taints; fix its spec: %w", s.pool.Name, err))
		} else if err != nil {
			return done, err
		}
	}
	if err := a.updateRevokedNodes(ctx, func(list *corev1.ConfigMap) {
		req.bindToken(list)
		// If the name was revoked before, this placeholder allows the certificate once it is issued.
		nodeconfig.RevokedNodes(list.Data).Allow(req.name, pendingCredentialID(csr))
	}); err != nil {
		return done, err
	}
	return done, a.approve(ctx, csr, fmt.Sprintf("%s joins the pool %s", req.name, s.pool.Name))
}

func (a api) readClusterState(ctx context.Context, req joinRequest) (s clusterState, err error) {
	if s.cluster, err = a.readClusterConfig(ctx); err != nil {
		return s, err
	}
	if s.pool, err = getOrNil[openyurt.NodePool](ctx, a, req.tokenScope.Pool()); err != nil {
		return s, err
	}
	if s.existingNode, err = getOrNil[corev1.Node](ctx, a, req.name); err != nil {
		return s, err
	}
	revoked, err := a.configMap(ctx, nodeconfig.RevokedNodesConfigMap)
	if err != nil {
		return s, err
	}
	// A token from `token create --replace` works for one machine only. bindToken records that machine's key.
	s.tokenUsedByKey = revoked.Annotations[req.tokenAnnotation]
	var nodes metav1.PartialObjectMetadataList
	nodes.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("NodeList"))
	err = a.List(ctx, &nodes, client.Limit(1))
	s.nodeCount = len(nodes.Items) + int(ptr.Deref(nodes.RemainingItemCount, 0))
	return s, err
}

// assignNodeName revokes the previous node of a name, if any, and assigns the name to the joining machine. The
// Node, which records the digest of that machine's public key, is written last. So a retry either repeats steps
// that are harmless to the machine, or finds the digest and resumes the join (joinResumed).
func (a api) assignNodeName(ctx context.Context, req joinRequest, kind joinKind, s clusterState) error {
	node := &corev1.Node{}
	write := func(c client.Client) error { return c.Create(ctx, node.DeepCopy()) }
	if s.existingNode != nil {
		node = s.existingNode.DeepCopy()
		write = func(c client.Client) error {
			return c.Patch(ctx, node.DeepCopy(), client.MergeFromWithOptions(s.existingNode, client.MergeFromWithOptimisticLock{}))
		}
	}
	if err := req.applyTo(node, s.pool); err != nil {
		return err
	}
	if kind == joinAsReplacement {
		// The old node must not lose its name to a join that is then denied.
		if err := write(client.NewDryRunClient(a.Client)); err != nil {
			return err
		}
	}
	if err := a.updateRevokedNodes(ctx, func(list *corev1.ConfigMap) {
		req.bindToken(list)
		// An entry lists the certificates that are allowed for a node name, so an empty one revokes them all.
		if _, listed := list.Data[req.name]; listed || kind == joinAsReplacement {
			list.Data[req.name] = ""
		}
	}); err != nil {
		return err
	}
	if kind == joinAsReplacement {
		if err := a.deletePods(ctx, req.name); err != nil {
			return err
		}
	}
	return write(a.Client)
}

// deletePods does not wait for the kubelet. Deleting the pods invalidates the tokens that are bound to them.
func (a api) deletePods(ctx context.Context, node string) error {
	pods, err := a.listPods(ctx, node)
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
