// Package objects keeps the cluster's own objects: addons, NodePools and the image's applications.
package objects

import (
	"errors"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/render"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/kube"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// Builder makes the steps that lead to a desired state.
type Builder struct {
	Session *session.Session
	Desired *state.Desired
}

// Publish tells nodes how to reach the cluster, and what they need to join it.
func (b Builder) Publish() *steps.Step {
	text, err := yaml.Marshal(b.Desired.Shared)
	return steps.ApplyConfigMap(b.Session, "tell nodes about the cluster", func() (*corev1.ConfigMap, error) {
		return &corev1.ConfigMap{ObjectMeta: render.SystemObject(nodeconfig.NodesConfigMap), Data: map[string]string{nodeconfig.ClusterKey: string(text)}}, err
	})
}

// InstallAddons creates those of the image's addons and daemons that the cluster lacks.
func (b Builder) InstallAddons() *steps.Step {
	return steps.CreateMissing(b.Session, "install the daemon controller and daemons", steps.WholeCluster(), func() (kube.Objects, error) {
		proxy, proxyErr := render.KubeProxyConfig(b.Desired.Record.Spec)
		settings, settingsErr := b.Session.API.Untyped(render.NetworkConfig(b.Desired.Record.Spec), render.DnsService(b.Desired.Record.Spec), proxy, render.RevokedNodes())
		manifests := slices.Clone(b.Desired.Image.Manifests)
		for _, pool := range slices.Sorted(maps.Keys(b.Desired.Pinned)) {
			manifests = append(manifests, b.Desired.Pinned[pool].Image.Manifests...)
		}
		daemons, daemonsErr := render.DaemonsOf(b.Desired.Image, b.Desired.Record.Spec)
		addons, addonsErr := render.DecodeManifests(append(manifests, daemons...))
		return append(settings, addons...), errors.Join(proxyErr, settingsErr, daemonsErr, addonsErr)
	})
}

// CreatePools creates the NodePools that the cluster lacks.
func (b Builder) CreatePools() *steps.Step {
	return steps.CreateMissing(b.Session, "create pools", steps.WholeCluster(), func() (kube.Objects, error) {
		var pools []client.Object
		for _, pool := range b.Desired.Record.Spec.Pools {
			pools = append(pools, render.NodePool(pool))
		}
		return b.Session.API.Untyped(pools...)
	})
}
