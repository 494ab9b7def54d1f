package retired

import (
	"bytes"
	"cmp"
	"fmt"
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes/scheme"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/render"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/helm"
	"github.com/yurtadm/yurtadm/pkg/internal/kube"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/poolapps"
)

// The methods of decision and of Result make every decision, and do no I/O.

// cniConfigDir is where a pod network writes its configuration on each host.
const cniConfigDir = "/etc/cni/net.d"

const (
	reasonEssential  = "the cluster may need it to run"
	reasonPodNetwork = "it may provide the pod network"
)

// decision combines what the images have (Catalog) with what the cluster has (observed), to find what is retired.
type decision struct {
	*Catalog
	*observed
	Options
	result *Result
	// overrides has the reason to keep each daemon and per-pool application that has a version override, by its Key(),
	// which is NAMESPACE/NAME for a daemon.
	overrides map[string]string
	// keepReasons has the reason to keep each object that something else needs.
	keepReasons map[ID]string
}

func (c *Catalog) decide(o *observed, options Options) *Result {
	d := &decision{
		Catalog: c, observed: o, Options: options, overrides: map[string]string{}, keepReasons: map[ID]string{},
		result: &Result{versionOverrideImages: sets.New[string](), staleEntries: sets.New[entry]()},
	}
	d.findOverrides()
	candidates := d.candidatesFromImages()
	d.markOperatorNetworks(candidates)
	networks := d.findPodNetworks(candidates)
	d.decideDaemons(lists.Filter(candidates, func(c candidate) bool { return c.groupKind() == daemonKind }), networks)
	d.decidePoolApplications()
	candidates = lists.Filter(candidates, func(c candidate) bool { return !networks.Has(c.Application) })
	d.keepReferenced(candidates)
	d.decideObjects(candidates)
	d.decideApplications(networks)
	return d.result
}

// findOverrides finds the version overrides that have a whole template or a revision, and so came from an image. They
// keep that image in use. The record does not name it, so every image with that version counts.
func (d *decision) findOverrides() {
	for _, pins := range d.record.PinnedPools {
		pool := lists.Find(d.pools, func(pool *daemons.Pool) bool { return pool.Name == pins.Name })
		for _, key := range pins.Daemons {
			if version, isPinned := d.pinnedVersion(key, pool); isPinned {
				reason := fmt.Sprintf("pool %s has a version override of %s, which yurtadm upgrade --pool %[1]s --unpin ends", pool.Name, path.Base(key))
				d.overrides[key] = cmp.Or(d.overrides[key], reason)
				d.keepImagesOf(component{key, version})
			}
		}
	}
}

func (d *decision) pinnedVersion(key string, pool *daemons.Pool) (version string, isPinned bool) {
	if pool == nil {
		return "", false
	}
	if application := lists.Find(d.applications, func(a *poolapps.Application) bool { return a.Key() == key }); application != nil {
		return "", application.IsPinned(*pool) && application.RevisionOf(*pool) != apps.NoRevision
	}
	daemon, err := daemons.FindByName(d.daemons, key)
	if err != nil || !daemon.IsPinned(*pool) {
		return "", false
	}
	template, err := daemon.Template(*pool)
	if err != nil {
		return "", true
	}
	return apps.Version(template), !render.RunsNowhere(template)
}

func (d *decision) keepImagesOf(override component) {
	images := lists.Filter(d.inventory.Images, func(img imageContents) bool { return slices.Contains(img.Components, override) })
	if len(images) == 0 { // upgrade --set has changed the version since.
		images = lists.Filter(d.inventory.Images, func(img imageContents) bool {
			return slices.ContainsFunc(img.Components, func(c component) bool { return c.Key == override.Key })
		})
	}
	for _, img := range lists.Filter(images, func(img imageContents) bool { return !d.result.versionOverrideImages.Has(img.Digest) }) {
		d.result.versionOverrideImages.Insert(img.Digest)
		// An override installs only the image's manifests.
		for _, e := range lists.Filter(img.Objects, func(e entry) bool { return e.Application == "" && e.groupKind() != daemonKind }) {
			d.keepReasons[e.ID], d.keepReasons[e.inNamespace("")] = d.overrides[override.Key], d.overrides[override.Key]
		}
	}
}

