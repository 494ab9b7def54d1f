package retired

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/discovery"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/helm"
	"github.com/yurtadm/yurtadm/pkg/internal/kube"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

const (
	applied     = "managedFields: [{manager: yurtadm, operation: Apply}]"
	ofChartShop = applied + ", annotations: {meta.helm.sh/release-name: shop, meta.helm.sh/release-namespace: shop}"
)

var north = daemons.Pool{Name: "north"}

// live returns a candidate whose image had it in the namespace shop, or without a namespace.
func live(t *testing.T, origin entry, apiVersion, kind, metadata, rest string) candidate {
	objects, err := kube.Decode(fmt.Sprintf("---\n{apiVersion: %s, kind: %s, metadata: {%s}, %s}", apiVersion, kind, metadata, rest))
	require.NoError(t, err)
	objects[0].SetUID(types.UID(idOf(objects[0]).String()))
	return candidate{entriesOf(objects, origin)[0], objects[0]}
}

func newDaemon(namespace, name, operation string, pod corev1.PodSpec) daemons.Daemon {
	d := daemons.NewReference(namespace, name)
	d.ManagedFields = []metav1.ManagedFieldsEntry{{Manager: kube.FieldManager, Operation: metav1.ManagedFieldsOperationType(operation)}}
	pod.Containers = []corev1.Container{{Name: "main", Image: name + ":1"}}
	d.Spec.Template = &corev1.PodTemplateSpec{Spec: pod}
	d.BaseTemplate = d.Spec.Template
	return d
}

func removed(r *Result) []string {
	return append(lists.Map(r.Daemons, daemons.Daemon.Key), lists.Map(r.Objects, func(o Object) string { return o.ID().String() })...)
}

