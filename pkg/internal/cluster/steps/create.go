package steps

import (
	"context"
	"maps"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/kube"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
)

// ApplyConfigMap is a step for a ConfigMap that follows from the record alone.
func ApplyConfigMap(s *session.Session, name stepid.Name, wanted func() (*corev1.ConfigMap, error)) *Step {
	return &Step{
		Name: name, On: WholeCluster(),
		Done: func(ctx context.Context, _ *session.Host) (bool, error) {
			want, err := wanted()
			if err != nil {
				return false, err
			}
			var has corev1.ConfigMap
			err = s.API.Get(ctx, client.ObjectKeyFromObject(want), &has)
			return maps.Equal(has.Data, want.Data), client.IgnoreNotFound(err)
		},
		Do: func(ctx context.Context, _ *session.Host) error {
			want, err := wanted()
			if err != nil {
				return err
			}
			objects, err := s.API.Untyped(want)
			if err != nil {
				return err
			}
			return s.API.ApplyAll(ctx, objects)
		},
	}
}

// CreateMissing is a step that creates objects. One that is there is left alone: by now it may be
// the user's, or a pool's.
func CreateMissing(s *session.Session, name stepid.Name, on []*session.Host, objects func() (kube.Objects, error)) *Step {
	var missing kube.Objects
	return &Step{
		Name: name, On: on,
		Done: func(ctx context.Context, _ *session.Host) (bool, error) {
			all, err := objects()
			if err == nil {
				missing, err = s.API.Missing(ctx, all)
			}
			return len(missing) == 0, err
		},
		Do: func(ctx context.Context, _ *session.Host) error { return s.API.ApplyAll(ctx, missing) },
	}
}

// StoreRecord is a step that makes a record the cluster's.
func StoreRecord(s *session.Session, record *state.Record) *Step {
	return &Step{
		Name: stepid.StoreRecord.Named("store cluster record"), On: WholeCluster(),
		Done: func(context.Context, *session.Host) (bool, error) { return s.IsStored(record), nil },
		Do:   func(ctx context.Context, _ *session.Host) error { return s.StoreRecord(ctx, record) },
	}
}
