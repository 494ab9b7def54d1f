//go:build e2e

package pools

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	kubeproxy "k8s.io/kube-proxy/config/v1alpha1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
	"github.com/yurtadm/yurtadm/pkg/internal/addon"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/plan"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/render"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps/objects"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons/settings"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/source"
	"github.com/yurtadm/yurtadm/pkg/internal/kube"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/rolloutpolicy"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
	"github.com/yurtadm/yurtadm/test/kwok"
)

// testCluster is a real control plane with three nodes: "plane" without a pool, "one" in pool one, and "two"
// in pool two.
type testCluster struct {
	*testing.T
	cluster *kwok.Cluster
	session *session.Session
	current *state.Desired
	// These are the flags of the next apply.
	pace                   daemons.Pace
	poolWaves              rolloutpolicy.PoolWaves
	noWait, forceConflicts bool
}

// newTestCluster installs an image as an earlier yurtadm did, with pods that read the original ConfigMaps and Secrets,
// and pins the pool two to it. agentImage(tag, price) is an image with one daemon, whose settings contain the price.
func newTestCluster(t *testing.T, img *image.Image) *testCluster {
	cluster, err := kwok.Start(t.Context(), kwok.Options{})
	require.NoError(t, err)
	t.Cleanup(func() {
		cluster.Stop()
		require.NoError(t, os.RemoveAll(cluster.Dir))
	})
	// The controller runs as a process here, so apply would wait forever for its Deployment's pods.
	require.NoError(t, cluster.Delete(t.Context(), &appsv1.Deployment{ObjectMeta: render.KubeSystemMeta(addon.Name)}))
	s := &testCluster{T: t, cluster: cluster}
	s.session, err = session.Open(t.Context(), session.Home(t.TempDir()), session.ClusterSelection{Kubeconfig: cluster.Kubeconfig}, ui.NewProgress(t.Output(), ui.Options{}))
	require.NoError(t, err)

	spec := &clusterfile.Cluster{Pools: []clusterfile.Pool{{Name: "one"}, {Name: "two"}}}
	spec.Default()
	spec.ServiceSubnet = s.serviceRange()
	s.current = &state.Desired{Record: &state.Record{Spec: spec}, Image: img, PinnedImages: map[string]*source.ClusterImage{"two": {Image: img}}}
	proxy, err := render.KubeProxyConfig(spec)
	require.NoError(t, err)
	own, err := s.session.API.ToUnstructured(proxy, render.NodePool(spec.Pools[0]), render.NodePool(spec.Pools[1]))
	require.NoError(t, err)
	shipped, err := kube.Decode(img.Manifests[0].YAML + "\n" + img.Daemons[0].YAML)
	require.NoError(t, err)
	require.NoError(t, s.session.API.ApplyAll(t.Context(), slices.Concat(own, shipped)))
	require.NoError(t, cluster.Join(t.Context(), nil, "plane"))
	for _, pool := range spec.Pools {
		require.NoError(t, cluster.Join(t.Context(), map[string]string{openyurt.NodePoolLabel: pool.Name}, pool.Name))
	}
	s.pods()
	return s
}

func (s *testCluster) serviceRange() netip.Prefix {
	var api corev1.Service
	require.NoError(s, s.cluster.Await(s.Context(), "the API's Service", func() error {
		return s.cluster.Get(s.Context(), client.ObjectKey{Namespace: metav1.NamespaceDefault, Name: "kubernetes"}, &api)
	}))
	return netip.PrefixFrom(netip.MustParseAddr(api.Spec.ClusterIP), 24).Masked()
}

// pods waits until each node has one pod, which is ready.
func (s *testCluster) pods() (byNode map[string]corev1.Pod) {
	s.Helper()
	ctx, cancel := context.WithTimeout(s.Context(), time.Minute)
	defer cancel()
	require.NoError(s, s.cluster.Await(ctx, "one ready pod on each node", func() error {
		var list corev1.PodList
		err := s.cluster.List(ctx, &list, client.HasLabels{apps.DaemonLabel})
		byNode = map[string]corev1.Pod{}
		for _, pod := range lists.Filter(list.Items, func(pod corev1.Pod) bool { return kwok.PodReady(&pod) }) {
			byNode[pod.Spec.NodeName] = pod
		}
		if err == nil && (len(byNode) != 3 || len(list.Items) != 3) {
			err = fmt.Errorf("%d of %d pods are ready", len(byNode), len(list.Items))
		}
		return err
	}))
	return byNode
}

func (s *testCluster) agentPodUIDs() []types.UID {
	pods := s.pods()
	return []types.UID{pods["plane"].UID, pods["one"].UID, pods["two"].UID}
}

