//go:build e2e

package pools

import (
	"context"
	"debug/elf"
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/plan"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/render"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/retired"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps/objects"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/helm"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/imagetest"
	"github.com/yurtadm/yurtadm/pkg/internal/image/source"
	"github.com/yurtadm/yurtadm/pkg/internal/kube"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/poolapps"
	"github.com/yurtadm/yurtadm/test/kwok"
)

// pruneCluster is a testCluster with a record, whose apply also has the stages for applications and removals.
type pruneCluster struct {
	*testCluster
	// store has the blobs of every image that was built.
	store image.UnionBlobs
	// stored are the roots of the cluster images that the image store lists.
	stored []v1.Descriptor
}

// newPruneCluster has the control plane "plane", and the pools "one" and "two", each with a node of the same name.
func newPruneCluster(t *testing.T) *pruneCluster {
	t.Parallel()
	const agentTag, agentSetting = "1", "10"
	s := &pruneCluster{testCluster: newTestCluster(t, agentImage(agentTag, agentSetting))}
	s.pace.Soak = new(time.Duration(0))
	record := s.current.Record
	record.Spec.Name, record.Spec.Hosts = "shops", []clusterfile.Host{{Address: "cp1", ControlPlane: true}}
	record.HostEntries = []state.HostEntry{{Address: "cp1", Node: "plane", IP: netip.MustParseAddr("10.0.0.11")}}
	first := s.build("", nil)
	s.current.Image, s.current.Blobs, s.current.PinnedImages, record.Image = first.Image, first.Blobs, nil, state.NewImageRef(first.Image)
	require.NoError(t, s.session.StoreRecord(t.Context(), record))
	return s
}

// build returns an image with the daemon agent, and what the Kubefile's lines add.
func (s *pruneCluster) build(kubefile string, files imagetest.Files) *source.ClusterImage {
	all := imagetest.Files{"Kubefile": "FROM scratch\nCONTAINER example.com/till:1 program\n" + kubefile, "program": imagetest.Program(elf.EM_X86_64, "1")}
	maps.Copy(all, files)
	const agentTag, agentSetting = "1", "10"
	built, agent := imagetest.Build(s.T, all.Options(s.T)), agentImage(agentTag, agentSetting)
	// An image supports per-pool applications if one of its manifests contains this CRD's name.
	agent.Manifests[0].YAML += "\n# The test cluster has the CRD poolapplications.apps.yurtadm.io.\n"
	built.Image.Manifests, built.Image.Daemons = append(agent.Manifests, built.Image.Manifests...), append(agent.Daemons, built.Image.Daemons...)
	s.store = append(s.store, built.Blobs)
	return built
}

func (s *pruneCluster) planFor(img *source.ClusterImage, prune bool, named ...string) *steps.Plan {
	s.Helper()
	ctx, p := s.Context(), steps.NewPlan("shops")
	require.NoError(s, s.session.ReadRecord(ctx))
	s.current.Record.Launched, s.current.Blobs = s.session.StoredRecord.Launched, s.store
	desired := s.changed(func(d *state.Desired) { d.Image, d.Record.Image = img.Image, state.NewImageRef(img.Image) })
	names, err := retired.ParseNames(named)
	require.NoError(s, err)
	a := s.newApplier(desired)
	pruner, builder := &Pruner{Applier: a, Prune: prune, NamedForPruning: names, Stored: s.stored}, objects.Builder{Session: s.session, Desired: desired}
	require.NoError(s, pruner.PlanInventory(ctx, p))
	const reinstall = true
	commandHost := &session.Host{Host: state.Host{Observed: state.ObservedHost{IP: netip.MustParseAddr("10.0.0.11"), Facts: &host.Facts{Arch: "amd64"}}}}
	applications, _, err := builder.LoadApplications(ctx, commandHost, reinstall)
	require.NoError(s, err)
	require.NoError(s, builder.PlanAddons(ctx, p, applications, objects.ApplyOptions{Current: s.current}))
	s.planPools(a, p)
	require.NoError(s, applications.Plan(ctx, p, objects.ApplyOptions{}))
	require.NoError(s, pruner.PlanRemovals(ctx, p))
	return p
}