func TestWhichObjectsAreRemoved(t *testing.T) {
	chart := entry{Application: "shop", ReleaseNamespace: "shop"}
	configMap := func(origin entry, metadata string) candidate {
		return live(t, origin, "v1", "ConfigMap", "name: a, namespace: shop, "+metadata, "")
	}
	const removes, ignores = "removed", "ignored"
	for name, c := range map[string]struct {
		candidate
		prepare func(*Catalog, *observed)
		// want is removes, ignores or a part of the reason to keep it.
		want       string
		canBeNamed bool
	}{
		"an image's":                       {candidate: configMap(entry{}, applied), want: removes},
		"the user's of the same name":      {candidate: configMap(entry{}, "managedFields: [{manager: kubectl-create, operation: Update}]"), want: ignores},
		"the user's that a command edited": {candidate: configMap(entry{}, "managedFields: [{manager: yurtadm, operation: Update}]"), want: ignores},
		"one without fields":               {candidate: configMap(entry{}, ""), want: removes},
		"one without fields, of an image that may never have run": {candidate: configMap(entry{MaybeNeverInstalled: true}, ""), want: ignores},
		"one that kubectl has applied too": {
			candidate: configMap(entry{}, "managedFields: [{manager: yurtadm, operation: Apply}, {manager: kubectl, operation: Apply}]"), want: "kubectl", canBeNamed: true,
		},
		"a chart's":                  {candidate: configMap(chart, ofChartShop), want: removes},
		"one that a chart took over": {candidate: configMap(entry{}, ofChartShop), want: ignores},
		"one of a release that the user installed": {candidate: configMap(chart, ofChartShop), want: ignores, prepare: func(_ *Catalog, o *observed) {
			o.releases[Release{"shop", "shop"}] = helm.History{Exists: true, IsInstalledByOthers: true}
		}},
		"one of an application that only a pool's image has": {candidate: configMap(entry{Application: "b"}, applied), want: ignores, prepare: func(c *Catalog, _ *observed) {
			c.appsWithUnknownObjects.Insert("b")
		}},
		"a cluster-scoped one that moved to a chart in another namespace": {
			candidate: live(t, entry{}, "rbac.authorization.k8s.io/v1", "ClusterRole", "name: a, "+applied, ""), want: ignores,
			prepare: func(c *Catalog, _ *observed) {
				c.objectsInUse.add(ID{"rbac.authorization.k8s.io", "ClusterRole", "other", "a"})
			},
		},
		"a claim": {candidate: live(t, chart, "v1", "PersistentVolumeClaim", "name: a, namespace: shop, "+ofChartShop, ""), want: "data", canBeNamed: true},
		"a CRD":   {candidate: live(t, entry{}, "apiextensions.k8s.io/v1", crdKind.Kind, "name: a.example.com, "+applied, ""), want: "CRD", canBeNamed: true},
		"a CRD that an image uses": {
			candidate: live(t, entry{}, "apiextensions.k8s.io/v1", crdKind.Kind, "name: a.example.com, "+applied, "spec: {group: example.com, names: {kind: A}}"), want: "of its kind",
			prepare: func(c *Catalog, _ *observed) { c.objectsInUse.add(ID{"example.com", "A", "default", "a"}) },
		},
		"a CRD of a newer addon": {candidate: live(t, entry{}, "apiextensions.k8s.io/v1", crdKind.Kind, "name: poolrollouts.apps.yurtadm.io, "+applied, ""), want: reasonEssential},
		"the controller":         {candidate: live(t, entry{}, "apps/v1", "Deployment", "name: yurt-daemon-controller, namespace: kube-system, "+applied, ""), want: reasonEssential},
		"one of a CNI":           {candidate: configMap(entry{Application: "calico", PodNetwork: true}, applied), want: reasonPodNetwork},
		"a DaemonSet that configures the CNI": {
			candidate: live(t, entry{}, "apps/v1", "DaemonSet", "name: a, namespace: shop, "+applied, "spec: {template: {spec: {volumes: [{hostPath: {path: /etc/cni/net.d/}}]}}}"), want: reasonPodNetwork,
		},
	} {
		t.Run(name, func(t *testing.T) {
			catalog, o := newCatalog(&state.Record{}), &observed{candidates: []candidate{c.candidate}, releases: map[Release]helm.History{{"shop", "shop"}: {Exists: true}}}
			if c.prepare != nil {
				c.prepare(catalog, o)
			}
			result := catalog.decide(o, Options{})
			require.Equal(t, c.want == removes, len(result.Objects) == 1)
			if c.want == removes || c.want == ignores {
				require.Empty(t, result.Kept)
			} else {
				require.Contains(t, result.Kept[0].Reason, c.want)
			}
			named := catalog.decide(o, Options{NamedForPruning: []Name{idOf(c.live).name()}})
			require.Equal(t, c.want == removes || c.canBeNamed, len(named.Objects) == 1)
		})
	}
}

func TestOnlyAnImagesOptionalDaemonsAreRemoved(t *testing.T) {
	catalog := newCatalog(&state.Record{})
	catalog.objectsInUse.add(newID(daemonKind, "shop", "shipped"))
	cni := corev1.PodSpec{Volumes: []corev1.Volume{{VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: cniConfigDir}}}}}
	result := catalog.decide(&observed{daemons: []daemons.Daemon{
		newDaemon("shop", "shipped", "Apply", corev1.PodSpec{}), newDaemon("shop", "dropped", "Apply", corev1.PodSpec{}), newDaemon("shop", "mine", "Update", corev1.PodSpec{}),
		newDaemon("kube-system", "pod-network", "Apply", corev1.PodSpec{}), newDaemon("shop", "flannel", "Apply", cni),
	}}, Options{})
	require.Equal(t, []string{"shop/dropped"}, removed(result))
	require.Equal(t, []Kept{{What: "daemon kube-system/pod-network", Reason: reasonEssential}, {What: "daemon shop/flannel", Reason: reasonPodNetwork}}, result.Kept)
}

