package networkpolicy

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"strconv"
	"sync"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/yurtadm/yurtadm/pkg/internal/feature"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/netpol"
	"github.com/yurtadm/yurtadm/pkg/internal/netpol/siterules"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// site is the name of a site's ConfigMap.
type site string

// allSites is the request to reconcile every site. It is not a valid name.
const allSites site = "*"

func siteOf(node client.Object) site {
	label, labelled := node.GetLabels()[nodeconfig.SiteLabel]
	switch {
	case !labelled:
		return "no-site"
	case len(validation.IsDNS1123Subdomain("site-"+label)) == 0:
		return site("site-" + label)
	}
	sum := sha256.Sum256([]byte(label))
	return site(fmt.Sprintf("site.%x", sum[:16]))
}

func enforcesPolicies(daemonSet *appsv1.DaemonSet) bool {
	return netpol.Enforces(&daemonSet.Spec.Template.Spec)
}

type reconciler struct {
	// client reads Nodes, and cache everything else.
	client client.Client
	cache  client.Reader
	queue  queue

	// watchPods starts to cache all pods, which a cluster without policies does not need.
	watchPods   func(context.Context) error
	watchesPods bool
	mu          sync.Mutex
}

func (r *reconciler) Reconcile(ctx context.Context, s site) (reconcile.Result, error) {
	if s == allSites {
		return reconcile.Result{}, r.enqueueAll(ctx)
	}
	return reconcile.Result{}, r.reconcileSite(ctx, s)
}

func (r *reconciler) enqueueAll(ctx context.Context) error {
	var nodes corev1.NodeList
	err := r.client.List(ctx, &nodes, client.UnsafeDisableDeepCopy)
	for i := range nodes.Items {
		r.queue.Add(siteOf(&nodes.Items[i]))
	}
	return err
}

// sitesOfPod returns nothing for a node that is not cached yet. That node's own event follows.
func (r *reconciler) sitesOfPod(ctx context.Context, object client.Object) []site {
	var node corev1.Node
	if pod := object.(*corev1.Pod); pod.Spec.HostNetwork || r.client.Get(ctx, client.ObjectKey{Name: pod.Spec.NodeName}, &node) != nil {
		return nil
	}
	return []site{siteOf(&node)}
}

func (r *reconciler) reconcileSite(ctx context.Context, s site) error {
	var nodes corev1.NodeList
	if err := r.client.List(ctx, &nodes, client.MatchingFields{siteIndex: string(s)}, client.UnsafeDisableDeepCopy); err != nil {
		return err
	}
	active, err := r.isActive(ctx)
	if err != nil {
		return err
	}
	if !active || len(nodes.Items) == 0 {
		return errors.Join(r.deleteRules(ctx, s), r.annotate(ctx, nodes.Items, ""))
	}
	rules, err := r.compile(ctx, nodes.Items)
	if err != nil {
		return err
	}
	if err := r.writeRules(ctx, s, rules); err != nil {
		return err
	}
	return r.annotate(ctx, nodes.Items, string(s))
}

// isActive reports whether there is a policy, and a pod network that is to enforce it. Then every site has rules, also
// one without a selected pod: its first one must be denied from the start.
func (r *reconciler) isActive(ctx context.Context) (bool, error) {
	var policies networkingv1.NetworkPolicyList
	if err := r.cache.List(ctx, &policies, client.Limit(1), client.UnsafeDisableDeepCopy); err != nil || len(policies.Items) == 0 {
		return false, err
	}
	var kubeSystem corev1.Namespace
	if err := r.cache.Get(ctx, client.ObjectKey{Name: metav1.NamespaceSystem}, &kubeSystem); err != nil || feature.NetworkPolicy.IsDisabled(kubeSystem.Labels) {
		return false, err
	}
	var daemonSets appsv1.DaemonSetList
	err := r.cache.List(ctx, &daemonSets, client.InNamespace(metav1.NamespaceSystem), client.UnsafeDisableDeepCopy)
	return lists.Find(daemonSets.Items, enforcesPolicies) != nil, err
}

