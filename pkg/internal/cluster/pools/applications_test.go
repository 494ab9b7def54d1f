//go:build e2e

package pools

import (
	"cmp"
	"context"
	"debug/elf"
	"encoding/json"
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/plan"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/image/imagetest"
	"github.com/yurtadm/yurtadm/pkg/internal/image/source"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/poolapps"
	"github.com/yurtadm/yurtadm/pkg/internal/rolloutpolicy"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
	"github.com/yurtadm/yurtadm/test/kwok"
)

var applicationPools = flag.Int("application-pools", 10, "how many pools TestAnApplicationIsUpgradedInManyPools adds")

// tillImage has a daemon named agent, and the per-pool application till, which has one workload of each kind.
// The tags also control the simulated pods: "2-slow-3s" is ready after 3 seconds, "missing" cannot be pulled, and
// "crash" is in a crash loop.
func tillImage(t *testing.T, agentTag, tillTag string) *source.ClusterImage {
	workload := func(kind, extra string) string {
		return fmt.Sprintf(`---
apiVersion: apps/v1
kind: %s
metadata: {name: %s}
spec:
  %s
  selector: {matchLabels: {app: %[2]s}}
  template:
    metadata: {labels: {app: %[2]s}}
    spec:
      containers:
      - name: till
        image: example.com/till
        env: [{name: GREETING, value: "{{ .Values.greeting }} from {{ .Values.yurtadm.pool.name }}"}]
`, kind, strings.ToLower(kind), extra)
	}
	built := imagetest.Build(t, imagetest.Files{
		"Kubefile": "FROM scratch\nCONTAINER example.com/till:" + tillTag + " program\n" +
			"APP --per-pool --pool-selector=kind!=office --values=values.yaml till local://till.yaml\nLAUNCH till",
		"program":     imagetest.Program(elf.EM_X86_64, tillTag),
		"values.yaml": "greeting: hello",
		"till.yaml": workload("Deployment", "") + workload("StatefulSet", "serviceName: till") + workload("DaemonSet", "") + `---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: receipts}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}}
{{ with .Values.port }}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: extra}}
---
{apiVersion: v1, kind: Service, metadata: {name: till}, spec: {type: {{ . }}, ports: [{port: 80}]}}
{{ end }}`,
	}.Options(t))
	const agentSetting = "10"
	agent := agentImage(agentTag, agentSetting)
	built.Image.Manifests, built.Image.Daemons = agent.Manifests, agent.Daemons
	// yurtadm assumes that an image has a CRD if its manifests mention the name.
	built.Image.Manifests[0].YAML += "\n# The test cluster has the CRD poolapplications.apps.yurtadm.io.\n"
	return built
}

func (s *testCluster) applyTill(tillTag string) error {
	img := tillImage(s.T, "1", tillTag)
	return s.plan(s.changed(func(d *state.Desired) { d.Image, d.Blobs, d.PinnedImages = img.Image, img.Blobs, nil })).Run(s.Context(), s.session.Out)
}

// awaitTill waits until a pool has three pods, all ready, on the node named like it, and with this version and greeting.
// It returns their UIDs.
func (s *testCluster) awaitTill(pool, tag, greeting string) (uids []string) {
	s.Helper()
	require.EventuallyWithT(s, func(t *assert.CollectT) {
		var pods corev1.PodList
		require.NoError(t, s.cluster.List(s.Context(), &pods, client.InNamespace("till-"+pool)))
		require.Equal(t, slices.Repeat([]string{fmt.Sprint(tag, " ", greeting, " from ", pool, " on ", pool, " true")}, 3), lists.Map(pods.Items, func(pod corev1.Pod) string {
			c := pod.Spec.Containers[0]
			if len(c.Env) == 0 {
				return pod.Name
			}
			return fmt.Sprint(apps.Version(&corev1.PodTemplateSpec{Spec: pod.Spec}), " ", c.Env[0].Value, " on ", pod.Spec.NodeName, " ", kwok.PodReady(&pod))
		}))
		uids = lists.Map(pods.Items, func(pod corev1.Pod) string { return string(pod.UID) })
	}, 90*time.Second, 100*time.Millisecond)
	return uids
}

