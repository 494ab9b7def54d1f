package daemons

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/yaml"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
)

func newDaemon(t *testing.T, spec string) Daemon {
	d := Daemon{UnitedDaemonSet: &apps.UnitedDaemonSet{}}
	require.NoError(t, yaml.UnmarshalStrict([]byte(`template:
  metadata: {labels: {app.kubernetes.io/version: "1"}}
  spec:
    initContainers: [{name: setup, image: "setup:1"}]
    containers: [{name: agent, image: "agent:1", ports: [{containerPort: 80}]}, {name: side, image: "side:1"}]
`+spec), &d.Spec))
	d.BaseTemplate = d.Spec.Template
	return d
}

func template(t *testing.T, d Daemon, pool Pool) *corev1.PodTemplateSpec {
	template, err := d.Template(pool)
	require.NoError(t, err)
	return template
}

func TestAPoolsOwnSubsetInheritsTheSharedOneAndSkipsNodesSelectedByName(t *testing.T) {
	d := newDaemon(t, `subsets:
- {name: one, nodeNames: [special]}
- {name: canary, poolSelector: {matchLabels: {ring: canary}}, paused: true, patch: {spec: {hostPID: true}}}
`)
	one, sibling := Pool{"one", labels.Set{"ring": "canary"}}, Pool{"two", labels.Set{"ring": "canary"}}
	before := template(t, d, one)
	require.True(t, before.Spec.HostPID)

	own := d.EnsurePoolSubset(one)
	require.Equal(t, []string{"one-2", "one"}, []string{own.Name, own.Pool})
	require.True(t, own.Paused)
	require.Same(t, &d.Spec.Subsets[1], d.EnsurePoolSubset(one))
	require.Equal(t, before, template(t, d, one))

	require.NoError(t, d.SetImage(one, "side", "side:2"))
	require.Equal(t, before, template(t, d, sibling))
	require.True(t, template(t, d, one).Spec.HostPID)
}

func TestSetImageChangesOneImageWhateverThePatchWas(t *testing.T) {
	pool := Pool{Name: "one"}
	for _, replaced := range []bool{false, true} {
		d := newDaemon(t, "")
		want := d.BaseTemplate.DeepCopy()
		if replaced {
			want.Spec.HostPID = true
			require.NoError(t, d.setTemplate(pool, want))
		}
		require.NoError(t, d.SetImage(pool, "agent", "agent:2"))
		require.NoError(t, d.SetImage(pool, "setup", "setup:3"))
		want.Spec.Containers[0].Image, want.Spec.InitContainers[0].Image, want.Labels[apps.VersionLabel] = "agent:2", "setup:3", "2"
		require.Equal(t, want, template(t, d, pool))

		d.BaseTemplate.Spec.Containers[1].Image = "side:9"
		require.Equal(t, replaced, template(t, d, pool).Spec.Containers[1].Image == "side:1", "only a whole template ignores the base")
		require.ErrorContains(t, d.SetImage(pool, "nope", "x:1"), "setup, agent, side")
	}
}

func TestATemplateThatDiffersOnlyInDefaultsCreatesNoSubset(t *testing.T) {
	d := newDaemon(t, "")
	same := d.BaseTemplate.DeepCopy()
	same.Spec.Containers[0].Ports[0].Protocol = corev1.ProtocolTCP
	require.NoError(t, d.setTemplate(Pool{Name: "one"}, same))
	require.Empty(t, d.Spec.Subsets)
}

func TestPaceKeepsWhatItDoesNotSet(t *testing.T) {
	three, minute := intstr.FromInt32(3), time.Minute
	for _, c := range []struct {
		shared string
		pace   Pace
		want   string
	}{
		{"{}", Pace{Soak: &minute}, "{waves: [{upTo: 100%, soak: 1m}]}"},
		{"{waves: [{upTo: 1, approval: true}]}", Pace{Soak: &minute}, "{waves: [{upTo: 1, approval: true, soak: 1m}]}"},
		{"{}", Pace{Waves: []intstr.IntOrString{three}, Budget: &three}, "{maxUnavailable: 3, waves: [{upTo: 3}]}"},
		{"{maxSurge: 10%}", Pace{Budget: &three}, "{maxSurge: 3}"},
		{"{waves: [{upTo: 9, maxUnavailable: 5}]}", Pace{Budget: &three}, "{maxUnavailable: 3, waves: [{upTo: 9}]}"},
	} {
		d := newDaemon(t, "strategy: "+c.shared)
		shared := d.Spec.Strategy.DeepCopy()
		d.SetPace(Pool{Name: "one"}, c.pace)
		var want apps.Strategy
		require.NoError(t, yaml.UnmarshalStrict([]byte(c.want), &want))
		require.Equal(t, &want, d.Spec.Subsets[0].Strategy, c.shared)
		require.Equal(t, shared, &d.Spec.Strategy)
	}
}
