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

// ApplyConfigMap returns a step that applies a ConfigMap which depends only on the cluster record.
func ApplyConfigMap(s *session.Session, name stepid.Name, build func() (*corev1.ConfigMap, error)) *Step {
	return &Step{
		Name: name, Targets: WholeCluster(),
		Done: func(ctx context.Context, _ *session.Host) (bool, error) {
			desired, err := build()
			if err != nil {
				return false, err
			}
			var current corev1.ConfigMap
			err = s.API.Get(ctx, client.ObjectKeyFromObject(desired), &current)
			return maps.Equal(current.Data, desired.Data), client.IgnoreNotFound(err)
		},
		Do: func(ctx context.Context, _ *session.Host) error {
			desired, err := build()
			if err != nil {
				return err
			}
			objects, err := s.API.ToUnstructured(desired)
			if err != nil {
				return err
			}
			return s.API.ApplyAll(ctx, objects)
		},
	}
}

// CreateMissing returns a step that creates missing objects. It does not change existing ones, which the user
// or a pool's rollout may have changed.
func CreateMissing(s *session.Session, name stepid.Name, hosts []*session.Host, objects func() (kube.Objects, error)) *Step {
	var missing kube.Objects
	return &Step{
		Name: name, Targets: hosts,
		Done: func(ctx context.Context, _ *session.Host) (bool, error) {
			all, err := objects()
			if err == nil {
				missing, err = s.API.FindMissing(ctx, all)
			}
			return len(missing) == 0, err
		},
		Do: func(ctx context.Context, _ *session.Host) error { return s.API.ApplyAll(ctx, missing) },
	}
}

// StoreRecord returns a step that stores the cluster record.
func StoreRecord(s *session.Session, record *state.Record) *Step {
	return &Step{
		Name: stepid.StoreRecord.Named("store cluster record"), Targets: WholeCluster(),
		Done: func(context.Context, *session.Host) (bool, error) { return s.IsRecordStored(record), nil },
		Do:   func(ctx context.Context, _ *session.Host) error { return s.StoreRecord(ctx, record) },
	}
}
