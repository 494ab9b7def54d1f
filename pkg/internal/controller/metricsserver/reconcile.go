// Package metricsserver runs the bundled metrics-server from the image's PodTemplate, and registers its API only while
// it works: an unavailable aggregated API breaks discovery, and blocks the deletion of every namespace.
package metricsserver

import (
	"context"
	"errors"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/yurtadm/yurtadm/pkg/internal/feature"
	"github.com/yurtadm/yurtadm/pkg/internal/metrics"
)

// syncInterval is how often the few objects are read. Watches would cache all Deployments, and need more permissions.
const syncInterval = 5 * time.Second

// Setup adds the controller to a manager.
func Setup(mgr manager.Manager) error {
	scheme, err := newScheme()
	if err != nil {
		return err
	}
	api, err := client.New(mgr.GetConfig(), client.Options{HTTPClient: mgr.GetHTTPClient(), Scheme: scheme, Mapper: mgr.GetRESTMapper()})
	if err != nil {
		return err
	}
	r := &reconciler{api: api, now: time.Now}
	return mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
		wait.UntilWithContext(ctx, func(ctx context.Context) {
			if err := r.reconcile(ctx); err != nil && ctx.Err() == nil {
				mgr.GetLogger().Error(err, "Cannot reconcile metrics-server")
			}
		}, syncInterval)
		return nil
	}))
}

func newScheme() (*runtime.Scheme, error) {
	scheme := runtime.NewScheme()
	return scheme, errors.Join(corev1.AddToScheme(scheme), appsv1.AddToScheme(scheme), rbacv1.AddToScheme(scheme), apiregistrationv1.AddToScheme(scheme))
}

type reconciler struct {
	api client.Client
	now func() time.Time
	// registerAfter delays the next attempt after the API servers could not reach pods that were ready.
	registerAfter time.Time
}

// observed has nil for each object that does not exist.
type observed struct {
	template   *corev1.PodTemplate
	deployment *appsv1.Deployment
	// apiService is nil also if it is the user's.
	apiService *apiregistrationv1.APIService
	// unwanted is set if the feature is disabled, or the user has a metrics-server or a metrics API of their own.
	unwanted bool
}

func (r *reconciler) reconcile(ctx context.Context) error {
	o, err := r.observe(ctx)
	if err != nil {
		return err
	}
	if o.template == nil || o.unwanted {
		if err := deleteIfPresent(ctx, r.api, o.apiService); err != nil {
			return err
		}
		return deleteIfPresent(ctx, r.api, o.deployment)
	}
	// This comes first, so that a failure to update the pods cannot leave a dead API registered.
	if o.apiService != nil && r.mustUnregister(o) {
		return deleteIfPresent(ctx, r.api, o.apiService)
	}
	secret, err := r.ensureSecret(ctx, o.template)
	if err != nil {
		return err
	}
	if err := r.ensureDeployment(ctx, o.template, secret); err != nil {
		return err
	}
	return r.register(ctx, o, secret.Data[corev1.TLSCertKey])
}

func (r *reconciler) observe(ctx context.Context) (o observed, err error) {
	if o.template, err = getOrNil[corev1.PodTemplate](ctx, r.api, client.ObjectKey{Namespace: metrics.Namespace, Name: metrics.Name}); err != nil {
		return o, err
	}
	if o.apiService, err = getOrNil[apiregistrationv1.APIService](ctx, r.api, client.ObjectKey{Name: apiServiceName}); err != nil {
		return o, err
	}
	var kubeSystem corev1.Namespace
	if err := r.api.Get(ctx, client.ObjectKey{Name: metav1.NamespaceSystem}, &kubeSystem); err != nil {
		return o, err
	}
	var deployments appsv1.DeploymentList
	if err := r.api.List(ctx, &deployments, client.MatchingFields{"metadata.name": metrics.Name}); err != nil {
		return o, err
	}
	isOwn := func(d appsv1.Deployment) bool { return d.Namespace == metrics.Namespace }
	if i := slices.IndexFunc(deployments.Items, isOwn); i >= 0 {
		o.deployment = deployments.Items[i].DeepCopy()
	}
	// Other namespaces do not count, or anyone who may edit one could turn off the cluster's metrics.
	isUsers := func(d appsv1.Deployment) bool { return d.Namespace == metav1.NamespaceSystem }
	o.unwanted = feature.MetricsServer.IsDisabled(kubeSystem.Labels) || slices.ContainsFunc(deployments.Items, isUsers)
	if o.apiService != nil && (o.apiService.Spec.Service == nil || o.apiService.Spec.Service.Namespace != metrics.Namespace) {
		o.apiService, o.unwanted = nil, true
	}
	return o, nil
}

func metricsServerMeta() metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: metrics.Namespace, Name: metrics.Name}
}

type objectPointer[T any] interface {
	*T
	client.Object
}

func getOrNil[T any, P objectPointer[T]](ctx context.Context, api client.Client, key client.ObjectKey) (P, error) {
	object := P(new(T))
	if err := api.Get(ctx, key, object); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	return object, nil
}

// deleteIfPresent leaves an object that has changed since it was read, because the user may have taken it over.
func deleteIfPresent[T any, P objectPointer[T]](ctx context.Context, api client.Client, object P) error {
	if object == nil {
		return nil
	}
	err := api.Delete(ctx, object, client.Preconditions{ResourceVersion: new(object.GetResourceVersion())})
	if apierrors.IsConflict(err) {
		return nil
	}
	return client.IgnoreNotFound(err)
}