// applyImage returns the plan, and checks that a second one has nothing to do.
func (s *pruneCluster) applyImage(img *source.ClusterImage, prune bool, named ...string) *plan.Summary {
	s.Helper()
	p := s.planFor(img, prune, named...)
	s.Log(p.Summary)
	require.NoError(s, p.Run(s.Context(), s.session.Out))
	left := s.planFor(img, prune, named...).Summary
	require.True(s, left.IsNoOp(), "%s", left)
	return p.Summary
}

// existing returns the names of those of the objects that exist, and are not being deleted.
func (s *pruneCluster) existing(text string) (names []string) {
	s.Helper()
	all, err := kube.Decode(text)
	require.NoError(s, err)
	for _, object := range all {
		if err := s.cluster.Get(s.Context(), client.ObjectKeyFromObject(object), object); !kube.IsNotFoundOrNoMatch(err) && object.GetDeletionTimestamp() == nil {
			require.NoError(s, err)
			names = append(names, object.GetName())
		}
	}
	return names
}

func (s *pruneCluster) createAsUser(text string) {
	all, err := kube.Decode(text)
	require.NoError(s, err)
	for _, object := range all {
		require.NoError(s, s.cluster.Create(s.Context(), object, client.FieldOwner("user")))
	}
}

// awaitPods waits until exactly these nodes have a ready pod of an application.
func (s *pruneCluster) awaitPods(app string, nodes ...string) {
	s.Helper()
	require.EventuallyWithT(s, func(t *assert.CollectT) {
		var pods corev1.PodList
		require.NoError(t, s.cluster.List(s.Context(), &pods, client.MatchingLabels{"app": app}))
		running := lists.Filter(pods.Items, func(pod corev1.Pod) bool { return pod.DeletionTimestamp == nil })
		require.ElementsMatch(t, nodes, lists.Map(running, func(pod corev1.Pod) string { return pod.Spec.NodeName }))
		require.False(t, slices.ContainsFunc(running, func(pod corev1.Pod) bool { return !kwok.PodReady(&pod) }))
	}, time.Minute, 100*time.Millisecond)
}

func objectYAML(apiVersion, kind, namespace, name, rest string) string {
	return fmt.Sprintf("---\n{apiVersion: %s, kind: %s, metadata: {name: %s, namespace: %q}, %s}\n", apiVersion, kind, name, namespace, rest)
}

func podTemplate(app, rest string) string {
	return fmt.Sprintf("template: {metadata: {labels: {app: %s}}, spec: {containers: [{name: main, image: example.com/till:1}], %s}}", app, rest)
}

func daemonObject(name, pod string) string {
	return objectYAML("apps.yurtadm.io/v1alpha1", "UnitedDaemonSet", "default", name, "spec: {strategy: {prePull: false, maxUnavailable: 1, waves: [{upTo: 100%, soak: 0s}]}, "+podTemplate(name, pod)+"}")
}

const claimSpec = "spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}"

var sensorObjects = objectYAML("v1", "ServiceAccount", "default", "sensor", "") + objectYAML("v1", "ConfigMap", "default", "sensor", "data: {a: b}")

// buildSensor returns an image with the daemon sensor and the per-pool application till.
func (s *pruneCluster) buildSensor() *source.ClusterImage {
	return s.build("MANIFEST objects.yaml\nDAEMON sensor.yaml\nAPP --per-pool till local://till.yaml\nLAUNCH till", imagetest.Files{
		"objects.yaml": sensorObjects,
		"sensor.yaml":  daemonObject("sensor", "serviceAccountName: sensor, volumes: [{name: settings, configMap: {name: sensor}}]"),
		"till.yaml": objectYAML("apps/v1", "Deployment", "", "till", "spec: {selector: {matchLabels: {app: till}}, "+podTemplate("till", "")+"}") +
			"{{ if .Values.receipts }}\n" + objectYAML("v1", "PersistentVolumeClaim", "", "receipts", claimSpec) + "{{ end }}",
	})
}

