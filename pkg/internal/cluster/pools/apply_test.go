package pools

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/yaml"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/plan"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/render"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons/settings"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/source"
	"github.com/yurtadm/yurtadm/pkg/internal/kube"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

// agentImage has a daemon that reads a ConfigMap, a Secret and kube-proxy's settings. price is a sample value in the
// daemon's settings.
func agentImage(tag, price string) *image.Image {
	return &image.Image{
		Files: map[string][]image.File{"amd64": nil},
		Manifests: []image.Manifest{{YAML: fmt.Sprintf(`---
{apiVersion: v1, kind: ConfigMap, metadata: {name: agent, namespace: kube-system}, data: {price: %q}}
---
{apiVersion: v1, kind: Secret, metadata: {name: agent, namespace: kube-system}, stringData: {password: hidden-%[1]s}}`, price)}},
		Daemons: []image.Manifest{{YAML: `---
{apiVersion: apps.yurtadm.io/v1alpha1, kind: UnitedDaemonSet, metadata: {name: agent, namespace: kube-system}, spec: {
 revisionHistoryLimit: 1, strategy: {prePull: false, waves: [{upTo: 100%, soak: 0s}]},
 template: {spec: {containers: [{name: agent, image: "agent:` + tag + `", envFrom: [{configMapRef: {name: agent}}, {secretRef: {name: agent}}]}],
  volumes: [{name: proxy, configMap: {name: kube-proxy}}]}}}}`}},
	}
}

// fakeCluster is a cluster without a controller, in which apply edits the spec of the daemon agent.
type fakeCluster struct {
	*testing.T
	session *session.Session
	current *state.Desired
	applier *Applier
}

// newFakeCluster has agentImage("1", "10") with these subsets, as an earlier yurtadm installed it: its pods read the
// original ConfigMap and Secret, and not immutable copies.
func newFakeCluster(t *testing.T, subsets string, pools ...string) *fakeCluster {
	spec := &clusterfile.Cluster{Pools: lists.Map(pools, func(name string) clusterfile.Pool { return clusterfile.Pool{Name: name} })}
	spec.Default()
	img, types := agentImage("1", "10"), runtime.NewScheme()
	builder := runtime.NewSchemeBuilder(scheme.AddToScheme, apps.AddToScheme, openyurt.AddToScheme)
	require.NoError(t, builder.AddToScheme(types))
	resources, err := render.DecodeDaemonResources(img, spec)
	require.NoError(t, err)
	agent := resources.Daemons[0].UnitedDaemonSet
	agent.Spec.Template = settings.WithOriginalNames(agent.Spec.Template)
	require.NoError(t, yaml.UnmarshalStrict([]byte(subsets), &agent.Spec.Subsets))
	api := fake.NewClientBuilder().WithScheme(types).WithObjects(agent)
	for _, content := range resources.Settings {
		api.WithObjects(content.AsOriginal())
	}
	for _, pool := range spec.Pools {
		api.WithObjects(render.NodePool(pool))
	}
	return &fakeCluster{
		T: t, session: &session.Session{API: &kube.Client{Client: api.Build()}},
		current: &state.Desired{Record: &state.Record{Spec: spec}, Image: img, PinnedImages: map[string]*source.ClusterImage{}},
	}
}

func (s *fakeCluster) agent() daemons.Daemon {
	d := daemons.NewReference(metav1.NamespaceSystem, "agent")
	require.NoError(s, d.Refresh(s.Context(), s.session.API))
	return d
}

func (s *fakeCluster) template(pool string) *corev1.PodTemplateSpec {
	template, err := s.agent().Template(daemons.Pool{Name: pool})
	require.NoError(s, err)
	return template
}

// updateBase plans an upgrade and applies only the new base template, as if the rollout outside the pools had failed.
// It returns the plan.
func (s *fakeCluster) updateBase(img *image.Image) *plan.Summary {
	desired, p, d := *s.current, steps.NewPlan("shops"), s.agent()
	desired.Image = img
	a := &Applier{Session: s.session, Current: s.current, Desired: &desired}
	_, err := a.PlanValues(s.Context(), p)
	require.NoError(s, err)
	require.NoError(s, a.PlanTemplates(s.Context(), p))
	require.NoError(s, a.PlanPools(s.Context(), p))
	require.Equal(s, d, s.agent(), "planning changed the daemon")
	pools, err := s.session.ListPools(s.Context())
	require.NoError(s, err)
	require.NoError(s, d.Edit(s.Context(), s.session.API, func(d daemons.Daemon) error {
		for _, adoption := range a.settings.UnsavedAdoptions[d.Key()] {
			require.NoError(s, d.SetSettingsAdoption(adoption))
		}
		return a.setBaseTemplate(d, a.baseTemplateUpdates[0], pools)
	}))
	s.applier, s.current = a, &desired
	return p.Summary
}

// rollOut updates the pools, and returns those whose pods are replaced.
func (s *fakeCluster) rollOut(pools ...string) (replaced []string) {
	for _, pool := range pools {
		snapshot, err := s.applier.readPoolsAndDaemons(s.Context())
		require.NoError(s, err)
		updates, err := planPoolUpdates(s.Context(), snapshot, s.current, daemons.Pool{Name: pool}, daemons.Pace{})
		require.NoError(s, err)
		for _, u := range lists.Filter(updates, (*poolUpdate).isPending) {
			const supportsLists = true
			require.NoError(s, startDaemon(s.Context(), s.session, []*poolUpdate{u}, time.Now(), supportsLists))
			if u.replacesPods {
				replaced = append(replaced, pool)
			}
		}
	}
	return replaced
}

