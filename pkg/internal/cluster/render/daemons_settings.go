package render

import (
	"fmt"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons/settings"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/source"
	"github.com/yurtadm/yurtadm/pkg/internal/kube"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

// ImageSettings returns the ConfigMaps and Secrets of an image's manifests, and kube-proxy's ConfigMap.
func ImageSettings(img *image.Image, spec *clusterfile.Cluster) (settings.Set, error) {
	proxy, err := KubeProxyConfig(spec)
	if err != nil {
		return nil, err
	}
	objects, err := DecodeManifests(img.Manifests)
	if err != nil {
		return nil, err
	}
	fromImage, err := settings.Decode(objects)
	if err != nil {
		return nil, fmt.Errorf("image %s: %w", img.Name, err)
	}
	return append(settings.Set{settings.ContentOf(proxy)}, fromImage...), nil
}

// DaemonResources holds an image's daemons, and the ConfigMaps and Secrets that their templates can refer to as immutable copies.
type DaemonResources struct {
	Daemons  []daemons.Daemon
	Settings settings.Set
}

// DecodeDaemonResources decodes the daemons and settings of an image, and makes the daemons' templates refer to the
// immutable copies of those settings. img may be nil.
func DecodeDaemonResources(img *image.Image, spec *clusterfile.Cluster) (s DaemonResources, err error) {
	if img == nil {
		return s, nil
	}
	if s.Daemons, err = decodeDaemons(img, spec); err != nil {
		return s, err
	}
	if s.Settings, err = ImageSettings(img, spec); err != nil {
		return s, err
	}
	for i := range s.Daemons {
		d := &s.Daemons[i]
		d.Spec.Template = settings.Rename(d.Namespace, d.BaseTemplate, s.Settings.CopyRefOf)
		d.BaseTemplate = d.Spec.Template
	}
	return s, nil
}

// AllDaemonResources returns the daemons and settings of the cluster image, followed by those of the pools' images.
func AllDaemonResources(desired *state.Desired) (all DaemonResources, err error) {
	pinned := lists.Map(desired.DistinctPinnedImages(), func(img *source.ClusterImage) *image.Image { return img.Image })
	for _, img := range append([]*image.Image{desired.Image}, pinned...) {
		s, err := DecodeDaemonResources(img, desired.Record.Spec)
		if err != nil {
			return all, err
		}
		all.Daemons, all.Settings = append(all.Daemons, s.Daemons...), append(all.Settings, s.Settings...)
	}
	return all, nil
}

// ReferencedSettings returns the settings that at least one daemon refers to.
func (s DaemonResources) ReferencedSettings() settings.Set {
	var refs []settings.Ref
	for _, d := range s.Daemons {
		refs = append(refs, settings.ReferencedBy(d.Namespace, d.BaseTemplate)...)
	}
	return lists.Filter(lists.Map(settings.SortUnique(refs), s.Settings.Find), func(c *settings.Content) bool { return c != nil })
}

// settingsCopies returns the immutable copies that the daemons of all images refer to.
func settingsCopies(desired *state.Desired) (kube.Objects, error) {
	all, err := AllDaemonResources(desired)
	if err != nil {
		return nil, err
	}
	return kube.ToUnstructured(lists.Map(all.ReferencedSettings(), func(c *settings.Content) client.Object { return c.Copy() })...)
}
