package daemon

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/rollout"
)

// The annotations of an adopted DaemonSet: an existing one that a daemon names in spec.targetRef, and
// whose template the subsets patch. The admission policy in the controller's manifest reads them.
const (
	// adoptedByAnnotation holds the daemon's ID, which stands for its namespace and name. While it is set, the policy
	// forces the update strategy OnDelete, and adds a node affinity that keeps the DaemonSet off the nodes that the
	// daemon has taken over (label excludeAdoptedField). The policy stops only when the annotation is set to "".
	adoptedByAnnotation = "apps.yurtadm.io/adopted-by"
	// strategyAnnotation holds the type of update strategy to restore.
	strategyAnnotation = "apps.yurtadm.io/update-strategy"
)

// policyRetryInterval is how soon to recheck the admission policy, which takes effect shortly after it
// is installed.
const policyRetryInterval = 5 * time.Second

// adoptDaemonSet adopts the DaemonSet that targetRef refers to. The controller writes only annotations
// and the policy changes the spec, so the controller owns no field that Helm applies.
func (objs *daemonObjects) adoptDaemonSet(ctx context.Context) error {
	name, ds := objs.daemon.Spec.TargetRef.Name, objs.adoptedDaemonSet
	if ds == nil {
		return configError(fmt.Sprintf("DaemonSet %s does not exist in namespace %s", name, objs.daemon.Namespace))
	}
	switch adoptedBy := cmp.Or(ds.Annotations[adoptedByAnnotation], ds.Labels[v1alpha1.DaemonLabel]); {
	case adoptedBy == objs.id && objs.isPolicyApplied(ds):
		return nil
	case adoptedBy != "" && (adoptedBy != objs.id || ds.Labels[v1alpha1.DaemonLabel] != ""):
		return configError(fmt.Sprintf("DaemonSet %s belongs to the UnitedDaemonSet with the ID %s", name, adoptedBy))
	}

	annotate := func(ds *appsv1.DaemonSet) func() {
		return func() {
			metav1.SetMetaDataAnnotation(&ds.ObjectMeta, adoptedByAnnotation, objs.id)
			metav1.SetMetaDataAnnotation(&ds.ObjectMeta, strategyAnnotation, cmp.Or(ds.Annotations[strategyAnnotation], string(ds.Spec.UpdateStrategy.Type)))
		}
	}
	dryRun := ds.DeepCopy()
	if err := objs.edit(ctx, dryRun, annotate(dryRun), client.DryRunAll); err != nil {
		return objs.wrapRejection("DaemonSet "+name+" cannot be adopted", err)
	}
	if objs.isPolicyApplied(dryRun) {
		if err := objs.edit(ctx, ds, annotate(ds)); err != nil {
			return fmt.Errorf("adopt DaemonSet %s: %w", name, err)
		}
	}
	// The write may have reached a different API server than the dry run.
	if !objs.isPolicyApplied(ds) {
		objs.retryAt = time.Now().Add(policyRetryInterval)
		return configError(`the MutatingAdmissionPolicy adoption.apps.yurtadm.io is not in effect; apply the complete output of "yurtadm addon manifest"`)
	}
	return nil
}

func (objs *daemonObjects) isPolicyRequirement(requirement corev1.NodeSelectorRequirement) bool {
	return requirement.Key == nodeLabel(objs.id, excludeAdoptedField)
}

func requiredTerms(template *corev1.PodTemplateSpec) []corev1.NodeSelectorTerm {
	if a := template.Spec.Affinity; a != nil && a.NodeAffinity != nil && a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution != nil {
		return a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms
	}
	return nil
}

// isPolicyApplied reports whether the admission policy has mutated a DaemonSet. An empty term matches no node.
func (objs *daemonObjects) isPolicyApplied(ds *appsv1.DaemonSet) bool {
	terms := requiredTerms(&ds.Spec.Template)
	return ds.Spec.UpdateStrategy.Type == appsv1.OnDeleteDaemonSetStrategyType && len(terms) > 0 &&
		!slices.ContainsFunc(terms, func(term corev1.NodeSelectorTerm) bool {
			return term.Size() > 0 && !slices.ContainsFunc(term.MatchExpressions, objs.isPolicyRequirement)
		})
}

// withoutInjectedNodeAffinity returns a template of the adopted DaemonSet as its owner wrote it, without the node
// affinity that the admission policy adds.
func (objs *daemonObjects) withoutInjectedNodeAffinity(template *corev1.PodTemplateSpec) *corev1.PodTemplateSpec {
	template = template.DeepCopy()
	terms := requiredTerms(template)
	for i := range terms {
		ours := slices.ContainsFunc(terms[i].MatchExpressions, objs.isPolicyRequirement)
		terms[i].MatchExpressions = slices.DeleteFunc(terms[i].MatchExpressions, objs.isPolicyRequirement)
		if ours && len(terms) == 1 && terms[0].Size() == 0 {
			template.Spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution = nil
		}
	}
	dropEmptyAffinity(&template.Spec)
	return template
}

