package pools

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/render"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps/objects"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons/settings"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

var errStillNamed = errors.New("the daemon names the original again")

// planSettings stores the adoptions, and creates the settings that daemons name and the cluster lacks.
func (a *Applier) planSettings(ctx context.Context, p *steps.Plan) error {
	for _, d := range a.settings.Daemons {
		for _, adoption := range a.settings.Unstored[d.Key()] {
			p.Summary.Add("", stepid.AdoptDaemonSettings.Named(fmt.Sprintf("adopt %s into the revisions of %s, which restarts no pod", adoption.Original, d.Name)))
		}
	}
	missing, err := a.missingSettings(ctx, a.settings.Daemons)
	if err != nil {
		return err
	}
	for _, r := range missing {
		if a.contentOf(r) != nil {
			p.Summary.Add("", stepid.CreateMissingObject.Named("drift: create missing "+r.String()+" of a daemon"))
		} else {
			p.Summary.Notes = append(p.Summary.Notes, fmt.Sprintf("%s is missing, and the cluster's and the pools' images have other content for it. "+
				"Move the pools that name it to an image with yurtadm upgrade --pool.", r))
		}
	}
	for _, held := range a.settings.Held() {
		if a.settings.Wanted.Find(held.Original) != nil {
			p.Summary.Notes = append(p.Summary.Notes, fmt.Sprintf("%s keeps its earlier content while a pool or a node runs a daemon that reads it directly.", held.Original))
		}
	}
	p.AddStage(stepid.StoreDaemonSettings.Named("store daemon settings"), a.storeSettings)
	return nil
}

// missingSettings leaves out the originals that are not held, which are repaired like any object of an image.
func (a *Applier) missingSettings(ctx context.Context, all []daemons.Daemon) ([]settings.Ref, error) {
	var named []settings.Ref
	for _, d := range all {
		inUse, err := d.SettingsInUse(ctx, a.Session.API)
		if err != nil {
			return nil, err
		}
		named = append(named, lists.Filter(inUse, settings.Ref.IsCopy)...)
	}
	named = append(named, lists.Map(a.settings.Held(), func(held daemons.Adoption) settings.Ref { return held.Original })...)
	return settings.Missing(ctx, a.Session.API, settings.Sorted(named))
}

func (a *Applier) held(original settings.Ref) *daemons.Adoption {
	return lists.Find(a.settings.Held(), func(held *daemons.Adoption) bool { return held.Original == original })
}

// contentOf returns what a copy, or an original that is held, is to have, or nil if no image at hand has that.
func (a *Applier) contentOf(r settings.Ref) *settings.Content {
	if held := a.held(r); held != nil {
		r = held.Version
	}
	return a.settings.Known.Find(r)
}

func (a *Applier) storeSettings(ctx context.Context) error {
	api := a.Session.API
	for _, d := range a.settings.Daemons {
		unstored := a.settings.Unstored[d.Key()]
		if len(unstored) == 0 {
			continue
		}
		if err := d.Edit(ctx, api, func(d daemons.Daemon) error { return errors.Join(lists.Map(unstored, d.SetAdoption)...) }); err != nil {
			return fmt.Errorf("daemon %s: %w", d.Key(), err)
		}
	}
	// An earlier stage may have created daemons.
	all, err := daemons.List(ctx, api)
	if err != nil {
		return err
	}
	missing, err := a.missingSettings(ctx, all)
	var repairs []client.Object
	for _, r := range missing {
		switch content := a.contentOf(r); {
		case content == nil:
		case r.IsCopy():
			repairs = append(repairs, content.Copy())
		default:
			repairs = append(repairs, content.AsOriginal())
		}
	}
	return errors.Join(err, settings.Apply(ctx, api, repairs...))
}

// finishSettings comes after the rollouts. It updates the originals that no pod of a daemon reads any
// more, as other workloads may, and deletes the copies that nothing needs.
func (a *Applier) finishSettings(ctx context.Context) error {
	var adopted []settings.Ref
	for _, d := range a.settings.Daemons {
		adopted = append(adopted, lists.Map(d.Adoptions(), func(adoption daemons.Adoption) settings.Ref { return adoption.Original })...)
	}
	for _, original := range settings.Sorted(adopted) {
		if err := a.release(ctx, original); err != nil && !errors.Is(err, errStillNamed) {
			return fmt.Errorf("update %s: %w", original, err)
		}
	}
	return collectSettings(ctx, a.Session)
}