func TestAnOverrideFromAnImageKeepsOnlyThatImagesObjects(t *testing.T) {
	ofOne, ofTwo := live(t, entry{}, "v1", "Service", "name: one, namespace: shop, "+applied, ""), live(t, entry{}, "v1", "Service", "name: two, namespace: shop, "+applied, "")
	catalog := newCatalog(&state.Record{PinnedPools: []state.PinnedVersions{{Name: north.Name, Daemons: []string{"shop/agent"}}}})
	catalog.inventory.add(
		imageContents{Digest: "one", Components: []component{{Key: "shop/agent", Version: "1"}},
			Objects: []entry{ofOne.entry}},
		imageContents{Digest: "two", Components: []component{{Key: "shop/agent", Version: "2"}},
			Objects: []entry{ofTwo.entry}},
	)
	agent := newDaemon("shop", "agent", "Apply", corev1.PodSpec{})
	o := &observed{pools: []daemons.Pool{north}, daemons: []daemons.Daemon{agent}, candidates: []candidate{ofOne, ofTwo}}
	require.NoError(t, agent.SetImage(north, "main", "agent:2"))
	require.Equal(t, []string{"shop/agent", "Service/shop/one", "Service/shop/two"}, removed(catalog.decide(o, Options{})), "--set has no image")

	_, err := agent.Pin(north, agent.BaseTemplate, nil)
	require.NoError(t, err)
	require.Equal(t, []string{"Service/shop/two"}, removed(catalog.decide(o, Options{})))
}

func TestAnOfflineNodeKeepsThePermissionsOfItsRevision(t *testing.T) {
	const rbac = "rbac.authorization.k8s.io/v1"
	catalog, agent := newCatalog(&state.Record{}), newDaemon("shop", "agent", "Apply", corev1.PodSpec{ServiceAccountName: "old"})
	catalog.objectsInUse.add(newID(daemonKind, "shop", "agent"))
	catalog.daemonsAndPoolAppsInUse.Insert(agent.Key())
	o := &observed{daemons: []daemons.Daemon{agent}, candidates: []candidate{
		live(t, entry{}, "v1", "ServiceAccount", "name: old, namespace: shop", ""),
		live(t, entry{}, rbac, "ClusterRole", "name: old, "+applied, ""),
		live(t, entry{}, rbac, "ClusterRoleBinding", "name: old, "+applied, "roleRef: {kind: ClusterRole, name: old}, subjects: [{kind: ServiceAccount, namespace: shop, name: old}]"),
	}}
	require.Len(t, catalog.decide(o, Options{BeforeRollouts: true}).Objects, 3)
	require.Empty(t, catalog.decide(o, Options{}).Objects, "the rollout has not replaced the template")
	agent.Status.Offline = 1
	require.Empty(t, catalog.decide(o, Options{BeforeRollouts: true}).Objects)

	// Nodes still run the old template.
	o.running = map[string][]*corev1.PodTemplateSpec{agent.Key(): {agent.BaseTemplate.DeepCopy()}}
	agent.BaseTemplate.Spec.ServiceAccountName = "new"
	require.Empty(t, catalog.decide(o, Options{}).Objects)
	o.running = nil
	require.Len(t, catalog.decide(o, Options{}).Objects, 3)
}

func TestAPodNetworkInAManifestKeepsWhatItUses(t *testing.T) {
	const rbac = "rbac.authorization.k8s.io/v1"
	o := &observed{candidates: []candidate{
		live(t, entry{}, "v1", "ServiceAccount", "name: flannel, namespace: shop", ""),
		live(t, entry{}, "v1", "ConfigMap", "name: flannel, namespace: shop, "+applied, ""),
		live(t, entry{}, "v1", "ConfigMap", "name: unused, namespace: shop, "+applied, ""),
		live(t, entry{}, rbac, "ClusterRole", "name: flannel, "+applied, ""),
		live(t, entry{}, rbac, "ClusterRoleBinding", "name: flannel, "+applied, "roleRef: {kind: ClusterRole, name: flannel}, subjects: [{kind: ServiceAccount, namespace: shop, name: flannel}]"),
		live(t, entry{}, "apps/v1", "DaemonSet", "name: flannel, namespace: shop, "+applied,
			"spec: {template: {spec: {serviceAccountName: flannel, volumes: [{name: a, hostPath: {path: /etc/cni/net.d}}, {name: b, configMap: {name: flannel}}]}}}"),
	}}
	require.Equal(t, []string{"ConfigMap/shop/unused"}, removed(newCatalog(&state.Record{}).decide(o, Options{})))
}

