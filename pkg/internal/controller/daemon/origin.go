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

// The annotations of an adopted DaemonSet. The admission policy in the addon reads them.
const (
	// adoptedByAnnotation holds the daemon's ID. While it does, the policy keeps the DaemonSet
	// OnDelete and off the nodes that are taken. Only setting it to "" ends that.
	adoptedByAnnotation = "apps.yurtadm.io/adopted-by"
	// strategyAnnotation holds the type of update strategy to restore.
	strategyAnnotation = "apps.yurtadm.io/update-strategy"
)

// policyRetry is how soon to look again for the admission policy, which needs a moment after it is installed.
const policyRetry = 5 * time.Second

// adoptOrigin takes over the DaemonSet that targetRef names. The controller writes only
// annotations and leaves the spec to the policy, so it owns no field that Helm will want to apply.
func (inv *inventory) adoptOrigin(ctx context.Context) error {
	name, ds := inv.daemon.Spec.TargetRef.Name, inv.origin
	if ds == nil {
		return refusal(fmt.Sprintf("DaemonSet %s does not exist in namespace %s", name, inv.daemon.Namespace))
	}
	switch holder := cmp.Or(ds.Annotations[adoptedByAnnotation], ds.Labels[v1alpha1.DaemonLabel]); {
	case holder == inv.id && inv.restrained(ds):
		return nil
	case holder != "" && (holder != inv.id || ds.Labels[v1alpha1.DaemonLabel] != ""):
		return refusal(fmt.Sprintf("DaemonSet %s belongs to the UnitedDaemonSet with the ID %s", name, holder))
	}

	claim := func(ds *appsv1.DaemonSet) func() {
		return func() {
			metav1.SetMetaDataAnnotation(&ds.ObjectMeta, adoptedByAnnotation, inv.id)
			metav1.SetMetaDataAnnotation(&ds.ObjectMeta, strategyAnnotation, cmp.Or(ds.Annotations[strategyAnnotation], string(ds.Spec.UpdateStrategy.Type)))
		}
	}
	probe := ds.DeepCopy()
	if err := inv.edit(ctx, probe, claim(probe), client.DryRunAll); err != nil {
		return inv.explain("DaemonSet "+name+" cannot be adopted", err)
	}
	if inv.restrained(probe) {
		if err := inv.edit(ctx, ds, claim(ds)); err != nil {
			return fmt.Errorf("adopt DaemonSet %s: %w", name, err)
		}
	}
	// The write may have reached another API server than the probe.
	if !inv.restrained(ds) {
		inv.expires = time.Now().Add(policyRetry)
		return refusal(`the MutatingAdmissionPolicy adoption.apps.yurtadm.io is not in force; install all of "yurtadm addon manifest"`)
	}
	return nil
}

func (inv *inventory) isUntaken(requirement corev1.NodeSelectorRequirement) bool {
	return requirement.Key == nodeLabel(inv.id, takenField)
}

func requiredTerms(template *corev1.PodTemplateSpec) []corev1.NodeSelectorTerm {
	if a := template.Spec.Affinity; a != nil && a.NodeAffinity != nil && a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution != nil {
		return a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms
	}
	return nil
}

// restrained reports whether the policy has done its work on a DaemonSet. An empty term matches no node.
func (inv *inventory) restrained(ds *appsv1.DaemonSet) bool {
	terms := requiredTerms(&ds.Spec.Template)
	return ds.Spec.UpdateStrategy.Type == appsv1.OnDeleteDaemonSetStrategyType && len(terms) > 0 &&
		!slices.ContainsFunc(terms, func(term corev1.NodeSelectorTerm) bool {
			return term.Size() > 0 && !slices.ContainsFunc(term.MatchExpressions, inv.isUntaken)
		})
}

// unrestrained returns a template of the adopted DaemonSet as its owner wrote it.
func (inv *inventory) unrestrained(template *corev1.PodTemplateSpec) *corev1.PodTemplateSpec {
	template = template.DeepCopy()
	terms := requiredTerms(template)
	for i := range terms {
		ours := slices.ContainsFunc(terms[i].MatchExpressions, inv.isUntaken)
		terms[i].MatchExpressions = slices.DeleteFunc(terms[i].MatchExpressions, inv.isUntaken)
		if ours && len(terms) == 1 && terms[0].Size() == 0 {
			template.Spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution = nil
		}
	}
	dropEmptyAffinity(&template.Spec)
	return template
}

// originTemplates returns the templates that the adopted DaemonSet has had, by its own hash of each.
func (inv *inventory) originTemplates(ctx context.Context) (map[string]*corev1.PodTemplateSpec, error) {
	selector, err := originSelector(inv.origin)
	if err != nil {
		return nil, err
	}
	var history appsv1.ControllerRevisionList
	if err := inv.live.List(ctx, &history, client.InNamespace(inv.origin.Namespace), client.MatchingLabelsSelector{Selector: selector}); err != nil {
		return nil, fmt.Errorf("list the revisions of DaemonSet %s: %w", inv.origin.Name, err)
	}
	templates := map[string]*corev1.PodTemplateSpec{}
	for _, stored := range history.Items {
		var patch appsv1.DaemonSet
		if metav1.IsControlledBy(&stored, inv.origin) && json.Unmarshal(stored.Data.Raw, &patch) == nil {
			templates[stored.Labels[appsv1.DefaultDaemonSetUniqueLabelKey]] = &patch.Spec.Template
		}
	}
	return templates, nil
}

