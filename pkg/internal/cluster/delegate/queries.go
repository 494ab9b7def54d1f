// Package delegate chooses where a command runs. A viewer or a releaser may neither read the cluster record nor edit
// daemons, so a control plane runs their commands through the management API. Other users' commands run here.
package delegate

import (
	"context"

	"github.com/yurtadm/yurtadm/pkg/internal/access"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/status"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps/imagestore"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/tokens"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/users"
	"github.com/yurtadm/yurtadm/pkg/internal/management"
)

// viewerAPI returns nil unless the user is a viewer who may not read the cluster record.
func viewerAPI(ctx context.Context, s *session.Session) (*management.Client, error) {
	if !s.IsRecordReadForbidden() {
		return nil, nil
	}
	reviewer, err := access.NewReviewer(s.API.RESTConfig())
	if err != nil {
		return nil, err
	}
	if isViewer, err := reviewer.Has(ctx, access.ReadState); !isViewer {
		return nil, err
	}
	return s.Management(ctx)
}

// ask runs local if the management API fails, because the user's own permissions may give a part of the result.
func ask[T any](ctx context.Context, s *session.Session, query management.Query, local func(context.Context, *session.Session) (T, error)) (result T, err error) {
	api, err := viewerAPI(ctx, s)
	if api != nil {
		if result, err = management.Ask[T](ctx, api, query); err == nil {
			return result, nil
		}
	}
	if err != nil && ctx.Err() == nil {
		s.Out.Warn("continuing with your own permissions only: " + err.Error())
	}
	return local(ctx, s)
}

// CheckStatus is status.Check.
func CheckStatus(ctx context.Context, s *session.Session) (*status.Status, error) {
	return ask(ctx, s, management.StatusQuery, status.Check)
}

// RecheckStatus is status.Recheck. It prints no warning, which the next screen would hide: the findings of a check with
// the user's own permissions say what is missing.
func RecheckStatus(ctx context.Context, s *session.Session) *status.Status {
	if api, _ := viewerAPI(ctx, s); api != nil {
		if result, err := management.Ask[*status.Status](ctx, api, management.StatusQuery); err == nil {
			return result
		}
	}
	return status.Recheck(ctx, s)
}

// ListPools is status.Pools.
func ListPools(ctx context.Context, s *session.Session) ([]status.PoolStatus, error) {
	return ask(ctx, s, management.PoolsQuery, func(ctx context.Context, s *session.Session) ([]status.PoolStatus, error) {
		all, err := status.Pools(ctx, s)
		if err == nil && s.IsRecordReadForbidden() {
			s.Out.Warn("the pools' images are not shown: " + s.RequireRecord().Error())
		}
		return all, err
	})
}

// ListImages is imagestore.List.
func ListImages(ctx context.Context, s *session.Session) ([]imagestore.StoredImage, error) {
	return ask(ctx, s, management.ImagesQuery, imagestore.List)
}

// ListTokens is tokens.List.
func ListTokens(ctx context.Context, s *session.Session) ([]tokens.Token, error) {
	return ask(ctx, s, management.TokensQuery, tokens.List)
}

// ListUsers is users.List.
func ListUsers(ctx context.Context, s *session.Session) ([]users.User, error) {
	return ask(ctx, s, management.UsersQuery, users.List)
}
