// Package objects reconciles the API objects that yurtadm manages: addons, NodePools and the image's applications.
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

// Builder builds the steps that bring addons, NodePools and applications to the desired state.
type Builder struct {
	Session *session.Session
	Desired *state.Desired
}

// PublishNodeConfig applies the ConfigMap with what nodes need to reach and join the cluster.
func (b Builder) PublishNodeConfig() *steps.Step {
	return steps.ApplyConfigMap(b.Session, stepid.PublishNodeConfig.Named("publish node configuration"), func() (*corev1.ConfigMap, error) { return render.NodesConfig(b.Desired.SharedNodeConfig) })
}

// InstallAddons creates the image's addons and daemons that are missing from the cluster.
func (b Builder) InstallAddons() *steps.Step {
	step := steps.CreateMissing(b.Session, stepid.InstallAddons.Named("install addons and daemons"), steps.WholeCluster(), func() (kube.Objects, error) {
		system, err := render.SystemObjects(b.Desired)
		return render.ObjectsOf(system), err
	})
	create := step.Do
	step.Do = func(ctx context.Context, h *session.Host) error {
		// On an existing cluster, the list of revoked nodes must not be recreated empty.
		if err := createRevokedList(ctx, b.Session); err != nil {
			return err
		}
		return create(ctx, h)
	}
	return step
}

// CreatePools creates the missing NodePools. before is the record from before this command, or nil for a new cluster.
func (b Builder) CreatePools(before *state.Record) *steps.Step {
	return steps.CreateMissing(b.Session, stepid.CreateNodePools.Named("create NodePools"), steps.WholeCluster(), func() (kube.Objects, error) {
		var pools []client.Object
		for _, pool := range b.Desired.Record.Spec.Pools {
			if before == nil || before.Pool(pool.Name) == nil {
				pools = append(pools, render.NodePoolWithShellByDefault(pool))
			} else {
				pools = append(pools, render.NodePool(pool))
			}
		}
		return b.Session.API.ToUnstructured(pools...)
	})
}
