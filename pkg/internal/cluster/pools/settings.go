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

var errStillReferenced = errors.New("the daemon references the original again")

// planSettings stores the adoptions, and creates the settings (ConfigMaps and Secrets) that daemons reference but
// that do not exist. An adoption notes that revisions read an object by its original name, and not as an immutable
// copy. An adoption is protected while its original must keep its previous content.
func (a *Applier) planSettings(ctx context.Context, p *steps.Plan) error {
	for _, d := range a.settings.Daemons {
		for _, adoption := range a.settings.UnsavedAdoptions[d.Key()] {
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
			p.Summary.Notes = append(p.Summary.Notes, fmt.Sprintf("%s is missing, and neither the cluster's image nor a pool's image has its content. "+
				"Upgrade the pools that reference it to an image with yurtadm upgrade --pool.", r))
		}
	}
	for _, protected := range a.settings.ProtectedAdoptions() {
		if a.settings.OfDesiredImage.Find(protected.Original) != nil {
			p.Summary.Notes = append(p.Summary.Notes, fmt.Sprintf("%s keeps its previous content while a pool or a node runs a daemon that reads it directly.", protected.Original))
		}
	}
	p.AddStage(stepid.StoreDaemonSettings.Named("store daemon settings"), a.storeSettings)
	return nil
}

// missingSettings returns the missing copies, and the missing originals that must keep their previous content.
// Other originals are repaired like any object of an image.
func (a *Applier) missingSettings(ctx context.Context, all []daemons.Daemon) ([]settings.Ref, error) {
	var referenced []settings.Ref
	for _, d := range all {
		inUse, err := d.SettingsInUse(ctx, a.Session.API)
		if err != nil {
			return nil, err
		}
		referenced = append(referenced, lists.Filter(inUse, settings.Ref.IsCopy)...)
	}
	referenced = append(referenced, lists.Map(a.settings.ProtectedAdoptions(), func(protected daemons.SettingsAdoption) settings.Ref { return protected.Original })...)
	return settings.FindMissing(ctx, a.Session.API, settings.SortUnique(referenced))
}

func (a *Applier) findProtectedAdoption(original settings.Ref) *daemons.SettingsAdoption {
	return lists.Find(a.settings.ProtectedAdoptions(), func(protected *daemons.SettingsAdoption) bool { return protected.Original == original })
}

// contentOf returns the desired content of a copy or of an adopted original, or nil if no available image has it.
// Known has the settings of the cluster's current and desired images, and of the pools' images.
func (a *Applier) contentOf(r settings.Ref) *settings.Content {
	if protected := a.findProtectedAdoption(r); protected != nil {
		r = protected.CopyRef
	}
	return a.settings.Known.Find(r)
}

func (a *Applier) storeSettings(ctx context.Context) error {
	api := a.Session.API
	for _, d := range a.settings.Daemons {
		unstored := a.settings.UnsavedAdoptions[d.Key()]
		if len(unstored) == 0 {
			continue
		}
		if err := d.Edit(ctx, api, func(d daemons.Daemon) error { return errors.Join(lists.Map(unstored, d.SetSettingsAdoption)...) }); err != nil {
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
		case content == nil: // No image has it. The plan has a note about that.
		case r.IsCopy():
			repairs = append(repairs, content.Copy())
		default:
			repairs = append(repairs, content.AsOriginal())
		}
	}
	return errors.Join(err, settings.Apply(ctx, api, repairs...))
}

// cleanUpDaemonSettings runs after the rollouts. It updates the originals that no daemon pod reads any more, because
// other workloads may read them, and deletes the unused copies.
func (a *Applier) cleanUpDaemonSettings(ctx context.Context) error {
	var adopted []settings.Ref
	for _, d := range a.settings.Daemons {
		adopted = append(adopted, lists.Map(d.SettingsAdoptions(), func(adoption daemons.SettingsAdoption) settings.Ref { return adoption.Original })...)
	}
	for _, original := range settings.SortUnique(adopted) {
		if err := a.updateAdoptedOriginal(ctx, original); err != nil && !errors.Is(err, errStillReferenced) {
			return fmt.Errorf("update %s: %w", original, err)
		}
	}
	return pruneSettings(ctx, a.Session)
}