func TestANamespaceIsRemovedOnlyIfNothingRemainsInIt(t *testing.T) {
	inside := func(kind, name string, owners ...metav1.OwnerReference) metav1.PartialObjectMetadata {
		return metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{Kind: kind}, ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name), OwnerReferences: owners}}
	}
	contents := map[string][]metav1.PartialObjectMetadata{
		"empty": {inside("ServiceAccount", "default"), inside("Pod", "web", metav1.OwnerReference{})},
		"data":  {inside(claimKind.Kind, "db", metav1.OwnerReference{})}, "users": {inside("Secret", "mine")}, "named": {inside("Secret", "mine")},
	}
	namespaced := []schema.GroupVersionKind{{Group: "apps", Version: "v1", Kind: "ReplicaSet"}}
	contents["empty"] = append(contents["empty"], withoutClusterScopedOwners(inside("Pod", "api", metav1.OwnerReference{APIVersion: "apps/v1", Kind: "ReplicaSet"}), namespaced))
	contents["tenant"] = append(contents["tenant"], withoutClusterScopedOwners(inside("Secret", "key", metav1.OwnerReference{APIVersion: "example.com/v1", Kind: "Tenant"}), namespaced))
	result := &Result{}
	for _, name := range sets.List(sets.KeySet(contents)) {
		result.namespaces = append(result.namespaces, Object{Unstructured: live(t, entry{}, "v1", "Namespace", "name: "+name, "").live})
	}
	named, err := ParseNames([]string{"NS/named"})
	require.NoError(t, err)
	result.decideNamespaces(contents, named)
	require.Equal(t, []string{"Namespace/empty", "Namespace/named"}, removed(result))
}

func TestAnObjectThatWasCreatedAgainIsNotConfirmed(t *testing.T) {
	result := func(uid types.UID) *Result {
		object := &unstructured.Unstructured{}
		object.SetUID(uid)
		return &Result{Objects: []Object{{Unstructured: object}}, Daemons: []daemons.Daemon{{UnitedDaemonSet: &apps.UnitedDaemonSet{ObjectMeta: metav1.ObjectMeta{UID: uid}}}}}
	}
	require.False(t, result("a").Intersect(result("a")).IsEmpty())
	require.True(t, result("b").Intersect(result("a")).IsEmpty())
}

func TestMalformedNamesAreRejected(t *testing.T) {
	for _, text := range []string{"", "receipts", "pvc//receipts", "pvc/a/b/c"} {
		_, err := ParseNames([]string{text})
		require.ErrorContains(t, err, "KIND/NAMESPACE/NAME", text)
	}
}

func TestTheInventoryKeepsOnlyWhatIsStillNeeded(t *testing.T) {
	wanted, left, gone := entry{ID: ID{Name: "wanted"}}, entry{ID: ID{Name: "left"}}, entry{ID: ID{Name: "gone"}}
	var i inventory
	for n := range 100 {
		i.add(imageContents{Digest: fmt.Sprint(n), Objects: []entry{wanted, left, gone}})
	}
	i.add(imageContents{Digest: "current", Objects: []entry{wanted}})
	var inUse, inStore sets.Set[string] = sets.New("current"), nil
	i.compact(inUse, inStore, func(e entry) bool { return e == gone }, func(e entry) bool { return e == wanted })
	data, err := i.encode()
	require.NoError(t, err)
	i, err = decodeInventory(data)
	require.NoError(t, err)
	require.Equal(t, []imageContents{{Digest: "99", Objects: []entry{left}}, {Digest: "current", Objects: []entry{wanted}}}, i.Images)

	_, err = decodeInventory(data[:len(data)/2])
	require.ErrorContains(t, err, "is corrupt")
}

func TestANamespaceIsKeptIfDiscoveryFails(t *testing.T) {
	result := &Result{discoveryErr: &discovery.ErrGroupDiscoveryFailed{Groups: map[schema.GroupVersion]error{{Group: "example.com", Version: "v1"}: nil}}}
	for _, name := range []string{"shop", "named"} {
		result.namespaces = append(result.namespaces, Object{Unstructured: live(t, entry{}, "v1", "Namespace", "name: "+name, "").live})
	}
	result.decideNamespaces(nil, []Name{"namespace/named"})
	require.Equal(t, []string{"Namespace/named"}, removed(result))
	require.Contains(t, result.Kept[0].Reason, "discovery failed for example.com/v1")
}