// adoptedTemplates returns the current and past templates of the adopted DaemonSet, by
// controller-revision-hash.
func (objs *daemonObjects) adoptedTemplates(ctx context.Context) (map[string]*corev1.PodTemplateSpec, error) {
	selector, err := adoptedSelector(objs.adoptedDaemonSet)
	if err != nil {
		return nil, err
	}
	var history appsv1.ControllerRevisionList
	if err := objs.apiReader.List(ctx, &history, client.InNamespace(objs.adoptedDaemonSet.Namespace), client.MatchingLabelsSelector{Selector: selector}); err != nil {
		return nil, fmt.Errorf("list the revisions of DaemonSet %s: %w", objs.adoptedDaemonSet.Name, err)
	}
	templates := map[string]*corev1.PodTemplateSpec{}
	for _, stored := range history.Items {
		var patch appsv1.DaemonSet
		if metav1.IsControlledBy(&stored, objs.adoptedDaemonSet) && json.Unmarshal(stored.Data.Raw, &patch) == nil {
			templates[stored.Labels[appsv1.DefaultDaemonSetUniqueLabelKey]] = &patch.Spec.Template
		}
	}
	return templates, nil
}

// addAdoptedPods adds the adopted DaemonSet's pods to each node, and returns the revisions that they run.
func (objs *daemonObjects) addAdoptedPods(ctx context.Context, pods *podStore, nodes []rollout.Node) (sets.Set[string], error) {
	running := sets.New[string]()
	for i := range nodes {
		for _, pod := range pods.podsOn(nodes[i].Name) {
			var err error
			if pod.Revision, err = objs.adoptedRevision(ctx, pod.Revision); err != nil {
				return nil, err
			}
			running.Insert(pod.Revision)
			nodes[i].Pods = append(slices.Clip(nodes[i].Pods), pod)
		}
	}
	return running, nil
}

// adoptedRevision returns the daemon's revision for a controller-revision-hash of the adopted DaemonSet. It returns ""
// if that hash's template is missing, or if the API server now rejects it.
func (objs *daemonObjects) adoptedRevision(ctx context.Context, hash string) (string, error) {
	if name, known := objs.revisionsByAdoptedHash[hash]; known {
		return name, nil
	}
	templates, err := objs.adoptedTemplates(ctx)
	if err != nil {
		return "", err
	}
	var name string
	if template := templates[hash]; template != nil {
		name, err = objs.resolveRevision(ctx, objs.withoutInjectedNodeAffinity(template))
		if _, err := splitConfigError(err); err != nil {
			return "", err
		}
	}
	objs.revisionsByAdoptedHash[hash] = name
	return name, nil
}

// undoAdoption restores the adopted DaemonSet's own spec one step at a time, and reports whether it is done.
func (objs *daemonObjects) undoAdoption(ctx context.Context) (bool, error) {
	ds := objs.adoptedDaemonSet
	if ds.Annotations[adoptedByAnnotation] != "" {
		return false, objs.edit(ctx, ds, func() {
			ds.Annotations[adoptedByAnnotation] = ""
			ds.Spec.Template = *objs.withoutInjectedNodeAffinity(&ds.Spec.Template)
		})
	}
	// Kubernetes computes the restored template's hash only after it has observed the change.
	if err := objs.apiReader.Get(ctx, client.ObjectKeyFromObject(ds), ds); err != nil || ds.Status.ObservedGeneration < ds.Generation {
		return false, err
	}
	if err := objs.updatePodHashes(ctx); err != nil {
		return false, err
	}
	if strategy := appsv1.DaemonSetUpdateStrategyType(ds.Annotations[strategyAnnotation]); strategy == appsv1.RollingUpdateDaemonSetStrategyType {
		if err := objs.edit(ctx, ds, func() { ds.Spec.UpdateStrategy.Type = strategy }); err != nil {
			return false, err
		}
	}
	// A field that the controller still owned would be a conflict for Helm's next server-side apply.
	return true, objs.edit(ctx, ds, func() {
		delete(ds.Annotations, adoptedByAnnotation)
		delete(ds.Annotations, strategyAnnotation)
		ds.ManagedFields = slices.DeleteFunc(ds.ManagedFields, func(entry metav1.ManagedFieldsEntry) bool { return entry.Manager == fieldManager })
	})
}

// updatePodHashes labels as up to date the pods that differ from the template only by what adoption
// added. A rolling update would otherwise restart them all.
func (objs *daemonObjects) updatePodHashes(ctx context.Context) error {
	ds := objs.adoptedDaemonSet
	templates, err := objs.adoptedTemplates(ctx)
	if err != nil {
		return err
	}
	var current string
	equivalent := sets.New[string]()
	for hash, template := range templates {
		if equality.Semantic.DeepEqual(template, &ds.Spec.Template) {
			current = hash
		} else if equality.Semantic.DeepEqual(canonicalize(objs.withoutInjectedNodeAffinity(template)), canonicalize(&ds.Spec.Template)) {
			equivalent.Insert(hash)
		}
	}
	if current == "" {
		return fmt.Errorf("DaemonSet %s has no ControllerRevision of its current template yet", ds.Name)
	}

	selector, err := adoptedSelector(ds)
	if err != nil {
		return err
	}
	pods := &metav1.PartialObjectMetadataList{}
	pods.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("PodList"))
	if err := objs.apiReader.List(ctx, pods, client.InNamespace(ds.Namespace), client.MatchingLabelsSelector{Selector: selector}); err != nil {
		return fmt.Errorf("list the pods of DaemonSet %s: %w", ds.Name, err)
	}
	outdated := slices.DeleteFunc(pods.Items, func(pod metav1.PartialObjectMetadata) bool {
		return !metav1.IsControlledBy(&pod, ds) || !equivalent.Has(pod.Labels[appsv1.DefaultDaemonSetUniqueLabelKey])
	})
	patch := client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"metadata":{"labels":{%q:%q}}}`, appsv1.DefaultDaemonSetUniqueLabelKey, current))
	return runInParallel(outdated, func(pod metav1.PartialObjectMetadata) error {
		return client.IgnoreNotFound(objs.client.Patch(ctx, &pod, patch))
	})
}