// candidatesFromImages returns each object once, with its live ID and its latest entry in the inventory.
func (d *decision) candidatesFromImages() (fromImages []candidate) {
	at := map[ID]int{}
	for _, c := range d.candidates {
		if c.live == nil || !d.isFromImage(c) {
			d.result.staleEntries.Insert(c.entry)
			continue
		}
		// A custom resource's finalizer may need its operator, which must not be deleted before it has finished.
		if c.ID = idOf(c.live); d.mayBeInImageInUse(c.entry) || c.live.GetDeletionTimestamp() != nil && !IsCustomResource(c.live) {
			continue
		}
		if i, seen := at[c.ID]; seen {
			c.PodNetwork = c.PodNetwork || fromImages[i].PodNetwork && fromImages[i].Application == c.Application
			fromImages[i] = c
		} else {
			at[c.ID], fromImages = len(fromImages), append(fromImages, c)
		}
	}
	return fromImages
}

// isFromImage reports whether yurtadm has installed the live object, and no Helm release in use has taken it over. An
// object of the same name may be the user's: a pool's image creates only those that are missing.
func (d *decision) isFromImage(c candidate) bool {
	if namespace, name := helm.ReleaseOf(c.live); name != "" {
		history, isRetired := d.releases[Release{namespace, name}]
		return isRetired && !history.IsInstalledByOthers && name == c.Application
	}
	// An object that has only a name, as many a ServiceAccount, has no field that a manager could own.
	if !slices.ContainsFunc(c.live.GetManagedFields(), func(e metav1.ManagedFieldsEntry) bool {
		return e.Subresource == "" && e.Manager != "kube-controller-manager"
	}) {
		return !c.MaybeNeverInstalled && len(c.live.GetOwnerReferences()) == 0
	}
	return isManagedByYurtadm(c.live, func(entry metav1.ManagedFieldsEntry) bool {
		// yurtadm edits the user's objects too, but never with server-side apply. A chart's namespace is created without it.
		return entry.Operation == metav1.ManagedFieldsOperationApply || c.groupKind() == namespaceKind
	})
}

func isManagedByYurtadm(object metav1.Object, matches func(metav1.ManagedFieldsEntry) bool) bool {
	return slices.ContainsFunc(object.GetManagedFields(), func(entry metav1.ManagedFieldsEntry) bool {
		return entry.Manager == kube.FieldManager && matches(entry)
	})
}

// markOperatorNetworks sets PodNetwork on the owners of a DaemonSet that configures the CNI. It marks their CRDs too,
// because the Kubernetes operator that manages them may be in another application, which then has those CRDs.
func (d *decision) markOperatorNetworks(candidates []candidate) {
	owners, kinds := sets.New[types.UID](), sets.New[schema.GroupKind]()
	for _, set := range lists.Filter(d.daemonSets, configuresCNI) {
		for _, owner := range lists.Filter(set.GetOwnerReferences(), func(owner metav1.OwnerReference) bool { return owner.Kind != daemonKind.Kind }) {
			owners.Insert(owner.UID)
			kinds.Insert(schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).GroupKind())
		}
	}
	for i, c := range candidates {
		if owners.Has(c.live.GetUID()) || c.groupKind() == crdKind && kinds.Has(kindDefinedBy(c.live)) {
			candidates[i].PodNetwork, d.keepReasons[c.ID] = true, reasonPodNetwork
		}
	}
}

// findPodNetworks returns the applications that provide a pod network. Another one would have to take over on each node.
func (d *decision) findPodNetworks(candidates []candidate) sets.Set[string] {
	names := sets.New[string]()
	for _, c := range candidates {
		if c.Application != "" && !d.launched.Has(c.Application) && (c.PodNetwork || configuresCNI(c.live)) {
			names.Insert(c.Application)
		}
	}
	for _, name := range sets.List(names) {
		d.result.keep("application "+name, reasonPodNetwork)
	}
	return names
}