func TestAWorkloadThatStaysKeepsWhatItReferences(t *testing.T) {
	deployment := func(name string) candidate {
		return live(t, entry{}, "apps/v1", "Deployment", "name: "+name+", namespace: shop, "+applied, "spec: {template: {spec: {imagePullSecrets: [{name: "+name+"}]}}}")
	}
	secret := func(name string) candidate {
		return live(t, entry{}, "v1", "Secret", "name: "+name+", namespace: shop, "+applied, "")
	}
	old := deployment("old")
	oldPod := live(t, entry{}, "v1", "Pod", "name: old, namespace: shop, ownerReferences: [{uid: Deployment/shop/old, controller: true}]", "spec: {imagePullSecrets: [{name: old}]}")
	barePod := live(t, entry{}, "v1", "Pod", "name: bare, namespace: shop", "spec: {imagePullSecrets: [{name: bare}]}")
	result := newCatalog(&state.Record{}).decide(&observed{
		candidates: []candidate{secret("mine"), secret("bare"), secret("old"), old},
		workloads:  kube.Objects{deployment("mine").live, old.live, oldPod.live, barePod.live},
	}, Options{})
	require.Equal(t, []string{"Secret/shop/old", "Deployment/shop/old"}, removed(result))
	require.Equal(t, []Kept{
		{What: "Secret/shop/mine", Reason: "Deployment/shop/mine still uses it"}, {What: "Secret/shop/bare", Reason: "Pod/shop/bare still uses it"},
	}, result.Kept)
}

func TestSnapshotsAndStorageInUseStayUnlessNamed(t *testing.T) {
	const storage = "storage.k8s.io/v1"
	o := &observed{candidates: []candidate{
		live(t, entry{}, storage, "StorageClass", "name: unused, "+applied, ""),
		live(t, entry{}, storage, "StorageClass", "name: fast, "+applied, ""),
		live(t, entry{}, storage, "CSIDriver", "name: disk, "+applied, ""),
		live(t, entry{}, "snapshot.storage.k8s.io/v1", "VolumeSnapshot", "name: a, namespace: shop, "+applied, ""),
	}}
	o.claims.Items = []corev1.PersistentVolumeClaim{{Spec: corev1.PersistentVolumeClaimSpec{StorageClassName: new("fast")}}}
	o.volumes.Items = make([]corev1.PersistentVolume, 1)
	o.volumes.Items[0].Spec.CSI = &corev1.CSIPersistentVolumeSource{Driver: "disk"}
	catalog := newCatalog(&state.Record{})
	require.Equal(t, []string{"StorageClass/unused"}, removed(catalog.decide(o, Options{})))
	require.Len(t, catalog.decide(o, Options{NamedForPruning: []Name{"storageclass/fast", "csidriver/disk", "volumesnapshot/shop/a"}}).Objects, 4)
}

func TestAPodNetworkThatAnOperatorInstallsIsKept(t *testing.T) {
	operator := entry{Application: "operator"}
	o := &observed{candidates: []candidate{
		live(t, operator, "apiextensions.k8s.io/v1", crdKind.Kind, "name: installations.example.com, "+applied, "spec: {group: example.com, names: {kind: Installation}}"),
		live(t, operator, "apps/v1", "Deployment", "name: operator, namespace: shop, "+applied, ""),
		live(t, entry{Application: "network"}, "example.com/v1", "Installation", "name: main, "+applied, ""),
	}}
	catalog := newCatalog(&state.Record{})
	require.Len(t, catalog.decide(o, Options{}).Objects, 2)
	o.daemonSets = kube.Objects{live(t, entry{}, "apps/v1", "DaemonSet", "name: node, ownerReferences: [{apiVersion: example.com/v1, kind: Installation, uid: Installation/main}]",
		"spec: {template: {spec: {volumes: [{hostPath: {path: /etc/cni/net.d}}]}}}").live}
	require.True(t, catalog.decide(o, Options{}).IsEmpty())
}
