// Package objects keeps the cluster's own objects: addons, NodePools and the image's applications.
package objects

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/render"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/kube"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
)

// Builder makes the steps that lead to a desired state.
type Builder struct {
	Session *session.Session
	Desired *state.Desired
}

// Publish tells nodes how to reach the cluster, and what they need to join it.
func (b Builder) Publish() *steps.Step {
	return steps.ApplyConfigMap(b.Session, stepid.PublishNodeConfig.Named("publish node configuration"), func() (*corev1.ConfigMap, error) { return render.NodesConfig(b.Desired.Shared) })
}

// InstallAddons creates those of the image's addons and daemons that the cluster lacks.
func (b Builder) InstallAddons() *steps.Step {
	step := steps.CreateMissing(b.Session, stepid.InstallAddons.Named("install addons and daemons"), steps.WholeCluster(), func() (kube.Objects, error) {
		system, err := render.SystemObjects(b.Desired)
		return render.ObjectsOf(system), err
	})
	create := step.Do
	step.Do = func(ctx context.Context, h *session.Host) error {
		// On a cluster that has run, the list must not come back empty.
		if err := createRevoked(ctx, b.Session); err != nil {
			return err
		}
		return create(ctx, h)
	}
	return step
}

// CreatePools creates the NodePools that the cluster lacks.
func (b Builder) CreatePools() *steps.Step {
	return steps.CreateMissing(b.Session, stepid.CreateNodePools.Named("create NodePools"), steps.WholeCluster(), func() (kube.Objects, error) {
		var pools []client.Object
		for _, pool := range b.Desired.Record.Spec.Pools {
			pools = append(pools, render.NodePool(pool))
		}
		return b.Session.API.Untyped(pools...)
	})
}
