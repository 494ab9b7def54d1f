package service

import (
	"cmp"
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
	"github.com/yurtadm/yurtadm/pkg/internal/feature"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// siteLabeler sets the site label of Services and EndpointSlices. An admission policy normally does that, so this is
// for those from before the policy, those of a per-pool application whose pool has moved to another site, and the
// slices that a user has written.
type siteLabeler struct{ clients }

// Reconcile implements reconcile.Reconciler.
func (l siteLabeler) Reconcile(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
	var (
		services corev1.ServiceList
		slices   discoveryv1.EndpointSliceList
	)
	isDisabled, err := l.isDisabled(ctx, feature.SiteServices)
	if err := errors.Join(err, l.cache.List(ctx, &services, client.UnsafeDisableDeepCopy), l.cache.List(ctx, &slices, client.UnsafeDisableDeepCopy)); err != nil {
		return reconcile.Result{}, err
	}
	siteOf, err := l.labelApplicationNamespaces(ctx)
	err = errors.Join(err, l.labelLocalDNS(ctx))
	var kubernetesService *corev1.Service
	siteOfService := map[client.ObjectKey]string{}
	for i := range services.Items {
		if service := &services.Items[i]; client.ObjectKeyFromObject(service).String() == nodeconfig.KubernetesService {
			kubernetesService = service
		} else {
			site := cmp.Or(siteOf[service.Namespace], service.Labels[nodeconfig.SiteLabel], nodeconfig.AllSites)
			siteOfService[client.ObjectKeyFromObject(service)], err = site, errors.Join(err, l.setSite(ctx, service, site))
		}
	}
	for i := range slices.Items {
		slice := &slices.Items[i]
		site := siteOfService[client.ObjectKey{Namespace: slice.Namespace, Name: slice.Labels[discoveryv1.LabelServiceName]}]
		// A slice's controller would undo a change. Kubernetes' own copies the labels of the Service.
		if own := slice.Labels[nodeconfig.SiteLabel]; site == "" || own != "" && metav1.GetControllerOfNoCopy(slice) != nil {
			site = cmp.Or(own, nodeconfig.AllSites)
		}
		err = errors.Join(err, l.setSite(ctx, slice, site))
	}
	// The label on default/kubernetes tells the nodes that all other Services have one, so they can select by it.
	switch {
	case kubernetesService != nil && isDisabled:
		err = errors.Join(err, l.setSite(ctx, kubernetesService, ""))
	case kubernetesService != nil && err == nil:
		err = l.setSite(ctx, kubernetesService, nodeconfig.AllSites)
	}
	return reconcile.Result{}, err
}

// labelApplicationNamespaces gives each namespace of a per-pool application the site of its pool, and returns those
// sites by namespace.
func (l siteLabeler) labelApplicationNamespaces(ctx context.Context) (map[string]string, error) {
	var namespaces corev1.NamespaceList
	err := l.cache.List(ctx, &namespaces, client.HasLabels{v1alpha1.ApplicationLabel, v1alpha1.PoolLabel}, client.UnsafeDisableDeepCopy)
	siteOf := map[string]string{}
	for i := range namespaces.Items {
		namespace, pool := &namespaces.Items[i], &openyurt.NodePool{}
		if getErr := l.Get(ctx, client.ObjectKey{Name: namespace.Labels[v1alpha1.PoolLabel]}, pool, client.UnsafeDisableDeepCopy); getErr != nil {
			err = errors.Join(err, client.IgnoreNotFound(getErr))
			continue
		}
		siteOf[namespace.Name] = cmp.Or(pool.Spec.Labels[nodeconfig.SiteLabel], nodeconfig.AllSites)
		err = errors.Join(err, l.setSite(ctx, namespace, siteOf[namespace.Name]))
	}
	return siteOf, err
}

// labelLocalDNS labels the DNS Service as long as each node uses only its own DNS pod, on the standard ports. Nodes then
// do not watch its EndpointSlices.
func (l siteLabeler) labelLocalDNS(ctx context.Context) error {
	var (
		dns   corev1.Service
		value string
	)
	if err := l.cache.Get(ctx, client.ObjectKey{Namespace: metav1.NamespaceSystem, Name: "kube-dns"}, &dns); err != nil {
		return client.IgnoreNotFound(err)
	}
	isStandard := func(port corev1.ServicePort) bool {
		return port.TargetPort.IntVal == 53 && (port.Name == "dns" || port.Name == "dns-tcp")
	}
	if ptr.Deref(dns.Spec.InternalTrafficPolicy, "") == corev1.ServiceInternalTrafficPolicyLocal && dns.Spec.Type == corev1.ServiceTypeClusterIP &&
		labels.Equals(dns.Spec.Selector, labels.Set{"k8s-app": "kube-dns"}) && len(lists.Filter(dns.Spec.Ports, isStandard)) == len(dns.Spec.Ports) {
		value = "true"
	}
	return l.setLabel(ctx, &dns, nodeconfig.LocalDNSLabel, value)
}

func (l siteLabeler) setSite(ctx context.Context, object client.Object, site string) error {
	return l.setLabel(ctx, object, nodeconfig.SiteLabel, site)
}

// setLabel removes the label if value is empty.
func (l siteLabeler) setLabel(ctx context.Context, object client.Object, key, value string) error {
	if object.GetLabels()[key] == value {
		return nil
	}
	edited, edits := object.DeepCopyObject().(client.Object), labels.Merge(object.GetLabels(), labels.Set{key: value})
	if value == "" {
		delete(edits, key)
	}
	edited.SetLabels(edits)
	return client.IgnoreNotFound(l.Patch(ctx, edited, client.MergeFromWithOptions(object, client.MergeFromWithOptimisticLock{})))
}