func (r *reconciler) ensurePodWatch(ctx context.Context) (err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.watchesPods {
		err = r.watchPods(ctx)
		r.watchesPods = err == nil
	}
	return err
}

func (r *reconciler) compile(ctx context.Context, nodes []corev1.Node) (*siterules.Site, error) {
	if err := r.ensurePodWatch(ctx); err != nil {
		return nil, fmt.Errorf("watch the pods: %w", err)
	}
	var pods []corev1.Pod
	for i := range nodes {
		var list corev1.PodList
		if err := r.cache.List(ctx, &list, client.MatchingFields{nodeIndex: nodes[i].Name}, client.UnsafeDisableDeepCopy); err != nil {
			return nil, err
		}
		pods = append(pods, list.Items...)
	}
	var policies []networkingv1.NetworkPolicy
	namespaces := map[string]labels.Set{}
	for name := range sets.New(lists.Map(pods, func(pod corev1.Pod) string { return pod.Namespace })...) {
		var list networkingv1.NetworkPolicyList
		if err := r.cache.List(ctx, &list, client.InNamespace(name), client.UnsafeDisableDeepCopy); err != nil {
			return nil, err
		}
		policies = append(policies, list.Items...)
		// No namespaceSelector matches a namespace until it is cached.
		var namespace corev1.Namespace
		if err := r.cache.Get(ctx, client.ObjectKey{Name: name}, &namespace); err == nil {
			namespaces[name] = namespace.Labels
		} else if !apierrors.IsNotFound(err) {
			return nil, err
		}
	}
	return netpol.Compile(policies, pods, namespaces), nil
}

func (s site) key() client.ObjectKey {
	return client.ObjectKey{Namespace: nodeconfig.PolicyNamespace, Name: string(s)}
}

func (r *reconciler) writeRules(ctx context.Context, s site, rules *siterules.Site) error {
	want := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: nodeconfig.PolicyNamespace, Name: string(s)}}
	if data, err := rules.Encode(); err != nil {
		// The nodes keep their last rules, and report this.
		want.Data = map[string]string{siterules.ErrorKey: err.Error()}
	} else {
		want.BinaryData = map[string][]byte{siterules.DataKey: data}
	}
	var have corev1.ConfigMap
	switch err := r.cache.Get(ctx, s.key(), &have); {
	case apierrors.IsNotFound(err):
		return client.IgnoreAlreadyExists(r.client.Create(ctx, want)) // Its event follows.
	case err != nil || equality.Semantic.DeepEqual(have.Data, want.Data) && equality.Semantic.DeepEqual(have.BinaryData, want.BinaryData):
		return err
	}
	return r.client.Update(ctx, want)
}

func (r *reconciler) deleteRules(ctx context.Context, s site) error {
	var rules corev1.ConfigMap
	// The namespace also has kube-root-ca.crt.
	if err := r.cache.Get(ctx, s.key(), &rules); err != nil || rules.BinaryData[siterules.DataKey] == nil && rules.Data[siterules.ErrorKey] == "" {
		return client.IgnoreNotFound(err)
	}
	return client.IgnoreNotFound(r.client.Delete(ctx, &rules))
}

// annotate sets the annotation that names the ConfigMap with a node's rules, or removes it if value is empty.
func (r *reconciler) annotate(ctx context.Context, nodes []corev1.Node, value string) error {
	var errs []error
	for i := range nodes {
		if nodes[i].Annotations[nodeconfig.PolicyAnnotation] == value {
			continue
		}
		node := nodes[i].DeepCopy()
		// A merge patch that is computed from two objects would remove all annotations together with the last known one.
		literal := "null"
		if value != "" {
			literal = strconv.Quote(value)
		}
		patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%s}}}`, nodeconfig.PolicyAnnotation, literal)
		errs = append(errs, client.IgnoreNotFound(r.client.Patch(ctx, node, client.RawPatch(types.MergePatchType, patch))))
	}
	return errors.Join(errs...)
}
