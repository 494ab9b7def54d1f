package access

import (
	"context"
	"fmt"
	"slices"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The permissions of remote access, on every node or on those that the rule's resourceNames list. Their verbs are none of
// Kubernetes' own, so that a role with get or create on all resources does not have them.
const (
	// ReadJournals allows a host's journal and diagnostics, which may contain secrets.
	ReadJournals Permission = "read journals"
	// ExecOnHosts allows a root shell and a reboot.
	ExecOnHosts Permission = "exec hosts"
)

const podNameKey = "authentication.kubernetes.io/pod-name"

// IsNodeOrPod reports whether a user is a node, a join token or a pod's token.
func IsNodeOrPod(user authenticationv1.UserInfo) bool {
	return slices.Contains(user.Groups, "system:nodes") || slices.Contains(user.Groups, "system:bootstrappers") || len(user.Extra[podNameKey]) > 0
}

// NodeAccess is a permission on one node, or on all if Node is empty.
type NodeAccess struct {
	Permission Permission
	Node       string
	// Action continues the sentence "you may not".
	Action string
}

func (a NodeAccess) attributes() *authorizationv1.ResourceAttributes {
	rule := a.Permission.Rule()
	return &authorizationv1.ResourceAttributes{Group: APIGroup, Verb: rule.Verbs[0], Resource: rule.Resources[0], Name: a.Node}
}

func (a NodeAccess) result(status authorizationv1.SubjectAccessReviewStatus) error {
	if !status.Allowed {
		return &DeniedError{Action: a.Action, Permission: a.Permission}
	}
	return nil
}

// RequireOnNode returns a DeniedError if the reviewer's own user lacks the access.
func (r Reviewer) RequireOnNode(ctx context.Context, a NodeAccess) error {
	review := &authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: a.attributes()}}
	review, err := r.api.SelfSubjectAccessReviews().Create(ctx, review, metav1.CreateOptions{})
	if err != nil {
		return fmt.Errorf("check the permission %q: %w", a.Permission, err)
	}
	return a.result(review.Status)
}

// RequireOfUser is RequireOnNode for another user. The audit log records that check and its result.
func (r Reviewer) RequireOfUser(ctx context.Context, user authenticationv1.UserInfo, a NodeAccess) error {
	spec := authorizationv1.SubjectAccessReviewSpec{
		ResourceAttributes: a.attributes(), User: user.Username, UID: user.UID, Groups: user.Groups, Extra: map[string]authorizationv1.ExtraValue{},
	}
	for key, values := range user.Extra {
		spec.Extra[key] = authorizationv1.ExtraValue(values)
	}
	review, err := r.api.SubjectAccessReviews().Create(ctx, &authorizationv1.SubjectAccessReview{Spec: spec}, metav1.CreateOptions{})
	if err != nil {
		return fmt.Errorf("check the permission %q: %w", a.Permission, err)
	}
	return a.result(review.Status)
}
