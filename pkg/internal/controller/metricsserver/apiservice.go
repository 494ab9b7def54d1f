package metricsserver

import (
	"bytes"
	"context"
	"slices"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/yurtadm/yurtadm/pkg/internal/metrics"
)

const (
	apiVersion      = "v1beta1"
	apiServiceName  = apiVersion + "." + metrics.Group
	clusterRoleName = "yurtadm:" + metrics.Name

	// unreachableLimit is how long the API may be unavailable although a pod is ready, as while the pod network is down.
	unreachableLimit = time.Minute
	retryDelay       = 5 * time.Minute
)

func (o observed) hasAvailablePod() bool {
	return o.deployment != nil && o.deployment.Status.AvailableReplicas > 0
}

func (r *reconciler) mustUnregister(o observed) bool {
	if !o.hasAvailablePod() {
		return true
	}
	unreachable := slices.ContainsFunc(o.apiService.Status.Conditions, func(c apiregistrationv1.APIServiceCondition) bool {
		return c.Type == apiregistrationv1.Available && c.Status != apiregistrationv1.ConditionTrue && r.now().Sub(c.LastTransitionTime.Time) > unreachableLimit
	})
	if unreachable {
		r.registerAfter = r.now().Add(retryDelay)
	}
	return unreachable
}

// register creates the APIService once a pod is available, and keeps its CA bundle current.
func (r *reconciler) register(ctx context.Context, o observed, caBundle []byte) error {
	if o.apiService != nil {
		if bytes.Equal(o.apiService.Spec.CABundle, caBundle) {
			return nil
		}
		o.apiService.Spec.CABundle = caBundle
		return r.api.Update(ctx, o.apiService)
	}
	if !o.hasAvailablePod() || r.now().Before(r.registerAfter) {
		return nil
	}
	// Pruning the image's objects then removes the APIService, even under an older controller.
	var owner rbacv1.ClusterRole
	if err := r.api.Get(ctx, client.ObjectKey{Name: clusterRoleName}, &owner); err != nil {
		return err
	}
	apiService := &apiregistrationv1.APIService{
		ObjectMeta: metav1.ObjectMeta{Name: apiServiceName},
		Spec: apiregistrationv1.APIServiceSpec{
			Group: metrics.Group, Version: apiVersion, GroupPriorityMinimum: 100, VersionPriority: 100,
			Service: &apiregistrationv1.ServiceReference{Namespace: metrics.Namespace, Name: metrics.Name}, CABundle: caBundle,
		},
	}
	if err := controllerutil.SetOwnerReference(&owner, apiService, r.api.Scheme()); err != nil {
		return err
	}
	return r.api.Create(ctx, apiService)
}