func configuresCNI(object *unstructured.Unstructured) bool {
	volumes, _, _ := unstructured.NestedSlice(object.Object, "spec", "template", "spec", "volumes")
	return slices.ContainsFunc(volumes, func(volume any) bool {
		fields, _ := volume.(map[string]any)
		dir, _, _ := unstructured.NestedString(fields, "hostPath", "path")
		return path.Clean(dir) == cniConfigDir
	})
}

// decideDaemons needs no inventory, because yurtadm applies a UnitedDaemonSet only from an image.
func (d *decision) decideDaemons(listed []candidate, networks sets.Set[string]) {
	for _, daemon := range d.daemons {
		id, what := newID(daemonKind, daemon.Namespace, daemon.Name), "daemon "+daemon.Key()
		origin := lists.Find(listed, func(c *candidate) bool { return c.ID == id })
		switch {
		case d.objectsInUse.has(id) || d.isOfApplicationWithUnknownObjects(id) || origin == nil && !isAppliedWithoutHelm(daemon):
		case origin != nil && networks.Has(origin.Application):
		case isNeededByCluster(id):
			d.result.keep(what, reasonEssential)
		case daemon.BaseTemplate != nil && slices.ContainsFunc(daemon.BaseTemplate.Spec.Volumes, isCNIConfigDir):
			d.result.keep(what, reasonPodNetwork)
		case d.overrides[daemon.Key()] != "":
			d.result.keep(what, d.overrides[daemon.Key()])
		default:
			d.result.Daemons = append(d.result.Daemons, daemon)
		}
	}
}

func isAppliedWithoutHelm(daemon daemons.Daemon) bool {
	_, release := helm.ReleaseOf(daemon)
	return release == "" && isManagedByYurtadm(daemon, func(e metav1.ManagedFieldsEntry) bool { return e.Operation == metav1.ManagedFieldsOperationApply })
}

// IsOptionalImageDaemon reports whether a daemon came from an image, and the cluster can run without it.
func IsOptionalImageDaemon(daemon daemons.Daemon) bool {
	return isAppliedWithoutHelm(daemon) && !isNeededByCluster(newID(daemonKind, daemon.Namespace, daemon.Name))
}

func isCNIConfigDir(v corev1.Volume) bool {
	return v.HostPath != nil && path.Clean(v.HostPath.Path) == cniConfigDir
}

func (d *decision) isOfApplicationWithUnknownObjects(id ID) bool {
	return slices.ContainsFunc(d.inventory.Images, func(img imageContents) bool {
		return slices.ContainsFunc(img.Objects, func(e entry) bool { return e.ID == id && d.appsWithUnknownObjects.Has(e.Application) })
	})
}

// decidePoolApplications needs no inventory, because yurtadm adds a revision only from an image.
func (d *decision) decidePoolApplications() {
	stays := d.daemonsAndPoolAppsInUse.Clone()
	for _, application := range d.applications {
		key := application.Key()
		isListed := slices.ContainsFunc(d.inventory.Images, func(img imageContents) bool { return slices.Contains(img.Components, component{Key: key}) })
		// An application has no revision left once it is uninstalled from the only pool that had it.
		isFromImage := isManagedByYurtadm(application, func(e metav1.ManagedFieldsEntry) bool {
			return isListed && len(application.Spec.Revisions) == 0 || e.FieldsV1 != nil && bytes.Contains(e.FieldsV1.GetRawBytes(), []byte(`"f:revisions"`))
		})
		_, release := helm.ReleaseOf(application)
		switch {
		case d.daemonsAndPoolAppsInUse.Has(key) || d.objectsInUse.has(newID(applicationKind, "", application.Name)) || release != "" || !isFromImage:
			stays.Insert(key)
		case d.overrides[key] != "":
			stays.Insert(key)
			d.result.keep("per-pool application "+application.Name, d.overrides[key])
		default:
			d.result.PoolApplications = append(d.result.PoolApplications, application)
		}
	}
	for _, namespace := range d.poolNamespaces {
		name := namespace.GetLabels()[apps.ApplicationLabel]
		isOwn := isManagedByYurtadm(namespace, func(e metav1.ManagedFieldsEntry) bool { return e.Operation == metav1.ManagedFieldsOperationUpdate })
		if isOwn && !stays.Has(poolapps.New(name).Key()) && namespace.GetDeletionTimestamp() == nil && !d.objectsInUse.has(idOf(namespace)) {
			d.result.namespaces = append(d.result.namespaces, Object{Unstructured: namespace, Application: name})
		}
	}
}