func (s *testCluster) tillRollouts(pools ...string) *Rollouts {
	s.Helper()
	rollouts, err := FindRollouts(s.Context(), s.session, Selection{Pools: pools}, Scope{Application: "till"})
	require.NoError(s, err)
	return rollouts
}

func (s *testCluster) addShop(name string) {
	require.NoError(s, Create(s.Context(), s.session, clusterfile.Pool{Name: name}))
	require.NoError(s, s.cluster.Join(s.Context(), map[string]string{openyurt.NodePoolLabel: name}, name))
}

// newShopCluster has till 1 in the pools one and two. Pool one has a greeting of its own.
func newShopCluster(t *testing.T) *testCluster {
	t.Parallel()
	const agentTag, agentSetting = "1", "10"
	s := newTestCluster(t, agentImage(agentTag, agentSetting))
	s.pace.Soak = new(time.Duration(0))
	s.current.Record.Spec.Pools[0].Values = clusterfile.PoolValues{"till": json.RawMessage(`{"greeting":"moin"}`)}
	require.NoError(t, s.applyTill("1"))
	return s
}

func TestEachPoolRunsItsOwnRelease(t *testing.T) {
	s, ctx := newShopCluster(t), t.Context()
	s.awaitTill("one", "1", "moin")
	untouched := s.awaitTill("two", "1", "hello")
	require.Empty(t, s.plan(s.current).Summary.Changes)

	const lastGoodRevision, noWait = 0, false
	t.Log("A pool is upgraded after its daemon, and rolled back, while the other keeps its pods.")
	s.apply(func(d *state.Desired) {
		d.PinnedImages = map[string]*source.ClusterImage{"one": tillImage(t, "2-slow-3s", "2")}
	})
	s.awaitTill("one", "2", "moin")
	var release apps.PoolRelease
	require.NoError(t, s.cluster.Get(ctx, client.ObjectKey{Name: "till.one"}, &release))
	require.GreaterOrEqual(t, release.Status.Installed.StartedAt.Sub(s.pods()["one"].CreationTimestamp.Time), 3*time.Second)
	require.NoError(t, s.tillRollouts("one").Undo(ctx, lastGoodRevision, noWait))
	before := s.awaitTill("one", "1", "moin")
	history, err := s.tillRollouts("one").History(ctx)
	require.NoError(t, err)
	require.Equal(t, []string{apps.NoRevision, "2", "1"}, lists.Map(history, func(r Revision) string { return r.Version }))

	t.Log("No pod stops for an image that cannot be pulled.")
	blocked := s.changed(func(d *state.Desired) {
		d.PinnedImages = map[string]*source.ClusterImage{"one": tillImage(t, "2-slow-3s", "missing")}
	})
	require.ErrorContains(t, s.plan(blocked).Run(ctx, s.session.Out), "(Blocked): the images cannot be pulled on one")
	require.NoError(t, s.tillRollouts("one").Undo(ctx, lastGoodRevision, noWait))
	require.Equal(t, before, s.awaitTill("one", "1", "moin"))
	require.Equal(t, untouched, s.awaitTill("two", "1", "hello"))

	t.Log("apply changes a pool's values, and restores their Secret, without which nothing changes.")
	s.apply(func(d *state.Desired) {
		d.PinnedImages, d.Record.Spec.Pools[0].Values = map[string]*source.ClusterImage{"one": tillImage(t, "2-slow-3s", "1")}, clusterfile.PoolValues{"till": json.RawMessage(`{"greeting":"servus"}`)}
	})
	before = s.awaitTill("one", "1", "servus")
	require.NoError(t, s.cluster.Delete(ctx, poolapps.ValuesSecret("one")))
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		require.ErrorContains(t, s.tillRollouts("one").Wait(ctx), "with the pool's values was deleted")
	}, time.Minute, time.Second)
	s.apply(func(*state.Desired) {})
	require.Equal(t, before, s.awaitTill("one", "1", "servus"))

	t.Log("A PoolApplication that was deleted is created again, and no pod restarts.")
	require.NoError(t, s.cluster.Delete(ctx, poolapps.New("till").PoolApplication))
	s.apply(func(*state.Desired) {})
	require.NoError(t, s.tillRollouts("one", "two").Wait(ctx))
	require.Equal(t, slices.Concat(before, untouched), slices.Concat(s.awaitTill("one", "1", "servus"), s.awaitTill("two", "1", "hello")))

	t.Log("A deleted workload is created again.")
	require.NoError(t, s.cluster.Delete(ctx, &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: "till-two", Name: "deployment"}}))
	require.Eventually(t, func() bool { return !slices.Equal(untouched, s.awaitTill("two", "1", "hello")) }, time.Minute, time.Second)
}

