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

// WantedSettings returns the ConfigMaps and Secrets that the daemon's spec names, in any subset.
func (d Daemon) WantedSettings() []settings.Ref {
	if d.Base == nil {
		return nil
	}
	templates := []*corev1.PodTemplateSpec{d.Base}
	for _, subset := range d.Spec.Subsets {
		if template, err := d.templateOf(subset); err == nil {
			templates = append(templates, template)
		}
	}
	return settings.Named(d.Namespace, templates...)
}

// SettingsInUse returns what the daemon's spec names, and each revision that is stable or that a node
// runs, also a node that is offline.
func (d Daemon) SettingsInUse(ctx context.Context, api client.Reader) ([]settings.Ref, error) {
	var running appsv1.DaemonSetList
	err := api.List(ctx, &running, client.InNamespace(d.Namespace), client.MatchingLabels{apps.DaemonLabel: d.ID()})
	refs := d.WantedSettings()
	for i := range running.Items {
		refs = append(refs, settings.Named(d.Namespace, &running.Items[i].Spec.Template)...)
	}
	return settings.Sorted(refs), err
}

// HistorySettings returns what the daemon's stored revisions name, which include all that are in use.
func (d Daemon) HistorySettings(ctx context.Context, api client.Reader) ([]settings.Ref, error) {
	return revisionSettings(ctx, api, client.InNamespace(d.Namespace), client.MatchingLabelsSelector{Selector: d.HistorySelector()})
}

func revisionSettings(ctx context.Context, api client.Reader, which ...client.ListOption) (refs []settings.Ref, err error) {
	var stored appsv1.ControllerRevisionList
	if err := api.List(ctx, &stored, which...); err != nil {
		return nil, err
	}
	for i := range stored.Items {
		// The controller ignores one that cannot be read, too.
		if template, err := apps.RevisionTemplate(&stored.Items[i]); err == nil {
			refs = append(refs, settings.Named(stored.Items[i].Namespace, template)...)
		}
	}
	return settings.Sorted(refs), nil
}

// CollectSettings deletes the copies that no daemon names and none can go back to, and returns them.
func CollectSettings(ctx context.Context, api client.Client) ([]settings.Ref, error) {
	return settings.Collect(ctx, api, func(ctx context.Context) ([]settings.Ref, error) {
		// A template goes from a spec to the history, so in this order none is missed.
		all, err := List(ctx, api)
		if err != nil {
			return nil, err
		}
		needed, err := revisionSettings(ctx, api, client.HasLabels{apps.HistoryLabel})
		for _, d := range all {
			needed = append(needed, d.WantedSettings()...)
			for _, adoption := range d.Adoptions() {
				if slices.Contains(needed, adoption.Original) {
					needed = append(needed, adoption.Version)
				}
			}
		}
		return needed, err
	})
}
