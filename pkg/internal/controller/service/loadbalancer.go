package service

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/yurtadm/yurtadm/pkg/internal/feature"
	"github.com/yurtadm/yurtadm/pkg/internal/loadbalancer"
)

// loadBalancer writes the status of the Services of type LoadBalancer that the nodes are to serve.
type loadBalancer struct{ clients }

// Reconcile implements reconcile.Reconciler.
func (b loadBalancer) Reconcile(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
	var (
		services corev1.ServiceList
		nodes    corev1.NodeList
	)
	isDisabled, err := b.isDisabled(ctx, feature.LoadBalancer)
	if err := errors.Join(err, b.cache.List(ctx, &services, client.UnsafeDisableDeepCopy), b.List(ctx, &nodes, client.UnsafeDisableDeepCopy)); err != nil {
		return reconcile.Result{}, err
	}
	for _, change := range loadbalancer.Plan(services.Items, nodes.Items, isDisabled) {
		patch := client.MergeFromWithOptions(change.Before, client.MergeFromWithOptimisticLock{})
		err = errors.Join(err, client.IgnoreNotFound(b.Status().Patch(ctx, change.After, patch, client.FieldOwner(loadbalancer.FieldManager))))
	}
	return reconcile.Result{}, err
}