func TestAnApplicationFollowsThePoolsAndKeepsTheirVolumes(t *testing.T) {
	s, ctx := newShopCluster(t), t.Context()
	s.addShop("three")
	s.awaitTill("three", "1", "hello")

	t.Log("A namespace that is someone else's is left alone.")
	require.NoError(t, s.cluster.Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "till-four"}}))
	s.addShop("four")
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		require.ErrorContains(t, s.tillRollouts("four").Wait(ctx), "the namespace till-four exists, and yurtadm did not create it")
	}, time.Minute, time.Second)

	t.Log("A node that moves to another pool loses the pods of its old one.")
	require.NoError(t, s.cluster.MoveToPool(ctx, "four", "three"))
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		var pods corev1.PodList
		require.NoError(t, s.cluster.List(ctx, &pods, client.InNamespace("till-three"), client.MatchingFields{"spec.nodeName": "three"}))
		require.Empty(t, pods.Items)
	}, time.Minute, time.Second)

	t.Log("apply names an uninstall as destructive. A claim survives the object that owns it.")
	relabelled := s.plan(s.changed(func(d *state.Desired) { d.Record.Spec.Pools[1].Labels = map[string]string{"kind": "office"} })).Summary.Changes
	require.Equal(t, []plan.Change{{Pool: "two", ID: stepid.UninstallPoolApplication, Action: "uninstall application till from pool two, and keep its volumes", Destructive: true}}, relabelled)
	var owner appsv1.Deployment
	var owned corev1.PersistentVolumeClaim
	require.NoError(t, s.cluster.Get(ctx, client.ObjectKey{Namespace: "till-two", Name: "deployment"}, &owner))
	require.NoError(t, s.cluster.Get(ctx, client.ObjectKey{Namespace: "till-two", Name: "receipts"}, &owned))
	owned.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "Deployment", Name: owner.Name, UID: owner.UID}}
	require.NoError(t, s.cluster.Update(ctx, &owned))

	t.Log("A pool that the selector no longer matches loses the workloads, as does a deleted one.")
	require.NoError(t, Create(ctx, s.session, clusterfile.Pool{Name: "two", Labels: map[string]string{"kind": "office"}}))
	require.NoError(t, s.tillRollouts("two").Wait(ctx))
	require.NoError(t, s.cluster.DeleteNodes(ctx, "three", "four"))
	for _, pool := range []string{"three", "four"} {
		require.NoError(t, Delete(ctx, s.session, pool))
	}
	for _, namespace := range []string{"till-two", "till-three"} {
		var deployments appsv1.DeploymentList
		require.NoError(t, s.cluster.List(ctx, &deployments, client.InNamespace(namespace)))
		require.Empty(t, deployments.Items)
		var claim corev1.PersistentVolumeClaim
		require.NoError(t, s.cluster.Get(ctx, client.ObjectKey{Namespace: namespace, Name: "receipts"}, &claim))
		require.Nil(t, claim.DeletionTimestamp)
	}
	var foreign corev1.Namespace
	require.NoError(t, s.cluster.Get(ctx, client.ObjectKey{Name: "till-four"}, &foreign))
	require.Nil(t, foreign.DeletionTimestamp)
	s.awaitTill("one", "1", "moin")
}

