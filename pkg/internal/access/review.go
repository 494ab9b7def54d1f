package access

import (
	"context"
	"fmt"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	authorizationclient "k8s.io/client-go/kubernetes/typed/authorization/v1"
	"k8s.io/client-go/rest"

	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// Reviewer asks the API server about the permissions of the user whose credentials it has.
type Reviewer struct {
	api authorizationclient.AuthorizationV1Interface
}

// NewReviewer sends no request.
func NewReviewer(config *rest.Config) (Reviewer, error) {
	api, err := authorizationclient.NewForConfig(config)
	return Reviewer{api}, err
}

// Require returns a DeniedError if the user lacks a permission. action continues the sentence "you may not".
func (r Reviewer) Require(ctx context.Context, permission Permission, action string) error {
	allowed, err := r.Has(ctx, permission)
	if err == nil && !allowed {
		return &DeniedError{Action: action, Permission: permission}
	}
	return err
}

// Has reports whether the user has a permission for all names.
func (r Reviewer) Has(ctx context.Context, permission Permission) (bool, error) {
	rule := permission.Rule()
	review, err := r.api.SelfSubjectAccessReviews().Create(ctx, &authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{
		ResourceAttributes: &authorizationv1.ResourceAttributes{Group: APIGroup, Verb: rule.Verbs[0], Resource: rule.Resources[0]},
	}}, metav1.CreateOptions{})
	if err != nil {
		return false, fmt.Errorf("check the permission %q: %w", permission, err)
	}
	return review.Status.Allowed, nil
}

// ReadAllowedPools returns the pools that the user may upgrade, or nil for all pools.
func (r Reviewer) ReadAllowedPools(ctx context.Context) (*PoolLimit, error) {
	if all, err := r.Has(ctx, ReleasePools); all || err != nil {
		return nil, err
	}
	// An access review cannot tell which names are allowed. A rules review includes the RoleBindings of its namespace, so
	// it uses one in which only administrators can create them.
	review, err := r.api.SelfSubjectRulesReviews().Create(ctx, &authorizationv1.SelfSubjectRulesReview{
		Spec: authorizationv1.SelfSubjectRulesReviewSpec{Namespace: nodeconfig.UsersNamespace},
	}, metav1.CreateOptions{})
	if err != nil {
		return nil, fmt.Errorf("list the permissions: %w", err)
	}
	return newPoolLimit(review.Status.ResourceRules), nil
}