func configMapOf(template *corev1.PodTemplateSpec) string {
	return template.Spec.Containers[0].EnvFrom[0].ConfigMapRef.Name
}

func linesAbout(summary *plan.Summary, pool string) []plan.Change {
	return lists.Filter(summary.Changes, func(c plan.Change) bool { return strings.Contains(c.Action, "in pool "+pool) })
}

const userImagePatch = `{spec: {containers: [{name: agent, image: "agent:mine"}]}}`

func TestPatchedPoolGetsNewSettingsOnlyInItsOwnRollout(t *testing.T) {
	// The pool "pinned" has its own image, and "set" has a version override for the daemon.
	all := []string{"patched", "pinned", "plain", "set", "shared"}
	s := newFakeCluster(t, `[{name: patched, pool: patched, patch: `+userImagePatch+`}, {name: pinned, pool: pinned, patch: `+userImagePatch+`},
		{name: set, pool: set, patch: `+userImagePatch+`}, {name: plain, pool: plain}, {name: rest, poolSelector: {}, patch: {spec: {hostPID: true}}}]`, all...)
	s.current.PinnedImages["pinned"] = &source.ClusterImage{Image: s.current.Image}
	s.current.Record.SetPinnedVersions(state.PinnedVersions{Name: "set", Daemons: []string{"kube-system/agent"}})
	written, before := s.agent(), lists.Map(all, s.template)

	summary := s.updateBase(agentImage("1", "20"))
	require.Equal(t, before, lists.Map(all, s.template))
	require.Contains(t, summary.Notes, "pool shared gets its own subset shared of agent, with a copy of the patch of the subset rest. Later edits of the shared subset will not affect the pool.")

	for _, next := range []*image.Image{nil, agentImage("2", "30")} {
		if next != nil {
			s.updateBase(next)
		}
		require.Equal(t, []string{"patched", "plain", "shared"}, s.rollOut(all...))
		d := s.agent()
		for _, name := range []string{"patched", "shared"} {
			pool := daemons.Pool{Name: name}
			require.Equal(t, written.Subset(pool).Patch, d.Subset(pool).Patch, name)
			require.True(t, d.HasUserPatch(pool), name)
			require.Equal(t, configMapOf(d.BaseTemplate), configMapOf(s.template(name)), name)
		}
		require.Equal(t, before[1], s.template("pinned"))
		require.Equal(t, before[3], s.template("set"))
	}

	delete(s.current.PinnedImages, "pinned")
	require.Equal(t, []string{"pinned"}, s.rollOut(all...))
	require.Equal(t, "agent:mine", s.template("pinned").Spec.Containers[0].Image)
	require.Equal(t, configMapOf(s.agent().BaseTemplate), configMapOf(s.template("pinned")))
}

func TestRollingBackSettingsUpdatesOnlyThePoolsThatGotThem(t *testing.T) {
	all := []string{"first", "patched", "waiting"}
	s := newFakeCluster(t, `[{name: patched, pool: patched, patch: `+userImagePatch+`}]`, all...)
	good, base, before := s.current.Image, s.agent().BaseTemplate, lists.Map(all, s.template)
	require.Empty(t, linesAbout(s.updateBase(agentImage("1", "bad")), ""), "one line covers all pools that follow the base")
	s.rollOut("first")

	summary := s.updateBase(good)
	require.Empty(t, slices.Concat(linesAbout(summary, "patched"), linesAbout(summary, "waiting")))
	require.Equal(t, []string{"first"}, s.rollOut(all...))
	require.Equal(t, base, s.agent().BaseTemplate)
	require.Equal(t, before, lists.Map(all, s.template))
	require.True(t, s.agent().HasUserPatch(daemons.Pool{Name: "patched"}))
}

func TestThePlanForAWaitingPoolShowsTheVersionThatItWillGet(t *testing.T) {
	s := newFakeCluster(t, "[]", "waiting")
	s.updateBase(agentImage("2", "bad"))
	lines := linesAbout(s.updateBase(agentImage("3", "30")), "waiting")
	require.Len(t, lines, 1)
	require.Contains(t, lines[0].Action, `update agent from 1 to 3 in pool waiting, with changed settings: ConfigMap kube-system/agent changes price (-"10", +"30")`)
}

func TestRollingBackReturnsToAnOriginalOnlyWhileANodeRunsIt(t *testing.T) {
	for _, runs := range []bool{true, false} {
		s := newFakeCluster(t, "[]")
		good, d := s.current.Image, s.agent()
		if runs {
			stable := &appsv1.DaemonSet{ObjectMeta: render.KubeSystemMeta("stable"), Spec: appsv1.DaemonSetSpec{Template: *d.BaseTemplate}}
			stable.Labels = map[string]string{apps.DaemonLabel: d.ID()}
			require.NoError(t, s.session.API.Create(t.Context(), stable))
		}
		s.updateBase(agentImage("1", "bad"))
		s.updateBase(good)
		require.Equal(t, runs, configMapOf(s.agent().BaseTemplate) == "agent")
	}
}
