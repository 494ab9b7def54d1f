package retired

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/helm"
	"github.com/yurtadm/yurtadm/pkg/internal/kube"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/poolapps"
)

const parallelRequests = 16

// observed is the input of decide.
type observed struct {
	pools        []daemons.Pool
	daemons      []daemons.Daemon
	applications []poolapps.Application
	// running has the templates that a daemon's nodes run or may roll back to, by key. It omits finished daemons.
	running map[string][]*corev1.PodTemplateSpec
	// releases has the Helm releases of the charts that no image in use launches.
	releases   map[Release]helm.History
	candidates []candidate
	// poolNamespaces are those of the per-pool applications that no image in use has.
	poolNamespaces kube.Objects
	// workloads are the pods and their controllers that may reference a candidate.
	workloads kube.Objects
	// daemonSets are read only if a custom resource, which may own one, is a candidate.
	daemonSets kube.Objects
	// volumes and claims are read only if a StorageClass or CSIDriver is a candidate.
	volumes corev1.PersistentVolumeList
	claims  corev1.PersistentVolumeClaimList
}

// candidate is an object that an image had, and that none in use defines. live is nil if it does not exist.
type candidate struct {
	entry
	live *unstructured.Unstructured
}

// Release names the Helm release of a cluster-wide application.
type Release struct{ Namespace, Name string }

func (e entry) release() Release { return Release{e.ReleaseNamespace, e.Application} }

// Options are those of a search.
type Options struct {
	// NamedForPruning are the objects to remove although they would be kept.
	NamedForPruning []Name
	// BeforeRollouts is set if the images' daemons have yet to get new templates. Then an object that their current
	// templates refer to is kept only for offline nodes.
	BeforeRollouts bool
	// SkipNamespaces leaves namespaces out. Finding out whether one is empty takes a request for each kind.
	SkipNamespaces bool
	// SkipPods looks for references only in Deployments, StatefulSets, DaemonSets and CronJobs, which are few.
	SkipPods bool
}

// Find returns what is retired now.
func (c *Catalog) Find(ctx context.Context, api *kube.Client, pools []daemons.Pool, options Options) (*Result, error) {
	o := &observed{pools: pools}
	for _, read := range []func(context.Context, *kube.Client, *observed) error{
		c.readComponents, c.readCandidates, c.readPoolNamespaces, readRunningTemplates, options.readWorkloads, readVolumes, readDaemonSets,
	} {
		if err := read(ctx, api, o); err != nil {
			return nil, fmt.Errorf("look for what no image has any more: %w", err)
		}
	}
	result := c.decide(o, options)
	if options.SkipNamespaces || len(result.namespaces) == 0 {
		return result, nil
	}
	contents, err := readNamespaces(ctx, api, result.namespaces, options.NamedForPruning)
	if !errors.As(err, &result.discoveryErr) && err != nil {
		return nil, fmt.Errorf("look into the namespaces that no image has any more: %w", err)
	}
	result.decideNamespaces(contents, options.NamedForPruning)
	return result, nil
}

func (c *Catalog) readComponents(ctx context.Context, api *kube.Client, o *observed) (err error) {
	if o.daemons, err = daemons.List(ctx, api); err != nil && !errors.Is(err, daemons.ErrNoController) {
		return err
	}
	var list apps.PoolApplicationList
	if err := api.List(ctx, &list); err != nil && !kube.IsNotFoundOrNoMatch(err) {
		return err
	}
	o.applications = lists.Map(list.Items, func(item apps.PoolApplication) poolapps.Application {
		return poolapps.Application{PoolApplication: &item}
	})
	return nil
}