func (d *decision) decideObjects(candidates []candidate) {
	for _, c := range candidates {
		object := Object{Unstructured: c.live, Application: c.Application}
		switch kind := c.groupKind(); {
		case kind == daemonKind || kind == applicationKind: // They are decided already.
		case isNeededByCluster(c.ID) && kind == namespaceKind: // Many charts are in kube-system or default.
		case isNeededByCluster(c.ID):
			d.result.keep(c.String(), reasonEssential)
		case configuresCNI(c.live):
			d.result.keep(c.String(), reasonPodNetwork)
		case d.keepReasons[c.ID] != "":
			d.result.keep(c.String(), d.keepReasons[c.ID])
		case kind == crdKind && d.hasWantedInstance(c.live):
			d.result.keep(c.String(), "an image in use has an object of its kind")
		case kind == namespaceKind:
			d.result.namespaces = append(d.result.namespaces, object)
		default:
			d.result.addUnlessKept(object, cmp.Or(reasonToKeep(c.live), d.reasonToKeepStorage(c.ID)), d.NamedForPruning)
		}
	}
}

func kindDefinedBy(crd *unstructured.Unstructured) schema.GroupKind {
	group, _, _ := unstructured.NestedString(crd.Object, "spec", "group")
	kind, _, _ := unstructured.NestedString(crd.Object, "spec", "names", "kind")
	return schema.GroupKind{Group: group, Kind: kind}
}

func (d *decision) hasWantedInstance(crd *unstructured.Unstructured) bool {
	kind := kindDefinedBy(crd)
	return slices.ContainsFunc(d.objectsInUse.ids.UnsortedList(), func(id ID) bool { return id.groupKind() == kind })
}

// reasonToKeep returns why an object is removed only if --prune-object names it, or "".
func reasonToKeep(object *unstructured.Unstructured) string {
	isKubectlApply := func(e metav1.ManagedFieldsEntry) bool {
		return e.Manager == "kubectl-client-side-apply" || e.Manager == "kubectl" && e.Operation == metav1.ManagedFieldsOperationApply
	}
	switch kind := idOf(object).groupKind(); {
	case kind == claimKind || kind == volumeKind || kind == snapshotKind || kind == snapshotContentKind:
		return "it holds a volume's data"
	case kind == crdKind:
		return "deleting a CRD deletes every object of its kind"
	case object.GetAnnotations()["helm.sh/resource-policy"] == "keep":
		return "it has the annotation helm.sh/resource-policy: keep"
	case slices.ContainsFunc(object.GetManagedFields(), isKubectlApply):
		return "it was also applied with kubectl"
	}
	return ""
}

// decideApplications lists those that have a Helm release, or an object to remove. A script has neither.
func (d *decision) decideApplications(networks sets.Set[string]) {
	names := sets.New[string]()
	for _, object := range lists.Filter(d.result.Objects, func(o Object) bool { return !o.IsNamedForPruning }) {
		names.Insert(object.Application)
	}
	namespaces := map[string]string{}
	for release, history := range d.releases {
		if history.Exists && !history.IsInstalledByOthers {
			names.Insert(release.Name)
			namespaces[release.Name] = max(namespaces[release.Name], release.Namespace)
		}
	}
	for _, name := range sets.List(names.Delete("").Difference(d.launched).Difference(networks)) {
		d.result.Applications = append(d.result.Applications, Application{name, namespaces[name]})
	}
}

// IsCustomResource reports whether an object's API group is not one of Kubernetes' own.
func IsCustomResource(object *unstructured.Unstructured) bool {
	group := object.GroupVersionKind().Group
	return !scheme.Scheme.IsGroupRegistered(group) && group != crdKind.Group && group != "apiregistration.k8s.io"
}
