package dashboard

import (
	"context"
	"slices"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/access"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// user is whose credentials the dashboard has. It decides which actions are offered; the cluster decides which succeed.
type user struct {
	Name     string
	ReadOnly bool
	// poolLimit is nil for a user who may change all pools.
	poolLimit *access.PoolLimit
}

func identify(ctx context.Context, cluster *session.Session, options Options) (user, error) {
	var self authenticationv1.SelfSubjectReview
	if err := cluster.API.Create(ctx, &self); err != nil {
		return user{}, err
	}
	u := user{Name: strings.TrimPrefix(self.Status.UserInfo.Username, nodeconfig.UserPrefix), ReadOnly: options.ReadOnly}
	editDaemons := authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{
		ResourceAttributes: &authorizationv1.ResourceAttributes{Group: apps.GroupVersion.Group, Resource: "uniteddaemonsets", Verb: "patch"},
	}}
	if err := cluster.API.Create(ctx, &editDaemons); err != nil || editDaemons.Status.Allowed {
		return u, err
	}
	reviewer, err := access.NewReviewer(cluster.API.RESTConfig())
	if err != nil {
		return u, err
	}
	u.poolLimit, err = reviewer.ReadAllowedPools(ctx)
	u.ReadOnly = u.ReadOnly || u.poolLimit.IsEmpty()
	return u, err
}

func (u user) mayChange(pools []daemons.Pool) bool {
	return !u.ReadOnly && len(pools) > 0 && !slices.ContainsFunc(pools, func(pool daemons.Pool) bool { return u.poolLimit.CheckPool(pool.Name, pool.Labels) != nil })
}