// configValues returns the sample setting that the pods on the nodes "plane", "one" and "two" read now, and checks that
// their Secrets match.
func (s *testCluster) configValues() (prices []string) {
	s.Helper()
	pods := s.pods()
	for _, node := range []string{"plane", "one", "two"} {
		from := pods[node].Spec.Containers[0].EnvFrom
		config, secret := &corev1.ConfigMap{ObjectMeta: render.KubeSystemMeta(from[0].ConfigMapRef.Name)}, &corev1.Secret{ObjectMeta: render.KubeSystemMeta(from[1].SecretRef.Name)}
		for _, object := range []client.Object{config, secret} {
			require.NoError(s, s.cluster.Get(s.Context(), client.ObjectKeyFromObject(object), object))
		}
		require.Equal(s, "hidden-"+config.Data["price"], string(secret.Data["password"]))
		prices = append(prices, config.Data["price"])
	}
	return prices
}

func (s *testCluster) originalPrice() string {
	config := &corev1.ConfigMap{ObjectMeta: render.KubeSystemMeta("agent")}
	require.NoError(s, s.cluster.Get(s.Context(), client.ObjectKeyFromObject(config), config))
	return config.Data["price"]
}

// plan has the stages of apply that concern objects and daemons.
func (s *testCluster) plan(desired *state.Desired) *steps.Plan {
	s.Helper()
	ctx, p := s.Context(), steps.NewPlan("shops")
	// Only these stages get a record. With one, those for pools would read its image from the control planes.
	builder := objects.Builder{Session: &session.Session{API: s.session.API, Out: s.session.Out, StoredRecord: s.current.Record}, Desired: desired}
	commandHost := &session.Host{Host: state.Host{Observed: state.ObservedHost{Facts: &host.Facts{Arch: "amd64"}}}}
	const reinstallChanged = true
	applications, _, err := builder.LoadApplications(ctx, commandHost, reinstallChanged)
	require.NoError(s, err)
	require.NoError(s, builder.PlanAddons(ctx, p, applications, objects.ApplyOptions{Current: s.current}))
	s.planPools(s.newApplier(desired), p)
	return p
}

func (s *testCluster) newApplier(desired *state.Desired) *Applier {
	return &Applier{Session: s.session, Current: s.current, Desired: desired, PoolWaves: s.poolWaves, Pace: s.pace, NoWait: s.noWait, ForceConflicts: s.forceConflicts}
}

// planPools adds the stages of an Applier.
func (s *testCluster) planPools(a *Applier, p *steps.Plan) {
	s.Helper()
	ctx := s.Context()
	_, err := a.PlanValues(ctx, p)
	require.NoError(s, err)
	require.NoError(s, a.PlanTemplates(ctx, p))
	p.AddStage(stepid.StoreSettings.Named("store the image"), func(context.Context) error {
		s.current = a.Desired
		return nil
	})
	require.NoError(s, a.PlanPools(ctx, p))
}

func (s *testCluster) changed(edit func(*state.Desired)) *state.Desired {
	desired := *s.current
	desired.Record = desired.Record.Clone()
	edit(&desired)
	return &desired
}

// apply returns the plan's changes, and checks that a second plan has none.
func (s *testCluster) apply(edit func(*state.Desired)) []plan.Change {
	s.Helper()
	p := s.plan(s.changed(edit))
	require.NoError(s, p.Run(s.Context(), s.session.Out))
	left := s.plan(s.current).Summary
	require.True(s, left.IsNoOp(), "%+v", left.Changes)
	return p.Summary.Changes
}

// actions returns the text of the changes with an id, which names their objects.
func actions(changes []plan.Change, id stepid.ID) string {
	changes = lists.Filter(changes, func(c plan.Change) bool { return c.ID == id })
	return strings.Join(lists.Map(changes, func(c plan.Change) string { return c.Action }), "\n")
}

func noChange(*state.Desired) {}

func toImage(img *image.Image) func(*state.Desired) { return func(d *state.Desired) { d.Image = img } }

// pinPoolTwo returns an edit that pins the pool "two" to an image.
func pinPoolTwo(img *image.Image) func(*state.Desired) {
	return func(d *state.Desired) { d.PinnedImages = map[string]*source.ClusterImage{"two": {Image: img}} }
}

