package imagestore

import (
	"context"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/image/store"
	"github.com/yurtadm/yurtadm/pkg/internal/management"
)

// apiStore uploads to one control plane, from which the others copy the blobs.
type apiStore struct {
	*management.Client
	session *session.Session
	// isReplicated is false if an earlier run has stopped before most control planes had copied its change.
	isReplicated bool
}

// OverAPI returns the image store as the management API serves it.
func OverAPI(s *session.Session, api *management.Client) Store {
	return &apiStore{Client: api, session: s}
}

func (s *apiStore) readIndexes(ctx context.Context) ([]store.Index, error) {
	index, isReplicated, err := s.ReadIndex(ctx)
	s.isReplicated = isReplicated
	return []store.Index{index}, err
}

func (s *apiStore) upload(u *Update) *steps.Step {
	if !s.isReplicated && !u.isIndexNew { // Writing the index again waits for the copies.
		u.index.Generation, u.isIndexNew = u.index.Generation+1, true
	}
	return &steps.Step{
		Targets: steps.WholeCluster(),
		Done: func(ctx context.Context, _ *session.Host) (bool, error) {
			if u.isIndexNew {
				return false, nil
			}
			if err := u.added.ReadManifests(ctx, u.sources); err != nil {
				return false, err
			}
			missing, err := s.FindMissing(ctx, u.added)
			return len(missing) == 0, err
		},
		Do: func(ctx context.Context, _ *session.Host) error {
			if err := u.added.ReadManifests(ctx, u.sources); err != nil {
				return err
			}
			if err := s.Upload(ctx, u.added, u.sources); err != nil || !u.isIndexNew {
				return err
			}
			if err := s.session.CheckLock(ctx); err != nil {
				return err
			}
			err := s.WriteIndex(ctx, u.index, u.added)
			u.isIndexNew = err != nil
			return err
		},
	}
}
