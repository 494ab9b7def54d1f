package objects

import (
	"cmp"
	"context"
	"errors"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/render"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons/settings"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

// DaemonSettings compares the ConfigMaps and Secrets that the cluster's daemons reference with those in the images.
type DaemonSettings struct {
	// Daemons are the images' daemons that exist in the cluster. Each includes all its adoptions: the
	// objects that its revisions read by their original names (see daemons.SettingsAdoption).
	Daemons []daemons.Daemon
	// UnsavedAdoptions has the adoptions that are not stored in the cluster yet, by daemon key.
	UnsavedAdoptions map[string][]daemons.SettingsAdoption
	// Applied are the settings of the cluster's current image, and OfDesiredImage those of the desired image.
	// Known has both, and those of the pools' images.
	Applied, OfDesiredImage, Known settings.Set
}

// ReadDaemonSettings reads the daemons and their settings. It changes nothing in the cluster.
func ReadDaemonSettings(ctx context.Context, api client.Reader, current, desired *state.Desired) (*DaemonSettings, error) {
	before, beforeErr := render.DecodeDaemonResources(current.Image, current.Record.Spec)
	after, afterErr := render.AllDaemonResources(desired)
	wanted, wantedErr := render.ImageSettings(desired.Image, desired.Record.Spec)
	if err := cmp.Or(beforeErr, afterErr, wantedErr); err != nil {
		return nil, err
	}
	running, err := daemons.List(ctx, api)
	if err != nil && !errors.Is(err, daemons.ErrNoController) { // Drift repair reinstalls the controller.
		return nil, err
	}
	s := &DaemonSettings{UnsavedAdoptions: map[string][]daemons.SettingsAdoption{}, Applied: before.Settings, OfDesiredImage: wanted, Known: slices.Concat(after.Settings, before.Settings)}
	for _, d := range running {
		if !slices.ContainsFunc(slices.Concat(before.Daemons, after.Daemons), func(shipped daemons.Daemon) bool { return shipped.Key() == d.Key() }) {
			continue
		}
		history, err := d.HistorySettings(ctx, api)
		if err != nil {
			return nil, err
		}
		s.UnsavedAdoptions[d.Key()], err = d.AdoptSettings(ctx, api, slices.Concat(d.SpecSettings(), history), s.Known, func() (settings.Set, error) { return s.Applied, nil })
		if err != nil {
			return nil, err
		}
		s.Daemons = append(s.Daemons, d)
	}
	return s, nil
}

// ProtectedAdoptions returns the adoptions whose original objects must not be updated to the desired image's content
// yet, because revisions still read them.
func (s *DaemonSettings) ProtectedAdoptions() (protected []daemons.SettingsAdoption) {
	for _, d := range s.Daemons {
		protected = append(protected, lists.Filter(d.SettingsAdoptions(), func(a daemons.SettingsAdoption) bool {
			return !a.Ended && s.OfDesiredImage.CopyRefOf(a.Original) != a.CopyRef && !slices.Contains(protected, a)
		})...)
	}
	return protected
}

// isProtected reports whether an object is the original of a protected adoption.
func (s *DaemonSettings) isProtected(r settings.Ref) bool {
	return slices.ContainsFunc(s.ProtectedAdoptions(), func(a daemons.SettingsAdoption) bool { return a.Original == r })
}

// alreadyHasDesiredVersion reports whether an object is an adopted original that was never updated to the current image's
// content, and still represents the desired image's version. Updating it would only undo manual edits.
func (s *DaemonSettings) alreadyHasDesiredVersion(r settings.Ref) bool {
	return slices.ContainsFunc(s.Daemons, func(d daemons.Daemon) bool {
		a := d.SettingsAdoption(r)
		return a != nil && !a.Ended && a.CopyRef == s.OfDesiredImage.CopyRefOf(r) && a.CopyRef != s.Applied.CopyRefOf(r)
	})
}

// SettingsRefOf returns a settings reference for an image's object, whatever its kind.
func SettingsRefOf(object *unstructured.Unstructured) settings.Ref {
	return settings.Ref{Kind: settings.Kind(object.GetKind()), Namespace: cmp.Or(object.GetNamespace(), metav1.NamespaceDefault), Name: object.GetName()}
}