func TestPruneStopsPoolByPoolAndResumes(t *testing.T) {
	s, ctx := newPruneCluster(t), t.Context()
	require.NoError(t, s.cluster.Join(ctx, map[string]string{openyurt.NodePoolLabel: "one"}, "one-b"))
	setValues := func(values clusterfile.PoolValues) {
		s.current.Record.Spec.Pools[0].Values = values
		require.NoError(t, s.session.EditRecord(ctx, func(r *state.Record) { r.Spec.Pools[0].Values = values }))
	}
	setValues(clusterfile.PoolValues{"till": json.RawMessage(`{"receipts":true}`)})
	with, without := s.buildSensor(), s.build("", nil)
	s.applyImage(with, false)
	s.createAsUser(daemonObject("mine", ""))
	everywhere := []string{"plane", "one", "one-b", "two"}
	s.awaitPods("mine", everywhere...)
	require.NoError(t, Upgrade(ctx, s.session, UpgradeOptions{Selection: Selection{Pools: []string{"one"}}, Scope: Scope{Daemon: "mine"}, ContainerImages: map[string]string{"main": "mine:2"}}))

	t.Log("An upgrade of a pool says what keeps running, and a pinned pool keeps its image in use.")
	snapshot, err := readPoolsAndDaemons(ctx, s.session, Scope{})
	require.NoError(t, err)
	_, err = snapshot.selectDaemons("", without.Image)
	require.NoError(t, err)
	require.Contains(t, snapshot.describeNotInImage(snapshot.pools, without.Image)[0], "does not have the daemon sensor, the application till, which keeps running")
	s.current.PinnedImages = map[string]*source.ClusterImage{"two": with}
	require.NotContains(t, s.applyImage(without, true).String(), "no image has")

	t.Log("Without --prune, the plan only names them.")
	s.current.PinnedImages = nil
	summary := s.applyImage(without, false)
	require.False(t, summary.IsDestructive())
	for _, line := range []string{"daemon default/sensor, which no image has, pool by pool", "ServiceAccount/default/sensor, which no image has", "and keep its volumes"} {
		require.Contains(t, summary.String(), line+" (skipped: needs --prune)")
	}
	s.awaitPods("sensor", everywhere...)

	t.Log("A paused pool stops the removal, and nothing is deleted.")
	sensor := daemons.NewReference("default", "sensor")
	pause := func(paused bool) {
		require.NoError(t, sensor.Edit(ctx, s.session.API, func(d daemons.Daemon) error { return d.SetPaused([]daemons.Pool{{Name: "two"}}, paused) }))
	}
	pause(true)
	setValues(nil)
	// The pool one has a budget of one node. Its second pod may only be deleted after the first is gone.
	watcher, err := client.NewWithWatch(s.session.API.RESTConfig(), client.Options{})
	require.NoError(t, err)
	events, err := watcher.Watch(ctx, &corev1.PodList{}, client.MatchingLabels{"app": "sensor"})
	require.NoError(t, err)
	defer events.Stop()
	p := s.planFor(without, true)
	require.True(t, p.Summary.IsDestructive())
	interrupted, cancel := context.WithCancel(ctx)
	done := make(chan error)
	go func() { done <- p.Run(interrupted, s.session.Out) }()
	s.awaitPods("sensor", "plane", "two")
	s.awaitPods("till")
	cancel()
	require.Error(t, <-done)
	var stopped []string
	for gone := 0; gone < 2; {
		event := <-events.ResultChan()
		if pod := event.Object.(*corev1.Pod); pod.DeletionTimestamp != nil {
			stopped = append(stopped, pod.Spec.NodeName)
		}
		if event.Type == watch.Deleted {
			gone++
		}
	}
	require.ElementsMatch(t, []string{"one", "one-b"}, slices.Compact(stopped))
	require.Equal(t, []string{"sensor", "sensor"}, s.existing(sensorObjects))

	t.Log("An apply without --prune does not start it again, but an image that has it does.")
	s.applyImage(without, false)
	s.awaitPods("sensor", "plane", "two")
	pause(false)
	s.awaitPods("sensor", "plane")
	s.applyImage(with, false)
	s.awaitPods("sensor", everywhere...)
	s.awaitTillIn("two")

	t.Log("The removal leaves the user's daemon, and the namespace with a claim.")
	summary = s.applyImage(without, true)
	require.Contains(t, summary.String(), "because it holds a PersistentVolumeClaim: Namespace/till-one.")
	s.awaitPods("sensor")
	s.awaitPods("till")
	s.awaitPods("mine", everywhere...)
	namespaces := objectYAML("v1", "Namespace", "", "till-one", "") + objectYAML("v1", "Namespace", "", "till-two", "")
	require.Equal(t, []string{"till-one", "receipts"}, s.existing(sensorObjects+daemonObject("sensor", "")+namespaces+
		objectYAML("v1", "PersistentVolumeClaim", "till-one", "receipts", "")+objectYAML("apps.yurtadm.io/v1alpha1", "PoolApplication", "", "till", "")))
	var charts corev1.SecretList
	require.NoError(t, s.cluster.List(ctx, &charts, client.InNamespace(poolapps.Namespace), client.HasLabels{apps.ApplicationLabel}))
	require.Empty(t, charts.Items)
	var copies corev1.ConfigMapList
	require.NoError(t, s.cluster.List(ctx, &copies, client.InNamespace("default")))
	require.False(t, slices.ContainsFunc(copies.Items, func(c corev1.ConfigMap) bool { return strings.HasPrefix(c.Name, "sensor") }))
	require.False(t, s.planFor(without, false).Summary.HasDifferences())

	s.applyImage(without, true, "ns/till-one")
	require.Empty(t, s.existing(namespaces))
}