// release keeps what an adopted original holds in a copy, for undo, and then gives it the desired content.
func (a *Applier) release(ctx context.Context, original settings.Ref) error {
	api, wanted := a.Session.API, a.settings.Wanted.Find(original)
	live, err := settings.Read(ctx, api, original)
	if err != nil || wanted == nil {
		return err
	}
	adopters := lists.Filter(a.settings.Daemons, func(d daemons.Daemon) bool { return d.Adoption(original) != nil })
	if held := a.held(original); held != nil {
		had := a.settings.Known
		if live != nil {
			had, held.Version = settings.Set{live.Content}, live.Version
		}
		if err := a.releaseFrom(ctx, adopters, *held, had); err != nil {
			return err
		}
	} else if noted := adopters[0].Adoption(original); live == nil || !noted.Released || noted.Version != live.Version || live.Version == wanted.Version {
		return nil // Otherwise an earlier run stopped between the two steps.
	}
	shipped, err := render.DecodeManifests(a.Desired.Image.Manifests)
	if err != nil {
		return err
	}
	if shipped = lists.Filter(shipped, func(o *unstructured.Unstructured) bool { return objects.RefOf(o) == original }); len(shipped) > 0 {
		return api.ApplyAll(ctx, shipped)
	}
	return settings.Apply(ctx, api, wanted.AsOriginal())
}

func (a *Applier) releaseFrom(ctx context.Context, adopters []daemons.Daemon, adoption daemons.Adoption, had settings.Set) error {
	api := a.Session.API
	adoption.Released = true
	for _, d := range adopters {
		if err := d.Refresh(ctx, api); err != nil {
			return err
		}
		if inUse, err := d.SettingsInUse(ctx, api); err != nil {
			return err
		} else if slices.Contains(inUse, adoption.Original) {
			return errStillNamed
		}
	}
	for _, d := range adopters {
		err := withSettings(ctx, a.Session, had, []settings.Ref{adoption.Version}, func() error {
			return d.Edit(ctx, api, func(d daemons.Daemon) error {
				// An undo takes no lock.
				if slices.Contains(d.WantedSettings(), adoption.Original) {
					return errStillNamed
				}
				return d.SetAdoption(adoption)
			})
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// withSettings runs an edit by which a daemon comes to name some copies.
func withSettings(ctx context.Context, s *session.Session, known settings.Set, named []settings.Ref, edit func() error) error {
	if err := known.Store(ctx, s.API, named...); err != nil {
		return err
	}
	if err := edit(); err != nil {
		return err
	}
	return known.Store(ctx, s.API, named...)
}

func collectSettings(ctx context.Context, s *session.Session) error {
	deleted, err := daemons.CollectSettings(ctx, s.API)
	if err != nil {
		return fmt.Errorf("delete the settings that no revision needs: %w", err)
	}
	if len(deleted) > 0 {
		s.Out.Say("Deleted the settings that no revision needs any more: " + ui.Some(lists.Map(deleted, settings.Ref.String)) + ".")
	}
	return nil
}

// settingsChanges says how the settings that one template names differ from another's. What it may
// not read, it only names.
func (inv inventory) settingsChanges(ctx context.Context, namespace string, from, to *corev1.PodTemplateSpec, known settings.Set) (changes []string) {
	content := func(r settings.Ref) *settings.Content {
		if shipped := known.Find(r); shipped != nil && r.IsCopy() {
			return shipped
		}
		if _, read := inv.contents[r]; !read {
			if live, _ := settings.Read(ctx, inv.session.API, r); live != nil {
				inv.contents[r] = live.Content
			}
		}
		return inv.contents[r]
	}
	had := settings.Named(namespace, from)
	for _, r := range settings.Named(namespace, to) {
		was := lists.Find(had, func(was *settings.Ref) bool { return was.Original() == r.Original() })
		if was == nil || slices.Contains(had, r) {
			continue
		}
		what := []string{"changes"}
		if before, after := content(*was), content(r); before != nil && after != nil {
			what = after.Changes(before)
		}
		if len(what) > 0 {
			changes = append(changes, r.Original().String()+" "+strings.Join(what, ", "))
		}
	}
	return changes
}

// withChanges is the end of a sentence about a move.
func withChanges(changes []string) string {
	if len(changes) == 0 {
		return ""
	}
	return ", with other settings: " + strings.Join(changes, "; ")
}