// updateAdoptedOriginal saves an adopted original's content in a copy, for rollback, and then writes the desired
// content to the original.
func (a *Applier) updateAdoptedOriginal(ctx context.Context, original settings.Ref) error {
	api, wanted := a.Session.API, a.settings.OfDesiredImage.Find(original)
	live, err := settings.Read(ctx, api, original)
	if err != nil || wanted == nil {
		return err
	}
	adopters := lists.Filter(a.settings.Daemons, func(d daemons.Daemon) bool { return d.SettingsAdoption(original) != nil })
	if protected := a.findProtectedAdoption(original); protected != nil {
		previous := a.settings.Known
		if live != nil {
			previous, protected.CopyRef = settings.Set{live.Content}, live.CopyRef
		}
		if err := a.endAdoption(ctx, adopters, *protected, previous); err != nil {
			return err
		}
	} else if recorded := adopters[0].SettingsAdoption(original); live == nil || !recorded.Ended || recorded.CopyRef != live.CopyRef || live.CopyRef == wanted.CopyRef {
		// Only continue if an earlier run ended the adoption, and then stopped before it updated the original.
		return nil
	}
	shipped, err := render.DecodeManifests(a.Desired.Image.Manifests)
	if err != nil {
		return err
	}
	if shipped = lists.Filter(shipped, func(o *unstructured.Unstructured) bool { return objects.SettingsRefOf(o) == original }); len(shipped) > 0 {
		return api.ApplyAll(ctx, shipped)
	}
	return settings.Apply(ctx, api, wanted.AsOriginal())
}

// endAdoption stores the original's previous content as a copy, and marks its adoption as ended in each daemon.
func (a *Applier) endAdoption(ctx context.Context, adopters []daemons.Daemon, adoption daemons.SettingsAdoption, previous settings.Set) error {
	api := a.Session.API
	adoption.Ended = true
	for _, d := range adopters {
		if err := d.Refresh(ctx, api); err != nil {
			return err
		}
		if inUse, err := d.SettingsInUse(ctx, api); err != nil {
			return err
		} else if slices.Contains(inUse, adoption.Original) {
			return errStillReferenced
		}
	}
	for _, d := range adopters {
		err := withSettingsCopiesStored(ctx, a.Session, previous, []settings.Ref{adoption.CopyRef}, func() error {
			return d.Edit(ctx, api, func(d daemons.Daemon) error {
				// Check again: rollout undo takes no lock, so it may have run in the meantime.
				if slices.Contains(d.SpecSettings(), adoption.Original) {
					return errStillReferenced
				}
				return d.SetSettingsAdoption(adoption)
			})
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// withSettingsCopiesStored runs an edit that makes a daemon reference settings copies, and stores the copies both before and after
// the edit: before, so that no pod waits for them, and after, in case a concurrent run has deleted them as unused.
func withSettingsCopiesStored(ctx context.Context, s *session.Session, known settings.Set, referenced []settings.Ref, edit func() error) error {
	if err := known.Store(ctx, s.API, referenced...); err != nil {
		return err
	}
	if err := edit(); err != nil {
		return err
	}
	return known.Store(ctx, s.API, referenced...)
}

func pruneSettings(ctx context.Context, s *session.Session) error {
	deleted, err := daemons.PruneSettings(ctx, s.API)
	if err != nil {
		return fmt.Errorf("delete unused daemon settings: %w", err)
	}
	if len(deleted) > 0 {
		s.Out.Print("Deleted the daemon settings that no revision uses any more: " + ui.JoinTruncated(lists.Map(deleted, settings.Ref.String)) + ".")
	}
	return nil
}

// describeSettingsChanges describes how the settings of two templates differ. For an object that it cannot
// read, it gives only the name.
func (snapshot poolsAndDaemons) describeSettingsChanges(ctx context.Context, namespace string, from, to *corev1.PodTemplateSpec, known settings.Set) (changes []string) {
	content := func(r settings.Ref) *settings.Content {
		if shipped := known.Find(r); shipped != nil && r.IsCopy() {
			return shipped
		}
		if _, read := snapshot.settingsContents[r]; !read {
			if live, _ := settings.Read(ctx, snapshot.session.API, r); live != nil {
				snapshot.settingsContents[r] = live.Content
			}
		}
		return snapshot.settingsContents[r]
	}
	previous := settings.ReferencedBy(namespace, from)
	for _, r := range settings.ReferencedBy(namespace, to) {
		old := lists.Find(previous, func(old *settings.Ref) bool { return old.Original() == r.Original() })
		if old == nil || slices.Contains(previous, r) {
			continue
		}
		what := []string{"changes"}
		if before, after := content(*old), content(r); before != nil && after != nil {
			what = after.DescribeChanges(before)
		}
		if len(what) > 0 {
			changes = append(changes, r.Original().String()+" "+strings.Join(what, ", "))
		}
	}
	return changes
}

// formatChanges returns the suffix for a message about an update.
func formatChanges(changes []string) string {
	if len(changes) == 0 {
		return ""
	}
	return ", with changed settings: " + strings.Join(changes, "; ")
}