func (s *pruneCluster) awaitTillIn(pool string) {
	s.Helper()
	require.Eventually(s, func() bool {
		return len(s.existing(objectYAML("apps/v1", "Deployment", "till-"+pool, "till", ""))) == 1
	}, time.Minute, 100*time.Millisecond)
}

func TestPruneInWavesOfPoolsDoesNotWaitForAnOfflinePool(t *testing.T) {
	s, ctx := newPruneCluster(t), t.Context()
	with, without := s.buildSensor(), s.build("", nil)
	s.applyImage(with, false)
	s.applyImage(without, false)
	for i := range daemons.MaxSubsetsWithoutLists { // With these, the daemon has a list of pools.
		require.NoError(t, s.session.API.Create(ctx, render.NodePool(clusterfile.Pool{Name: fmt.Sprint("empty-", i)})))
	}
	require.NoError(t, s.cluster.Disconnect(ctx, "one"))
	require.NoError(t, s.cluster.Await(ctx, "the node to be offline", func() error {
		sensor := daemons.NewReference("default", "sensor")
		if err := sensor.Refresh(ctx, s.session.API); err != nil || sensor.Status.Offline == 0 {
			return fmt.Errorf("it is online: %w", err)
		}
		return nil
	}))

	t.Log("With --no-wait, a PoolRollout stops the pods, and nothing is deleted yet.")
	s.poolWaves.Waves, s.noWait = []intstr.IntOrString{intstr.FromInt32(1)}, true
	s.poolWaves.Soak = &metav1.Duration{Duration: 3 * time.Second}
	p := s.planFor(without, true)
	require.True(t, p.Summary.IsDestructive())
	require.Contains(t, p.Summary.String(), "needs "+afterRollouts)
	require.NoError(t, p.Run(ctx, s.session.Out))
	var rollouts apps.PoolRolloutList
	require.NoError(t, s.cluster.List(ctx, &rollouts))
	require.Equal(t, []string{"one", "two"}, rollouts.Items[0].Spec.Pools[:2])
	require.Equal(t, []string{"sensor", "sensor"}, s.existing(sensorObjects))

	require.Eventually(t, func() bool {
		err := s.cluster.Get(ctx, client.ObjectKeyFromObject(&rollouts.Items[0]), &rollouts.Items[0])
		return err == nil && rollouts.Items[0].Status.Phase == apps.PhaseSoaking && rollouts.Items[0].Status.Updated == 1
	}, time.Minute, 100*time.Millisecond)

	s.noWait = false
	s.applyImage(without, true)
	require.Empty(t, s.existing(sensorObjects+daemonObject("sensor", "")))
	require.NoError(t, s.cluster.List(ctx, &rollouts))
	require.Empty(t, rollouts.Items)
	require.NoError(t, s.cluster.Reconnect(ctx, "one"))
	require.Eventually(t, func() bool {
		var pods corev1.PodList
		return s.cluster.List(ctx, &pods) == nil && !slices.ContainsFunc(pods.Items, func(pod corev1.Pod) bool { return pod.Labels["app"] != "" })
	}, time.Minute, 100*time.Millisecond)
}