func (c *Catalog) readCandidates(ctx context.Context, api *kube.Client, o *observed) error {
	var entries []entry
	for _, img := range c.inventory.Images {
		entries = appendNew(entries, img.Objects)
	}
	releases := lists.Map(entries, entry.release)
	for _, launched := range c.record.Launched {
		releases = append(releases, Release{launched.HelmNamespace, launched.Name})
	}
	o.releases = map[Release]helm.History{}
	for _, release := range appendNew(nil, releases) {
		if release.Namespace == "" || c.launched.Has(release.Name) {
			continue
		}
		history, err := helm.ReadHistory(api, release.Namespace, release.Name)
		if err != nil {
			return err
		}
		// A chart may install other objects than it has when it is rendered without a cluster.
		o.releases[release], entries = history, appendNew(entries, entriesOf(history.Objects, entry{Application: release.Name, ReleaseNamespace: release.Namespace}))
	}
	o.candidates = lists.Map(lists.Filter(entries, func(e entry) bool { return !c.mayBeInImageInUse(e) }), func(e entry) candidate { return candidate{entry: e} })

	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelRequests)
	for i := range o.candidates {
		group.Go(func() (err error) {
			o.candidates[i].live, err = readObject(ctx, api, o.candidates[i].ID)
			return err
		})
	}
	return group.Wait()
}

// readObject uses the version that the API server prefers, because the image's may no longer be served.
func readObject(ctx context.Context, api *kube.Client, id ID) (*unstructured.Unstructured, error) {
	live := &unstructured.Unstructured{}
	mapping, err := api.RESTMapper().RESTMapping(id.groupKind())
	if err == nil {
		live.SetGroupVersionKind(mapping.GroupVersionKind)
		err = api.Get(ctx, client.ObjectKey{Namespace: id.Namespace, Name: id.Name}, live)
	}
	if kube.IsNotFoundOrNoMatch(err) {
		return nil, nil
	}
	return live, err
}

func (c *Catalog) readPoolNamespaces(ctx context.Context, api *kube.Client, o *observed) error {
	requirements := []string{apps.ApplicationLabel}
	for _, application := range o.applications {
		if c.daemonsAndPoolAppsInUse.Has(application.Key()) {
			requirements = append(requirements, apps.ApplicationLabel+"!="+application.Name)
		}
	}
	parsed, err := labels.Parse(strings.Join(requirements, ","))
	if err != nil {
		return err
	}
	o.poolNamespaces, err = listObjects(ctx, api, corev1.SchemeGroupVersion.WithKind(namespaceKind.Kind), client.MatchingLabelsSelector{Selector: parsed})
	return err
}

func readRunningTemplates(ctx context.Context, api *kube.Client, o *observed) error {
	o.running = map[string][]*corev1.PodTemplateSpec{}
	if !slices.ContainsFunc(o.candidates, func(c candidate) bool { return c.live != nil }) {
		return nil
	}
	for _, d := range lists.Filter(o.daemons, func(d daemons.Daemon) bool { return d.Status.Phase != apps.PhaseDone }) {
		var list appsv1.DaemonSetList
		if err := api.List(ctx, &list, client.InNamespace(d.Namespace), client.MatchingLabels{apps.DaemonLabel: d.ID()}); err != nil {
			return err
		}
		o.running[d.Key()] = lists.Map(list.Items, func(set appsv1.DaemonSet) *corev1.PodTemplateSpec { return &set.Spec.Template })
	}
	return nil
}

// readNamespaces returns the objects in each namespace that is not named for pruning. Of one with a
// PersistentVolumeClaim, which may be kept for years, it returns only the claims.
func readNamespaces(ctx context.Context, api *kube.Client, namespaces []Object, named []Name) (map[string][]metav1.PartialObjectMetadata, error) {
	contents, unread := map[string][]metav1.PartialObjectMetadata{}, sets.New[string]()
	for _, namespace := range namespaces {
		if !slices.Contains(named, namespace.ID().name()) {
			unread.Insert(namespace.GetName())
		}
	}
	claims, err := api.ListInNamespaces(ctx, unread, corev1.SchemeGroupVersion.WithKind(claimKind.Kind))
	for _, claim := range claims {
		if !slices.Contains(named, newID(claimKind, claim.Namespace, claim.Name).name()) && claim.DeletionTimestamp == nil {
			contents[claim.Namespace] = append(contents[claim.Namespace], claim)
			unread.Delete(claim.Namespace)
		}
	}
	if err != nil || len(unread) == 0 {
		return contents, err
	}
	kinds, err := api.NamespacedKinds()
	if err != nil {
		return contents, err
	}
	all, err := api.ListInNamespaces(ctx, unread, kinds...)
	for _, object := range all {
		contents[object.Namespace] = append(contents[object.Namespace], withoutClusterScopedOwners(object, kinds))
	}
	return contents, err
}