func TestApplicationsMoveInPoolWavesWhileTheControllerIsKilled(t *testing.T) {
	s, ctx := newShopCluster(t), t.Context()
	s.pace.Soak = new(3 * time.Second)
	killing, stop := context.WithCancel(ctx)
	killed := make(chan error)
	go func() {
		for delay := 0; ; delay++ {
			select {
			case <-killing.Done():
				killed <- nil
				return
			case <-time.After(time.Duration(2+delay%4) * time.Second):
			}
			if err := cmp.Or(s.cluster.KillController(ctx), s.cluster.StartController(ctx)); err != nil {
				killed <- err
				return
			}
		}
	}()
	defer func() {
		stop()
		require.NoError(t, <-killed)
	}()

	untouched := s.awaitTill("two", "1", "hello")
	s.poolWaves = rolloutpolicy.PoolWaves{Waves: []intstr.IntOrString{intstr.FromInt32(1)}, RollBack: new(true)}
	require.ErrorContains(t, s.applyTill("crash"), "(RolledBack): 1 pool failed in wave 1 of 2, such as one (till: pod ")
	s.awaitTill("one", "1", "moin")
	require.Equal(t, untouched, s.awaitTill("two", "1", "hello"))

	t.Log("An offline pool is skipped, and catches up.")
	s.current.Record.ApplyStartTime = new(metav1.Now()) // As after any apply that has failed.
	require.NoError(t, s.cluster.Disconnect(ctx, "one"))
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		all, err := poolapps.List(ctx, s.session.API)
		require.NoError(t, err)
		require.EqualValues(t, 1, all[0].SubsetStatus(daemons.Pool{Name: "one"}).Offline)
	}, time.Minute, time.Second)
	require.NoError(t, s.applyTill("2"))
	s.awaitTill("two", "2", "hello")
	require.NoError(t, s.cluster.Reconnect(ctx, "one"))
	s.awaitTill("one", "2", "moin")
}

func TestAnApplicationIsUpgradedInManyPools(t *testing.T) {
	s, ctx := newShopCluster(t), t.Context()
	for i := range *applicationPools {
		name := fmt.Sprint("shop-", i)
		s.addShop(name)
		s.current.Record.EnsurePool(name)
	}
	s.awaitTill(fmt.Sprint("shop-", *applicationPools-1), "1", "hello")
	require.NoError(t, s.tillRollouts().Wait(ctx))

	before, err := s.cluster.Usage(kwok.Controller)
	require.NoError(t, err)
	start := time.Now()
	s.poolWaves = rolloutpolicy.PoolWaves{Waves: []intstr.IntOrString{intstr.FromInt32(1)}}
	require.NoError(t, s.applyTill("2"))
	after, err := s.cluster.Usage(kwok.Controller)
	require.NoError(t, err)
	t.Logf("%d pools took %.0f s. The controller used %.0f s of CPU, and at most %d MiB.",
		*applicationPools+2, time.Since(start).Seconds(), (after.CPU - before.CPU).Seconds(), after.PeakMemory>>20)
	for _, pool := range s.current.Record.Spec.Pools[1:] {
		s.awaitTill(pool.Name, "2", "hello")
	}
}

func TestBadValuesStopInTheFirstWave(t *testing.T) {
	s := newShopCluster(t)
	untouched := s.awaitTill("two", "1", "hello")
	s.poolWaves = rolloutpolicy.PoolWaves{Waves: []intstr.IntOrString{intstr.FromInt32(1)}}
	// The template uses port as the Service's type. This one is invalid, and stands for a secret that must not leak.
	err := s.plan(s.changed(func(d *state.Desired) {
		for i := range d.Record.Spec.Pools {
			d.Record.Spec.Pools[i].Values = clusterfile.PoolValues{"till": json.RawMessage(`{"greeting":"hi","port":"hunter2"}`)}
		}
	})).Run(t.Context(), s.session.Out)
	require.ErrorContains(t, err, "1 pool failed in wave 1 of 2, such as one")
	require.NotContains(t, err.Error(), "hunter2")
	require.Equal(t, untouched, s.awaitTill("two", "1", "hello"))

	t.Log("What only the failed upgrade has created is deleted by the next.")
	extra := client.ObjectKey{Namespace: "till-one", Name: "extra"}
	require.NoError(t, s.cluster.Get(t.Context(), extra, &corev1.ConfigMap{}))
	s.current.Record.ApplyStartTime = new(metav1.Now())
	s.apply(func(d *state.Desired) { d.Record.Spec.Pools[0].Values, d.Record.Spec.Pools[1].Values = nil, nil })
	s.awaitTill("one", "1", "hello")
	require.True(t, apierrors.IsNotFound(s.cluster.Get(t.Context(), extra, &corev1.ConfigMap{})))
}