func TestSettingsBelongToARevision(t *testing.T) {
	s := newTestCluster(t, agentImage("1", "10"))
	before := s.agentPodUIDs()
	require.Contains(t, actions(s.apply(noChange), stepid.AdoptDaemonSettings), "Secret kube-system/agent")
	require.Equal(t, before, s.agentPodUIDs(), "the adoption restarted a pod")

	t.Log("Settings alone are a new revision, which leaves the pinned pool as it is.")
	changes := s.apply(toImage(agentImage("1", "20")))
	require.Contains(t, actions(changes, stepid.UpdateDaemon), `ConfigMap kube-system/agent changes price (-"10", +"20"); Secret kube-system/agent changes password`)
	require.NotContains(t, fmt.Sprint(changes), "hidden")
	require.Equal(t, []string{"20", "20", "10"}, s.configValues())
	require.Equal(t, before[2], s.agentPodUIDs()[2])

	t.Log("A pool's image has its own settings, and then no pod reads the original.")
	s.apply(pinPoolTwo(agentImage("2", "30")))
	require.Equal(t, []string{"20", "20", "30"}, s.configValues())
	s.apply(noChange)
	require.Equal(t, "20", s.originalPrice())

	t.Log("Undo restores the original's previous content.")
	const lastGoodRevision, noWait = 0, false
	require.NoError(t, s.rollouts(Selection{Pools: []string{"two"}}).Undo(t.Context(), lastGoodRevision, noWait))
	require.Equal(t, []string{"20", "20", "10"}, s.configValues())

	t.Log("A version that fails outside the pools reaches no pool, and the previous image rolls it back.")
	// kwok puts a pod into a crash loop if the name of its image contains "crash".
	good, before := s.current.Image, s.agentPodUIDs()
	s.current = s.changed(pinPoolTwo(agentImage("1", "10")))
	s.current.Record.ApplyStartTime = new(metav1.Now())
	require.ErrorContains(t, s.plan(s.changed(toImage(agentImage("crash", "40")))).Run(t.Context(), s.session.Out), "did not reach crash in the subset default")
	require.Contains(t, actions(s.plan(s.current).Summary.Changes, stepid.FinishRollout), "agent crash")
	s.apply(toImage(good))
	require.Equal(t, []string{"20", "20", "10"}, s.configValues())
	require.Equal(t, before[1:], s.agentPodUIDs()[1:])

	t.Log("A deleted copy is restored.")
	name := s.pods()["one"].Spec.Containers[0].EnvFrom[1].SecretRef.Name
	require.NoError(t, s.cluster.Delete(t.Context(), &corev1.Secret{ObjectMeta: render.KubeSystemMeta(name)}))
	require.Contains(t, actions(s.apply(noChange), stepid.CreateMissingObject), "Secret kube-system/"+name)
	require.Equal(t, []string{"20", "20", "10"}, s.configValues())

	t.Log("kube-proxy's settings reach the pinned pool too.")
	require.Contains(t, actions(s.apply(func(d *state.Desired) {
		d.Record.Spec.KubeProxy = &kubeproxy.KubeProxyConfiguration{MetricsBindAddress: "127.0.0.1:10349"}
	}), stepid.UpdateDaemon), `+"metricsBindAddress: 127.0.0.1:10349"`)
	for node, pod := range s.pods() {
		config := &corev1.ConfigMap{ObjectMeta: render.KubeSystemMeta(pod.Spec.Volumes[0].ConfigMap.Name)}
		require.NoError(t, s.cluster.Get(t.Context(), client.ObjectKeyFromObject(config), config))
		require.Contains(t, config.Data["config.conf"], "10349", node)
	}

	t.Log("The copies of revisions that have left every history are gone.")
	var copies corev1.ConfigMapList
	require.NoError(t, s.cluster.List(t.Context(), &copies, client.HasLabels{settings.CopyLabel}))
	prices := lists.Map(copies.Items, func(c corev1.ConfigMap) string { return cmp.Or(c.Data["price"], "kube-proxy") })
	require.ElementsMatch(t, []string{"10", "20", "kube-proxy", "kube-proxy"}, prices, "each subset keeps one earlier revision")

	t.Log("A copy that gets referenced during pruning is kept.")
	shipped, err := render.ImageSettings(agentImage("1", "50"), s.current.Record.Spec)
	require.NoError(t, err)
	version := shipped[1].CopyRef // The first is kube-proxy's ConfigMap, and the image's settings follow.
	require.NoError(t, shipped.Store(t.Context(), s.session.API, version))
	deleted, err := settings.Prune(t.Context(), s.session.API, func(ctx context.Context) ([]settings.Ref, error) {
		return nil, shipped.Store(ctx, s.session.API, version)
	})
	require.NoError(t, err)
	require.NotContains(t, deleted, version)
	deleted, err = daemons.PruneSettings(t.Context(), s.session.API)
	require.NoError(t, err)
	require.Equal(t, []settings.Ref{version}, deleted)
}