func TestPruneDeletesOnlyAnImagesObjectsWithoutData(t *testing.T) {
	s, ctx := newPruneCluster(t), t.Context()
	configMap := func(name string) string { return objectYAML("v1", "ConfigMap", "default", name, "data: {a: b}") }
	namespace := func(name string) string {
		return "---\n{apiVersion: v1, kind: Namespace, metadata: {name: " + name + ", labels: {a: b}}}\n"
	}
	crd := objectYAML("apiextensions.k8s.io/v1", "CustomResourceDefinition", "", "scales.example.com", `spec: {group: example.com, scope: Namespaced,
names: {kind: Scale, plural: scales}, versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, properties: {spec: {type: object}}}}}]}`)
	// The ClusterRole stands for one of a newer yurtadm. A ClusterRole whose name starts with "yurtadm" is never pruned.
	manifests := crd + namespace("empty") + namespace("shared") + configMap("dropped") + configMap("replaced") +
		objectYAML("rbac.authorization.k8s.io/v1", "ClusterRole", "", "yurtadm-newer", "rules: []")
	chart := objectYAML("v1", "PersistentVolumeClaim", "shop", "receipts", claimSpec) + objectYAML("v1", "ConfigMap", "shop", "of-chart", "") + configMap("moved")
	plain := objectYAML("example.com/v1", "Scale", "default", "scale", "spec: {}") + objectYAML("apps/v1", "StatefulSet", "default", "db", "spec: {selector: {matchLabels: {app: db}}, "+podTemplate("db", "")+
		", persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete}, volumeClaimTemplates: [{metadata: {name: data}, "+claimSpec+"}]}")
	with := s.build("MANIFEST objects.yaml\nAPP --namespace=shop shop local://shop\nAPP plain local://plain.yaml\nLAUNCH shop plain", imagetest.Files{
		"objects.yaml": manifests, "plain.yaml": plain, "shop/templates/all.yaml": chart, "shop/Chart.yaml": "{apiVersion: v2, name: shop, version: 1.0.0}",
	})
	without := s.build("MANIFEST objects.yaml", imagetest.Files{"objects.yaml": configMap("moved")})
	s.applyImage(with, false)
	require.Eventually(t, func() bool {
		var claim corev1.PersistentVolumeClaim
		return s.cluster.Get(ctx, client.ObjectKey{Namespace: "default", Name: "data-db-0"}, &claim) == nil && len(claim.OwnerReferences) > 0
	}, time.Minute, 100*time.Millisecond)
	require.NoError(t, s.cluster.Delete(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "replaced"}}))
	users := configMap("replaced") + objectYAML("v1", "Secret", "shared", "mine", "")
	s.createAsUser(users)
	s.applyImage(without, false)

	t.Log("A cluster without an inventory has the same plan, as long as the image store has the image.")
	before := s.planFor(without, true).Summary
	require.NoError(t, s.cluster.Delete(ctx, &corev1.ConfigMap{ObjectMeta: render.KubeSystemMeta(retired.InventoryConfigMap)}))
	withoutStore := s.planFor(without, true).Summary.String()
	require.Contains(t, withoutStore, "remove application shop")
	require.NotContains(t, withoutStore, "dropped")
	s.stored = []v1.Descriptor{with.Image.Root}
	require.Equal(t, before, s.applyImage(without, true))
	s.stored = nil

	s.awaitPods("db")
	all := manifests + chart + plain + objectYAML("v1", "Secret", "shared", "mine", "") + objectYAML("v1", "PersistentVolumeClaim", "default", "data-db-0", "") + objectYAML("v1", "Namespace", "", "shop", "")
	require.Equal(t, []string{"scales.example.com", "shared", "replaced", "yurtadm-newer", "receipts", "moved", "mine", "data-db-0", "shop"}, s.existing(all))
	require.Empty(t, s.session.StoredRecord.Launched)
	history, err := helm.ReadHistory(s.session.API, "shop", "shop")
	require.NoError(t, err)
	require.False(t, history.Exists)

	t.Log("Named objects are deleted, but only retired ones.")
	summary := s.applyImage(without, true, "crd/scales.example.com", "PersistentVolumeClaim/shop/receipts", "ConfigMap/default/replaced", "ClusterRole/yurtadm-newer")
	require.Contains(t, summary.String(), "--prune-object configmap/default/replaced has no effect")
	require.Equal(t, []string{"shared", "replaced", "yurtadm-newer", "moved", "mine", "data-db-0"}, s.existing(all))
}
