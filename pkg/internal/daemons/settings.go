package daemons

import (
	"context"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons/settings"
)

// SpecSettings returns the ConfigMaps and Secrets that the daemon's spec references, in any subset.
func (d Daemon) SpecSettings() []settings.Ref {
	return settings.ReferencedBy(d.Namespace, d.SpecTemplates()...)
}

// SpecTemplates returns the base template, and that of each subset whose patch is valid.
func (d Daemon) SpecTemplates() []*corev1.PodTemplateSpec {
	if d.BaseTemplate == nil {
		return nil
	}
	templates := []*corev1.PodTemplateSpec{d.BaseTemplate}
	for _, subset := range d.Spec.Subsets {
		if template, err := d.TemplateOf(subset); err == nil {
			templates = append(templates, template)
		}
	}
	return templates
}

// SettingsInUse returns the ConfigMaps and Secrets referenced by the daemon's spec, by its stable revisions, and by
// every revision that a node runs, including offline nodes.
func (d Daemon) SettingsInUse(ctx context.Context, api client.Reader) ([]settings.Ref, error) {
	var running appsv1.DaemonSetList
	err := api.List(ctx, &running, client.InNamespace(d.Namespace), client.MatchingLabels{apps.DaemonLabel: d.ID()})
	refs := d.SpecSettings()
	for i := range running.Items {
		refs = append(refs, settings.ReferencedBy(d.Namespace, &running.Items[i].Spec.Template)...)
	}
	return settings.SortUnique(refs), err
}

// HistorySettings returns the ConfigMaps and Secrets that the daemon's stored revisions reference, including all
// that are in use.
func (d Daemon) HistorySettings(ctx context.Context, api client.Reader) ([]settings.Ref, error) {
	return revisionSettings(ctx, api, client.InNamespace(d.Namespace), client.MatchingLabelsSelector{Selector: d.HistorySelector()})
}

func revisionSettings(ctx context.Context, api client.Reader, which ...client.ListOption) (refs []settings.Ref, err error) {
	var stored appsv1.ControllerRevisionList
	if err := api.List(ctx, &stored, which...); err != nil {
		return nil, err
	}
	for i := range stored.Items {
		// The controller also ignores a revision that cannot be decoded.
		if template, err := apps.RevisionTemplate(&stored.Items[i]); err == nil {
			refs = append(refs, settings.ReferencedBy(stored.Items[i].Namespace, template)...)
		}
	}
	return settings.SortUnique(refs), nil
}

// PruneSettings deletes the immutable copies of ConfigMaps and Secrets that no daemon references or can roll back
// to, and returns them.
func PruneSettings(ctx context.Context, api client.Client) ([]settings.Ref, error) {
	return settings.Prune(ctx, api, func(ctx context.Context) ([]settings.Ref, error) {
		// A new template appears first in the spec and later in the revision history. Reading the spec first therefore
		// misses no template.
		all, err := List(ctx, api)
		if err != nil {
			return nil, err
		}
		needed, err := revisionSettings(ctx, api, client.HasLabels{apps.HistoryLabel})
		for _, d := range all {
			needed = append(needed, d.SpecSettings()...)
			for _, adoption := range d.SettingsAdoptions() {
				if slices.Contains(needed, adoption.Original) {
					needed = append(needed, adoption.CopyRef)
				}
			}
		}
		return needed, err
	})
}
