package objects

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/await"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/node/revocation"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
)

// RemovePreRestoreFile removes the list of revoked nodes that was saved before a backup was restored. That file would
// deny new hosts that reuse the revoked names. The ConfigMap must already contain the file's entries.
func RemovePreRestoreFile(s *session.Session, controlPlanes []*session.Host) *steps.Step {
	step := steps.RemoveFile(stepid.RemoveSavedRevocations.Named("remove saved list of revoked nodes"), controlPlanes, revocation.PreRestoreFile)
	remove := step.Do
	step.Do = func(ctx context.Context, h *session.Host) error {
		// Until it has synced, yurt-node may still use the backup's list.
		err := await.Until(ctx, "yurt-node to read the list of revoked nodes", 2*time.Minute, func(ctx context.Context) error { return checkRevokedNodesSynced(ctx, s, h) })
		if err != nil {
			return steps.WithUnitLog(ctx, h, "yurt-node", err)
		}
		return remove(ctx, h)
	}
	return step
}

// checkRevokedNodesSynced returns nil if a control plane's saved list matches the ConfigMap for the names in its PreRestoreFile.
func checkRevokedNodesSynced(ctx context.Context, s *session.Session, h *session.Host) error {
	one := []*session.Host{h}
	beforeRestore, restoreErr := readRevokedFiles(ctx, one, revocation.PreRestoreFile)
	regular, regularErr := readRevokedFiles(ctx, one, revocation.SavedFile)
	wanted, err := s.ReadRevoked(ctx)
	if err := cmp.Or(restoreErr, regularErr, err); err != nil {
		return err
	}
	saved := mergeRevoked(regular).Nodes
	for name := range mergeRevoked(beforeRestore).Nodes {
		if entry, known := saved[name]; !known || entry != wanted[name] {
			return fmt.Errorf("%s is out of date for node %s", revocation.SavedFile, name)
		}
	}
	return nil
}

// MergePreRestoreFiles merges the lists that an interrupted restore left on the hosts into the ConfigMap, and
// removes them.
func MergePreRestoreFiles(s *session.Session, controlPlanes []*session.Host) *steps.Step {
	return &steps.Step{
		Name: stepid.MergeSavedRevocations.Named("merge list of revoked nodes from an interrupted restore"), Targets: steps.WholeCluster(),
		Done: func(ctx context.Context, _ *session.Host) (bool, error) {
			leftover, err := readRevokedFiles(ctx, controlPlanes, revocation.PreRestoreFile)
			return len(leftover) == 0, err
		},
		Do: func(ctx context.Context, _ *session.Host) error {
			leftover, err := readRevokedFiles(ctx, controlPlanes, revocation.PreRestoreFile)
			if err == nil {
				err = createRevokedList(ctx, s)
			}
			if err == nil {
				err = s.EditRevoked(ctx, mergeRevoked(leftover).mergeAsNewer)
			}
			if err != nil {
				return err
			}
			return steps.Do(ctx, s, RemovePreRestoreFile(s, controlPlanes))
		},
	}
}
