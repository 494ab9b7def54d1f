package poolapps

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/launch"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

const (
	chartSecretType = "apps.yurtadm.io/chart"
	chartKey        = "chart.json.gz"
)

// Revision is a chart that is ready to be stored.
type Revision struct {
	apps.ApplicationRevision
	Application string
	data        []byte
}

// NewRevision fails if the chart is too large to store.
func NewRevision(chart *launch.PoolChart) (*Revision, error) {
	data, err := chart.Encode()
	if len(data) > corev1.MaxSecretSize {
		return nil, fmt.Errorf("the application %s has %d bytes when compressed, and the limit is %d\nleave out large files with .helmignore, or put them in a container image", chart.Name, len(data), corev1.MaxSecretSize)
	}
	return &Revision{Application: chart.Name, data: data, ApplicationRevision: apps.ApplicationRevision{
		Name: chart.Revision(), Version: chart.Version, PoolSelector: chart.PoolSelector,
		Containers: lists.Map(chart.Containers, func(c image.ContainerImage) apps.RevisionContainer {
			return apps.RevisionContainer{Image: c.PinnedName()}
		}),
	}}, err
}

func chartSecret(application, revision string) *corev1.Secret {
	return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: Namespace, Name: application + "." + revision}}
}

// Store creates the revision's Secret, unless it exists. A chart is in a Secret because a Clusterfile's variables may
// have been rendered into it.
func (r *Revision) Store(ctx context.Context, api client.Client) error {
	secret := chartSecret(r.Application, r.Name)
	secret.Labels, secret.Type, secret.Immutable = map[string]string{apps.ApplicationLabel: r.Application}, chartSecretType, new(true)
	secret.Data = map[string][]byte{chartKey: r.data}
	if err := client.IgnoreAlreadyExists(api.Create(ctx, secret)); err != nil {
		return fmt.Errorf("store the chart of the application %s: %w", r.Application, err)
	}
	return nil
}

// ReadChart returns a revision's chart. The error for a missing one satisfies apierrors.IsNotFound.
func ReadChart(ctx context.Context, api client.Reader, application, revision string) (*launch.PoolChart, error) {
	secret := chartSecret(application, revision)
	if err := api.Get(ctx, client.ObjectKeyFromObject(secret), secret); apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("the chart was deleted (%w); run yurtadm apply, or upgrade the pool to its image again", err)
	} else if err != nil {
		return nil, err
	}
	chart, err := launch.DecodePoolChart(secret.Data[chartKey])
	if err != nil {
		return nil, fmt.Errorf("read the Secret %s: %w", client.ObjectKeyFromObject(secret), err)
	}
	return chart, nil
}

// AddRevision lists a revision in the spec, unless it is there.
func (a Application) AddRevision(r *Revision) {
	if !slices.ContainsFunc(a.Spec.Revisions, func(listed apps.ApplicationRevision) bool { return listed.Name == r.Name }) {
		a.Spec.Revisions = append(a.Spec.Revisions, r.ApplicationRevision)
	}
}

// EditWithRevisions is Edit for a change that uses revisions. It stores them before the edit, so that no pool waits for
// them, and again afterwards, in case a concurrent run has pruned them.
func (a *Application) EditWithRevisions(ctx context.Context, api client.Client, revisions []*Revision, edit func(Application)) error {
	store := func() error {
		for _, r := range revisions {
			if err := r.Store(ctx, api); err != nil {
				return err
			}
		}
		return nil
	}
	if err := store(); err != nil {
		return err
	}
	if err := a.Edit(ctx, api, func(a Application) {
		for _, r := range revisions {
			a.AddRevision(r)
		}
		edit(a)
	}); err != nil {
		return err
	}
	return store()
}

// PruneRevisions deletes the revisions that no pool runs, is to run, or has in its history.
func PruneRevisions(ctx context.Context, api client.Client) error {
	all, err := List(ctx, api)
	if err != nil {
		return err
	}
	for _, a := range all {
		unused := a.unusedRevisions()
		if len(unused) == 0 {
			continue
		}
		if err := a.Edit(ctx, api, func(a Application) {
			unused = unused.Intersection(a.unusedRevisions())
			a.Spec.Revisions = lists.Filter(a.Spec.Revisions, func(r apps.ApplicationRevision) bool { return !unused.Has(r.Name) })
		}); err != nil {
			return err
		}
		for name := range unused {
			if err := client.IgnoreNotFound(api.Delete(ctx, chartSecret(a.Name, name))); err != nil {
				return fmt.Errorf("delete an unused chart of the application %s: %w", a.Name, err)
			}
		}
	}
	return nil
}

// DeleteCharts deletes the charts of all the application's revisions.
func (a Application) DeleteCharts(ctx context.Context, api client.Client) error {
	return api.DeleteAllOf(ctx, &corev1.Secret{}, client.InNamespace(Namespace), client.MatchingLabels{apps.ApplicationLabel: a.Name}, client.MatchingFields{"type": chartSecretType})
}

func (a Application) unusedRevisions() sets.Set[string] {
	unused := sets.New(lists.Map(a.Spec.Revisions, func(r apps.ApplicationRevision) string { return r.Name })...).Delete(a.Spec.DefaultRevision)
	for _, group := range a.Spec.Groups {
		unused.Delete(group.Revision)
	}
	for _, release := range a.Releases {
		unused.Delete(lists.Map(release.History, func(entry apps.ReleaseHistoryEntry) string { return entry.Revision })...)
	}
	return unused
}
