package retired

import (
	"cmp"
	"context"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/yurtadm/yurtadm/pkg/internal/kube"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

// maxOwnerDepth ends a cycle of owner references.
const maxOwnerDepth = 8

func isPodDependency(c candidate) bool {
	return c.live != nil && c.Group == "" && slices.Contains([]string{"Secret", "ConfigMap", "ServiceAccount"}, c.Kind)
}

// readWorkloads reads only the namespaces with a candidate for pruning that a pod could reference.
func (options Options) readWorkloads(ctx context.Context, api *kube.Client, o *observed) error {
	inApps, inBatch, inCore := appsv1.SchemeGroupVersion.WithKind, batchv1.SchemeGroupVersion.WithKind, corev1.SchemeGroupVersion.WithKind
	kinds := []schema.GroupVersionKind{inApps("Deployment"), inApps("StatefulSet"), inApps("DaemonSet"), inBatch("CronJob")}
	if !options.SkipPods {
		kinds = append(kinds, inBatch("Job"), inApps("ReplicaSet"), inCore("ReplicationController"), inCore("Pod"))
	}
	namespaces := sets.New(lists.Map(lists.Filter(o.candidates, isPodDependency), func(c candidate) string { return c.live.GetNamespace() })...)
	for _, namespace := range sets.List(namespaces) {
		for _, kind := range kinds {
			found, err := listObjects(ctx, api, kind, client.InNamespace(namespace))
			if err != nil {
				return err
			}
			o.workloads = append(o.workloads, found...)
		}
	}
	return nil
}

func readDaemonSets(ctx context.Context, api *kube.Client, o *observed) (err error) {
	if slices.ContainsFunc(o.candidates, func(c candidate) bool { return c.live != nil && IsCustomResource(c.live) }) {
		o.daemonSets, err = listObjects(ctx, api, appsv1.SchemeGroupVersion.WithKind("DaemonSet"))
	}
	return err
}

func listObjects(ctx context.Context, api *kube.Client, kind schema.GroupVersionKind, options ...client.ListOption) (objects kube.Objects, err error) {
	list := &unstructured.UnstructuredList{}
	list.SetGroupVersionKind(kind.GroupVersion().WithKind(kind.Kind + "List"))
	err = api.List(ctx, list, options...)
	for i := range list.Items {
		list.Items[i].SetGroupVersionKind(kind)
		objects = append(objects, &list.Items[i])
	}
	return objects, err
}

// keepForRemainingWorkloads keeps the Secrets, ConfigMaps and ServiceAccounts that a workload which stays references.
func (d *decision) keepForRemainingWorkloads(candidates []candidate) {
	dependencies, removed := sets.New[ID](), sets.New[types.UID]()
	for _, c := range candidates {
		if isPodDependency(c) {
			dependencies.Insert(c.ID)
		}
		if !isNeededByCluster(c.ID) && !configuresCNI(c.live) && d.keepReasons[c.ID] == "" && (reasonToKeep(c.live) == "" || slices.Contains(d.NamedForPruning, c.name())) {
			removed.Insert(c.live.GetUID())
		}
	}
	byUID := map[types.UID]*unstructured.Unstructured{}
	for _, workload := range d.workloads {
		byUID[workload.GetUID()] = workload
	}
	for _, workload := range d.workloads {
		root, owner := topController(workload, byUID)
		switch {
		case workload.GetDeletionTimestamp() != nil || removed.Has(root.GetUID()) || d.result.isOfRemovedPoolApplication(root):
			continue
		case owner != nil && (removed.Has(owner.UID) || owner.Kind == daemonKind.Kind): // keepReferenced covers the daemons.
			continue
		case d.objectsInUse.has(idOf(root)) && (d.BeforeRollouts || root != workload): // The image's template replaces these pods.
			continue
		}
		if template := activeTemplate(workload); template != nil {
			for _, id := range lists.Filter(referencedBy(workload.GetNamespace(), template), dependencies.Has) {
				d.keepReasons[id] = cmp.Or(d.keepReasons[id], idOf(root).String()+" still uses it")
			}
		}
	}
}

// topController follows the controllers among the workloads. It also returns the last one's own controller, if any.
func topController(workload *unstructured.Unstructured, byUID map[types.UID]*unstructured.Unstructured) (*unstructured.Unstructured, *metav1.OwnerReference) {
	for range maxOwnerDepth {
		owner := metav1.GetControllerOf(workload)
		if owner == nil || byUID[owner.UID] == nil {
			return workload, owner
		}
		workload = byUID[owner.UID]
	}
	return workload, nil
}

// activeTemplate returns nil for a workload that has finished, and for a ReplicaSet whose Deployment and pods tell more.
func activeTemplate(workload *unstructured.Unstructured) *corev1.PodTemplateSpec {
	fields, _, _ := unstructured.NestedMap(workload.Object, "spec", "template")
	switch workload.GetKind() {
	case "Pod":
		if phase, _, _ := unstructured.NestedString(workload.Object, "status", "phase"); phase != string(corev1.PodSucceeded) && phase != string(corev1.PodFailed) {
			fields = workload.Object
		}
	case "CronJob":
		fields, _, _ = unstructured.NestedMap(workload.Object, "spec", "jobTemplate", "spec", "template")
	case "Job":
		if completed, _, _ := unstructured.NestedString(workload.Object, "status", "completionTime"); completed != "" {
			return nil
		}
	case "ReplicaSet":
		if metav1.GetControllerOf(workload) != nil {
			return nil
		}
	}
	var template corev1.PodTemplateSpec
	if fields == nil || runtime.DefaultUnstructuredConverter.FromUnstructured(fields, &template) != nil {
		return nil
	}
	return &template
}
