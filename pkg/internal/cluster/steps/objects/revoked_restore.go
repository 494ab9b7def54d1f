package objects

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/await"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/node/removed"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
)

// RemoveRestoreFile ends the list that a restore has put in force, which would refuse the next holders
// of its names. The API must have its entries by now.
func RemoveRestoreFile(s *session.Session, planes []*session.Host) *steps.Step {
	step := steps.RemoveFile(stepid.RemoveSavedRevocations.Named("remove saved list of revoked nodes"), planes, removed.RestoreFile)
	remove := step.Do
	step.Do = func(ctx context.Context, h *session.Host) error {
		// Until then yurt-node may go by the backup's list.
		err := await.Until(ctx, "yurt-node to read the list of removed nodes", 2*time.Minute, func(ctx context.Context) error { return followsAPI(ctx, s, h) })
		if err != nil {
			return steps.WithLog(ctx, h, "yurt-node", err)
		}
		return remove(ctx, h)
	}
	return step
}

// followsAPI returns nil if a control plane's own list agrees with the API on the names in its RestoreFile.
func followsAPI(ctx context.Context, s *session.Session, h *session.Host) error {
	one := []*session.Host{h}
	beforeRestore, restoreErr := readRevokedFiles(ctx, one, removed.RestoreFile)
	usual, usualErr := readRevokedFiles(ctx, one, removed.SavedFile)
	wanted, err := s.ReadRevoked(ctx)
	if err := cmp.Or(restoreErr, usualErr, err); err != nil {
		return err
	}
	has := mergeRevoked(usual).Nodes
	for name := range mergeRevoked(beforeRestore).Nodes {
		if entry, known := has[name]; !known || entry != wanted[name] {
			return fmt.Errorf("%s is behind for the node %s", removed.SavedFile, name)
		}
	}
	return nil
}

// MergeRestoreFiles takes the lists that an interrupted restore has left into the API's, and removes them.
func MergeRestoreFiles(s *session.Session, planes []*session.Host) *steps.Step {
	return &steps.Step{
		Name: stepid.MergeSavedRevocations.Named("merge list of revoked nodes from an interrupted restore"), On: steps.WholeCluster(),
		Done: func(ctx context.Context, _ *session.Host) (bool, error) {
			left, err := readRevokedFiles(ctx, planes, removed.RestoreFile)
			return len(left) == 0, err
		},
		Do: func(ctx context.Context, _ *session.Host) error {
			left, err := readRevokedFiles(ctx, planes, removed.RestoreFile)
			if err == nil {
				err = createRevoked(ctx, s)
			}
			if err == nil {
				err = s.EditRevoked(ctx, mergeRevoked(left).mergeAsNewer)
			}
			if err != nil {
				return err
			}
			return steps.Do(ctx, s, RemoveRestoreFile(s, planes))
		},
	}
}
