// Package remove removes nodes from a cluster, and resets their hosts.
package remove

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/kubernetes/cmd/kubeadm/app/constants"
	"sigs.k8s.io/controller-runtime/pkg/client"

	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
	"github.com/yurtadm/yurtadm/pkg/internal/await"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/history"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/tokens"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// Nodes removes nodes from the cluster and revokes their credentials, without contacting their hosts. With
// force, it also accepts unknown node names.
func Nodes(ctx context.Context, s *session.Session, names []string, force bool) error {
	// This read fails unless a compatible yurtadm created the cluster.
	if _, err := s.ReadSharedConfig(ctx); err != nil {
		return err
	}
	revoked, err := s.ReadRevoked(ctx)
	if err != nil {
		return err
	}
	pools := sets.New[string]()
	for _, name := range names {
		var node corev1.Node
		err := s.API.Get(ctx, client.ObjectKey{Name: name}, &node)
		pools.Insert(node.Labels[openyurt.NodePoolLabel])
		_, alreadyRevoked := revoked[name]
		specHost := s.StoredRecord.HostOf(name)
		switch {
		case client.IgnoreNotFound(err) != nil:
			return err
		case metav1.HasLabel(node.ObjectMeta, constants.LabelNodeRoleControlPlane) || specHost != nil && specHost.ControlPlane:
			return fmt.Errorf("%s is a control plane. Nothing was changed.\nremove it from the Clusterfile, and run yurtadm apply --prune", name)
		case err != nil && !alreadyRevoked && specHost == nil && !force:
			return fmt.Errorf("node %q not found. Nothing was changed.\nlist the nodes with yurtadm status; if its Node was deleted manually, add --force to revoke its credentials", name)
		}
	}
	history.NotePools(ctx, pools.UnsortedList()...) // For this command's entry in yurtadm history.
	joinTokens, err := tokens.List(ctx, s)
	if err != nil {
		return err
	}
	for _, token := range joinTokens {
		// A token from `token create --replace NAME` would let its holder join under the removed node's name.
		if slices.Contains(names, token.Replaces) {
			err = errors.Join(err, tokens.Delete(ctx, s, token.ID))
		} else if pools.Has(token.Pool) {
			s.Out.Warn(fmt.Sprintf("token %s still allows nodes to join pool %s; if it may be on a stolen disk, run yurtadm token delete %[1]s", token.ID, token.Pool))
		}
	}
	if err != nil {
		return err
	}
	for _, name := range names {
		if err := RevokeNode(ctx, s, name); err != nil {
			return fmt.Errorf("node %s: %w", name, err)
		}
		if err := s.EditRecord(ctx, func(r *state.Record) { r.RemoveNode(name) }); err != nil {
			return err
		}
		if err := awaitAccessDenied(ctx, s, name); err != nil {
			return err
		}
		s.Out.Print(fmt.Sprintf("Node %s was removed, and its credentials were revoked.", name))
	}
	return nil
}

// RevokeNode revokes a node's certificates, and then deletes its Node and its pods, because the host has the
// pods' service account tokens.
func RevokeNode(ctx context.Context, s *session.Session, name string) error {
	defer s.Out.StartTask(ui.ClusterTarget, stepid.DeleteNode.Named("revoke and delete node "+name)).End()
	// An entry lists the certificates that are allowed for a node name, so an empty one revokes them all.
	if err := s.EditRevoked(ctx, func(revoked nodeconfig.RevokedNodes) { revoked[name] = "" }); err != nil {
		return err
	}
	if err := s.API.Delete(ctx, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}); client.IgnoreNotFound(err) != nil {
		return err
	}
	var pods corev1.PodList
	if err := s.API.List(ctx, &pods, client.MatchingFields{"spec.nodeName": name}); err != nil {
		return err
	}
	for _, pod := range pods.Items {
		err := s.API.Delete(ctx, &pod, client.GracePeriodSeconds(0), client.Preconditions{UID: &pod.UID})
		if client.IgnoreNotFound(err) != nil && !apierrors.IsConflict(err) {
			return err
		}
	}
	return nil
}

func awaitAccessDenied(ctx context.Context, s *session.Session, name string) error {
	return await.Until(ctx, "the API server to deny access to node "+name, 30*time.Second, func(ctx context.Context) error {
		review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
			User: constants.NodesUserPrefix + name, Groups: []string{constants.NodesGroup},
			ResourceAttributes: &authorizationv1.ResourceAttributes{Verb: "get", Resource: "nodes", Name: name},
		}}
		if err := s.API.Create(ctx, review); err != nil || review.Status.Denied {
			return err
		}
		return errors.New("its certificate is still accepted; check yurt-node on the control planes, and that the API server has no custom authorization settings")
	})
}
