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

// DaemonSettings is what the cluster's daemons name, beside what the images ship.
type DaemonSettings struct {
	// Daemons are those of the images that the cluster has. Each has noted all its adoptions.
	Daemons []daemons.Daemon
	// Unstored has the adoptions that the cluster has yet to store, by the daemon's key.
	Unstored map[string][]daemons.Adoption
	// Applied are the settings of the cluster's present image and Wanted those of its desired one.
	// Known has both, and those of the pools' images.
	Applied, Wanted, Known settings.Set
}

// ReadDaemonSettings changes nothing.
func ReadDaemonSettings(ctx context.Context, api client.Reader, current, desired *state.Desired) (*DaemonSettings, error) {
	before, beforeErr := render.ShipmentOf(current.Image, current.Record.Spec)
	now, nowErr := render.AllShipments(desired)
	wanted, wantedErr := render.ImageSettings(desired.Image, desired.Record.Spec)
	if err := cmp.Or(beforeErr, nowErr, wantedErr); err != nil {
		return nil, err
	}
	running, err := daemons.List(ctx, api)
	if err != nil && !errors.Is(err, daemons.ErrNoController) { // A repair brings that back.
		return nil, err
	}
	s := &DaemonSettings{Unstored: map[string][]daemons.Adoption{}, Applied: before.Settings, Wanted: wanted, Known: slices.Concat(now.Settings, before.Settings)}
	for _, d := range running {
		if !slices.ContainsFunc(slices.Concat(before.Daemons, now.Daemons), func(shipped daemons.Daemon) bool { return shipped.Key() == d.Key() }) {
			continue
		}
		history, err := d.HistorySettings(ctx, api)
		if err != nil {
			return nil, err
		}
		s.Unstored[d.Key()], err = d.Adopt(ctx, api, slices.Concat(d.WantedSettings(), history), s.Known, func() (settings.Set, error) { return s.Applied, nil })
		if err != nil {
			return nil, err
		}
		s.Daemons = append(s.Daemons, d)
	}
	return s, nil
}

// Held returns the adoptions whose originals must not get the content of the desired image yet.
func (s *DaemonSettings) Held() (held []daemons.Adoption) {
	for _, d := range s.Daemons {
		held = append(held, lists.Filter(d.Adoptions(), func(a daemons.Adoption) bool {
			return !a.Released && s.Wanted.Version(a.Original) != a.Version && !slices.Contains(held, a)
		})...)
	}
	return held
}

// holds reports whether an object is the original of an adoption that is held.
func (s *DaemonSettings) holds(r settings.Ref) bool {
	return slices.ContainsFunc(s.Held(), func(a daemons.Adoption) bool { return a.Original == r })
}

// returnsTo reports whether an object is an original that never got the present image's content, and
// still stands for the desired image's. Updating it would only undo edits.
func (s *DaemonSettings) returnsTo(r settings.Ref) bool {
	return slices.ContainsFunc(s.Daemons, func(d daemons.Daemon) bool {
		a := d.Adoption(r)
		return a != nil && !a.Released && a.Version == s.Wanted.Version(r) && a.Version != s.Applied.Version(r)
	})
}

// RefOf names an object of an image as if it held settings.
func RefOf(object *unstructured.Unstructured) settings.Ref {
	return settings.Ref{Kind: settings.Kind(object.GetKind()), Namespace: cmp.Or(object.GetNamespace(), metav1.NamespaceDefault), Name: object.GetName()}
}
