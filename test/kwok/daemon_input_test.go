//go:build e2e

package kwok_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
)

func TestTheSchemaRejectsInvalidSpecs(t *testing.T) {
	t.Parallel()
	create := func(spec string) error {
		object := &unstructured.Unstructured{}
		text := "{apiVersion: apps.yurtadm.io/v1alpha1, kind: UnitedDaemonSet, metadata: {namespace: default, name: agent}, spec: {" + spec + "}}"
		require.NoError(t, yaml.Unmarshal([]byte(text), object))
		return cluster.Create(t.Context(), object, client.DryRunAll, client.FieldValidation(metav1.FieldValidationStrict))
	}
	const target = "targetRef: {name: agent}, "
	require.NoError(t, create(target+`subsets: [{name: default, paused: true}, {name: a, pool: a}], strategy: {
		maxSurge: 100%, maxFailed: 0%, progressDeadline: 1h30m, waves: [{upTo: 1, soak: 1.5s}, {upTo: 10%}],
		window: {start: "0 2 * * MON-FRI", duration: 3h, timeZone: Asia/Shanghai}}`))

	for spec, reason := range map[string]string{
		"":                      "exactly one of template and targetRef",
		target + "template: {}": "exactly one of template and targetRef",
		"template: {spec: {containers: [{name: a, imag: b}]}}":              `unknown field "spec.template.spec.containers[0].imag"`,
		"template: {spec: {containers: agent}}":                             "must be of type array",
		target + "subsets: [{name: a}]":                                     "a subset needs pool",
		target + "subsets: [{name: default, pool: a}]":                      "only the subset named default has none",
		target + `subsets: [{name: a, pool: ""}]`:                           "subsets[0].pool",
		target + "subsets: [{name: a, nodeNames: []}]":                      "at least 1 items",
		target + "subsets: [{name: a, pool: a}, {name: a, pool: b}]":        "Duplicate value",
		target + "subsets: [{name: a, pool: a, patch: [1]}]":                "must be of type object",
		target + "strategy: {maxUnavailable: 0}":                            "at least 1",
		target + "strategy: {maxUnavailable: 101%}":                         "from 1% to 100%",
		target + `strategy: {maxUnavailable: "5"}`:                          "from 1% to 100%",
		target + "strategy: {maxUnavailable: 9999999999}":                   "maxUnavailable",
		target + "strategy: {maxUnavailable: 1, maxSurge: 1}":               "not both",
		target + "strategy: {waves: [{upTo: 1, soak: 2d}]}":                 "waves[0].soak",
		target + "strategy: {waves: [{soak: 1m}]}":                          "upTo: Required",
		target + "strategy: {progressDeadline: 0s}":                         "at least 1s",
		target + "strategy: {onFailure: Ignore}":                            "Unsupported value",
		target + "strategy: {window: {start: nightly, duration: 1h}}":       "window.start",
		target + `strategy: {window: {start: "0 2 * * *", duration: 10ms}}`: "at least 1m",
	} {
		require.ErrorContains(t, create(spec), reason, spec)
	}
}

func TestAnInvalidPatchIsReportedInItsSubsetAndAffectsNoPod(t *testing.T) {
	s := newScenario(t, "patch")
	a, b := s.joinNodes(1, "a"), s.joinNodes(1, "b")
	d := s.createDaemonWithoutInvariantCheck("agent", v1alpha1.UnitedDaemonSetSpec{Template: s.template(v1), Subsets: []v1alpha1.Subset{{Name: "a", Pool: "a"}}})
	d.awaitPhase(v1alpha1.PhaseDone)
	for patch, reason := range map[string]string{
		`{"spec":{"containers":[{"name":"agent","imag":"x"}]}}`: `unknown field "spec.containers[0].imag"`,
		`{"spec":{"containers":[{"name":"typo"}]}}`:             "image: Required value",
		`{"spec":{"restartPolicy":"Never"}}`:                    `Unsupported value: "Never"`,
		`{"$patch":"replace"}`:                                  "containers: Required value",
	} {
		d.edit(func() { d.Spec.Subsets[0].Patch = &runtime.RawExtension{Raw: []byte(patch)} })
		d.awaitPhase(v1alpha1.PhaseInvalid)
		require.Contains(t, d.Status.Subset("a").Message, reason)
	}

	d.setImage(v2)
	s.awaitImage(v2, b...)
	late := s.joinNodes(1, "a")
	s.awaitImage(v1, append(a, late...)...)
	require.Equal(t, []string{v1, v1, v1, v2}, imagesStarted(s))
}

func TestAPatchEnablesADaemonOnlyWhileAPoolMatchesTheSelector(t *testing.T) {
	s := newScenario(t, "switch")
	canary, _ := s.joinNodes(2, "switch-a"), s.joinNodes(1, "switch-b")
	pool := &openyurt.NodePool{ObjectMeta: metav1.ObjectMeta{Name: "switch-a"}}
	s.create(pool)
	template := s.template(v1)
	template.Spec.NodeSelector["example.com/off"] = "true"
	ring := map[string]string{"ring": s.name}
	d := s.createDaemonWithoutInvariantCheck("agent", v1alpha1.UnitedDaemonSetSpec{
		Template: template,
		Strategy: v1alpha1.Strategy{OnExcluded: v1alpha1.ExclusionRemove},
		Subsets: []v1alpha1.Subset{{
			Name: "canary", PoolSelector: &metav1.LabelSelector{MatchLabels: ring},
			Patch: &runtime.RawExtension{Raw: []byte(`{"spec":{"nodeSelector":{"example.com/off":null}}}`)},
		}},
	})
	d.awaitPhase(v1alpha1.PhaseDone)
	require.Zero(t, d.Status.Desired)

	edit(s, pool, func() { pool.Labels = ring })
	s.awaitImage(v1, canary...)
	edit(s, pool, func() { pool.Labels = nil })
	s.awaitNodesWithoutDaemonLabels()
	require.ElementsMatch(t, canary, s.nodesOfPodsCreatedWith(v1))
}

func TestARequestUpdatesOneNodeAndARolloutEmitsAnEvent(t *testing.T) {
	s := newScenario(t, "request")
	nodes := s.joinNodes(2, "a")
	d := s.createRunningDaemon(v1alpha1.Strategy{Type: v1alpha1.StrategyOnRequest})
	d.setImage(v2)
	d.awaitPhase(v1alpha1.PhaseWaitingForRequest)

	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: nodes[1]}}
	// Request annotates the node to allow its update. The strategy OnRequest updates no other node.
	edit(s, node, func() {
		_, err := d.Request(node, nil)
		s.must(err)
	})
	s.awaitImage(v2, nodes[1])
	d.awaitPhase(v1alpha1.PhaseWaitingForRequest)
	require.Equal(t, nodes[1:], s.nodesOfPodsCreatedWith(v2))

	// An Event can be lost when the controller is killed, so retry until one arrives.
	attempt := 0
	s.await("an Event", func() error {
		var events corev1.EventList
		s.must(cluster.List(t.Context(), &events, client.InNamespace(s.name), client.MatchingFields{"reason": "RolloutStarted"}))
		if len(events.Items) > 0 {
			require.Contains(t, events.Items[0].Message, "subset default: updating from v1")
			return nil
		}
		attempt++
		d.setImage(fmt.Sprint("agent:", attempt))
		return fmt.Errorf("none after %d rollouts", attempt)
	})
}
