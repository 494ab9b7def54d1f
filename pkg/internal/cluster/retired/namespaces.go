package retired

import (
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons/settings"
	"github.com/yurtadm/yurtadm/pkg/internal/helm"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/poolapps"
)

// decideNamespaces removes a namespace only if nothing in it would remain, because deleting it deletes its contents.
func (r *Result) decideNamespaces(contents map[string][]metav1.PartialObjectMetadata, namedByUser []Name) {
	removed := sets.New(lists.Map(r.Objects, Object.GetUID)...).Insert(lists.Map(r.Daemons, daemons.Daemon.GetUID)...)
	for _, namespace := range r.namespaces {
		reason := reasonToKeep(namespace.Unstructured)
		if remaining := lists.Find(contents[namespace.GetName()], func(o *metav1.PartialObjectMetadata) bool { return r.remains(o, removed) }); remaining != nil {
			if reason = "it holds the " + remaining.Kind + " " + remaining.Name; remaining.Kind == claimKind.Kind {
				reason = "it holds a PersistentVolumeClaim"
			}
		}
		if reason == "" && r.discoveryErr != nil {
			groups := lists.Map(slices.Collect(maps.Keys(r.discoveryErr.Groups)), schema.GroupVersion.String)
			slices.Sort(groups)
			reason = "API discovery failed for " + strings.Join(groups, ", ") + ", so it may not be empty (see kubectl get apiservices)"
		}
		r.addUnlessKept(namespace, reason, namedByUser)
	}
}

// withoutClusterScopedOwners drops the references to cluster-scoped owners. Such an owner is not among the namespace's contents,
// so it cannot keep the namespace on the object's behalf.
func withoutClusterScopedOwners(object metav1.PartialObjectMetadata, namespacedKinds []schema.GroupVersionKind) metav1.PartialObjectMetadata {
	object.OwnerReferences = lists.Filter(object.OwnerReferences, func(owner metav1.OwnerReference) bool {
		ownerKind := schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).GroupKind()
		return slices.ContainsFunc(namespacedKinds, func(kind schema.GroupVersionKind) bool { return kind.GroupKind() == ownerKind })
	})
	return object
}

func (r *Result) remains(object *metav1.PartialObjectMetadata, removed sets.Set[types.UID]) bool {
	switch kind := object.Kind; {
	case removed.Has(object.UID) || object.DeletionTimestamp != nil:
		return false
	case kind == claimKind.Kind || kind == snapshotKind.Kind:
		return true
	case len(object.OwnerReferences) > 0: // Its owner decides.
		return false
	case kind == "Event" || kind == "Endpoints" || kind == "Lease" || object.Labels[settings.CopyLabel] != "",
		kind == "ServiceAccount" && object.Name == "default", kind == "ConfigMap" && object.Name == "kube-root-ca.crt":
		return false
	}
	isUninstalled := object.Labels["owner"] == "helm" && slices.Contains(r.Applications, Application{object.Labels["name"], object.Namespace})
	return !isUninstalled && !r.isOfRemovedPoolApplication(object)
}

func (r *Result) isOfRemovedPoolApplication(object client.Object) bool {
	labels := object.GetLabels()
	_, release := helm.ReleaseOf(object)
	if labels["owner"] == "helm" {
		release = labels["name"]
	}
	return slices.ContainsFunc(r.PoolApplications, func(a poolapps.Application) bool {
		return (a.Name == release || a.Name == labels[apps.ApplicationLabel]) && object.GetAnnotations()["helm.sh/resource-policy"] != "keep"
	})
}
