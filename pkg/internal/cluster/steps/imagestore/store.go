package imagestore

import (
	"context"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/store"
)

// Store is a connection to the cluster's image store.
type Store interface {
	image.Blobs
	// readIndexes returns the intact copies of the index.
	readIndexes(context.Context) ([]store.Index, error)
	upload(*Update) *steps.Step
}

// Open connects to the image store for reading.
func Open(ctx context.Context, s *session.Session) (Store, error) {
	if err := s.RequireRecord(); err != nil {
		return nil, err
	}
	if api := s.ManagementInsteadOfSSH(ctx); api != nil {
		return OverAPI(s, api), nil
	}
	controlPlanes, err := s.LogInControlPlanes(ctx, s.StoredRecord.Spec)
	if err == nil && len(session.Reachable(controlPlanes)) == 0 {
		err = s.ExplainSSHFallback(session.NewNoControlPlaneError(controlPlanes))
	}
	return OverSSH(s.FilterInstalledControlPlanes(controlPlanes)), err
}

// Lock takes the cluster lock, and connects to the image store. It returns the lock's context.
func Lock(ctx context.Context, s *session.Session) (context.Context, Store, error) {
	if api := s.ManagementInsteadOfSSH(ctx); api != nil {
		ctx, err := s.LockWithoutSSH(ctx)
		return ctx, OverAPI(s, api), err
	}
	ctx, controlPlanes, err := s.LockCluster(ctx)
	return ctx, OverSSH(controlPlanes), s.ExplainSSHFallback(err)
}