// addOriginPods gives each node the adopted DaemonSet's pods, and returns the revisions that they run.
func (inv *inventory) addOriginPods(ctx context.Context, pods *podStore, nodes []rollout.Node) (sets.Set[string], error) {
	running := sets.New[string]()
	for i := range nodes {
		for _, pod := range pods.on(nodes[i].Name) {
			var err error
			if pod.Revision, err = inv.originRevision(ctx, pod.Revision); err != nil {
				return nil, err
			}
			running.Insert(pod.Revision)
			nodes[i].Pods = append(slices.Clip(nodes[i].Pods), pod)
		}
	}
	return running, nil
}

// originRevision returns "" for a hash whose template is lost or is no longer accepted.
func (inv *inventory) originRevision(ctx context.Context, hash string) (string, error) {
	if name, known := inv.originRevisions[hash]; known {
		return name, nil
	}
	templates, err := inv.originTemplates(ctx)
	if err != nil {
		return "", err
	}
	var name string
	if template := templates[hash]; template != nil {
		name, err = inv.resolve(ctx, inv.unrestrained(template))
		if _, err := asRefusal(err); err != nil {
			return "", err
		}
	}
	inv.originRevisions[hash] = name
	return name, nil
}

// releaseOrigin undoes the adoption one step at a time, and reports whether it is done.
func (inv *inventory) releaseOrigin(ctx context.Context) (bool, error) {
	ds := inv.origin
	if ds.Annotations[adoptedByAnnotation] != "" {
		return false, inv.edit(ctx, ds, func() {
			ds.Annotations[adoptedByAnnotation] = ""
			ds.Spec.Template = *inv.unrestrained(&ds.Spec.Template)
		})
	}
	// Kubernetes names the restored template's hash only once it has seen it.
	if err := inv.live.Get(ctx, client.ObjectKeyFromObject(ds), ds); err != nil || ds.Status.ObservedGeneration < ds.Generation {
		return false, err
	}
	if err := inv.correctHashes(ctx); err != nil {
		return false, err
	}
	if strategy := appsv1.DaemonSetUpdateStrategyType(ds.Annotations[strategyAnnotation]); strategy == appsv1.RollingUpdateDaemonSetStrategyType {
		if err := inv.edit(ctx, ds, func() { ds.Spec.UpdateStrategy.Type = strategy }); err != nil {
			return false, err
		}
	}
	// A field that the controller went on owning would be a conflict for Helm's next server-side apply.
	return true, inv.edit(ctx, ds, func() {
		delete(ds.Annotations, adoptedByAnnotation)
		delete(ds.Annotations, strategyAnnotation)
		ds.ManagedFields = slices.DeleteFunc(ds.ManagedFields, func(entry metav1.ManagedFieldsEntry) bool { return entry.Manager == fieldManager })
	})
}

// correctHashes marks as current the pods that differ from the template only by what adoption
// added. A rolling update would otherwise restart them all.
func (inv *inventory) correctHashes(ctx context.Context) error {
	ds := inv.origin
	templates, err := inv.originTemplates(ctx)
	if err != nil {
		return err
	}
	var current string
	alike := sets.New[string]()
	for hash, template := range templates {
		if equality.Semantic.DeepEqual(template, &ds.Spec.Template) {
			current = hash
		} else if equality.Semantic.DeepEqual(canonical(inv.unrestrained(template)), canonical(&ds.Spec.Template)) {
			alike.Insert(hash)
		}
	}
	if current == "" {
		return fmt.Errorf("DaemonSet %s has no ControllerRevision of its current template yet", ds.Name)
	}

	selector, err := originSelector(ds)
	if err != nil {
		return err
	}
	pods := &metav1.PartialObjectMetadataList{}
	pods.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("PodList"))
	if err := inv.live.List(ctx, pods, client.InNamespace(ds.Namespace), client.MatchingLabelsSelector{Selector: selector}); err != nil {
		return fmt.Errorf("list the pods of DaemonSet %s: %w", ds.Name, err)
	}
	stale := slices.DeleteFunc(pods.Items, func(pod metav1.PartialObjectMetadata) bool {
		return !metav1.IsControlledBy(&pod, ds) || !alike.Has(pod.Labels[appsv1.DefaultDaemonSetUniqueLabelKey])
	})
	patch := client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"metadata":{"labels":{%q:%q}}}`, appsv1.DefaultDaemonSetUniqueLabelKey, current))
	return inParallel(stale, func(pod metav1.PartialObjectMetadata) error {
		return client.IgnoreNotFound(inv.client.Patch(ctx, &pod, patch))
	})
}
