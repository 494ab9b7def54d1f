package kube

import (
	"cmp"
	"context"
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/managedfields/managedfieldstest"
	"k8s.io/client-go/applyconfigurations"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
)

// dryRunner handles dry runs for one object with the API server's own field manager.
type dryRunner struct {
	client.Client
	live *unstructured.Unstructured
}

func (d dryRunner) Apply(_ context.Context, config runtime.ApplyConfiguration, options ...client.ApplyOption) error {
	text, err := json.Marshal(config)
	if err != nil {
		return err
	}
	objects, err := Decode(string(text))
	if err != nil {
		return err
	}
	result, err := runFieldManager(d.live, objects[0], FieldManager, (&client.ApplyOptions{}).ApplyOptions(options))
	if err != nil {
		return err
	}
	if text, err = json.Marshal(result); err != nil {
		return err
	}
	return json.Unmarshal(text, config)
}

// runFieldManager applies next to live, or without options updates live to next.
func runFieldManager(live, next *unstructured.Unstructured, manager string, apply *client.ApplyOptions) (*unstructured.Unstructured, error) {
	fields := managedfieldstest.NewFakeFieldManager(applyconfigurations.NewTypeConverter(scheme.Scheme), next.GroupVersionKind())
	var result runtime.Object
	var err error
	if apply == nil {
		result, err = fields.Update(live.DeepCopy(), next, manager)
	} else {
		result, err = fields.Apply(live.DeepCopy(), next, manager, apply.Force != nil && *apply.Force)
	}
	object, _ := result.(*unstructured.Unstructured)
	return object, err
}

func decodeOne(t *testing.T, text string) *unstructured.Unstructured {
	objects, err := Decode(text)
	require.NoError(t, err)
	return objects[0]
}

func TestOnlyChangesToAppliedFieldsAreEdits(t *testing.T) {
	deployment := func(replicas, containers string) string {
		return "{apiVersion: apps/v1, kind: Deployment, metadata: {name: a}, spec: {" + replicas + " template: {spec: {containers: [" + containers + "]}}}}"
	}
	data := func(kind, fields string) string {
		return "{apiVersion: v1, kind: " + kind + ", metadata: {name: a}, " + fields + "}"
	}
	const main = "{name: main, image: web, env: [{name: A, value: a}]}"
	web, prices := deployment("replicas: 1,", main), data("ConfigMap", "data: {key: first}")
	for name, c := range map[string]struct {
		// editedBy is the edit's field manager. wanted is what yurtadm would apply now, by default the same as applied.
		applied, edited, editedBy, wanted string
		fields                            []string
	}{
		"untouched":            {applied: web, edited: web},
		"the only value":       {applied: prices, edited: data("ConfigMap", "data: {key: edited}"), fields: []string{".data.key"}},
		"a removed key":        {applied: prices, edited: data("ConfigMap", ""), fields: []string{".data.key"}},
		"an added key":         {applied: prices, edited: data("ConfigMap", "data: {key: first, mine: b}")},
		"an added sidecar":     {applied: web, edited: deployment("replicas: 1,", "{name: side, image: proxy}, "+main)},
		"a removed item":       {applied: web, edited: deployment("replicas: 1,", "{name: main, image: web}"), fields: []string{".spec.template.spec.containers[0].env"}},
		"scaled by a user":     {applied: web, edited: deployment("replicas: 2,", main), fields: []string{".spec.replicas"}},
		"scaled by an HPA":     {applied: web, edited: deployment("replicas: 2,", main), editedBy: "kube-controller-manager"},
		"a generated password": {applied: data("Secret", "data: {key: YQ==}"), edited: data("Secret", "data: {key: YQ==}"), wanted: data("Secret", "stringData: {key: b}")},
		"an edited Secret": {
			applied: data("Secret", "data: {user: YQ==, password: YQ==}"), edited: data("Secret", "data: {user: Yg==, password: YQ==}"),
			wanted: data("Secret", "stringData: {user: a, password: other}"), fields: []string{".data.user"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			applied, edited, empty := decodeOne(t, c.applied), decodeOne(t, c.edited), &unstructured.Unstructured{}
			empty.SetGroupVersionKind(applied.GroupVersionKind())
			live, err := runFieldManager(empty, applied.DeepCopy(), FieldManager, &client.ApplyOptions{})
			require.NoError(t, err)
			edited.SetManagedFields(live.GetManagedFields())
			live, err = runFieldManager(live, edited, cmp.Or(c.editedBy, "kubectl-edit"), nil)
			require.NoError(t, err)

			drift := (&Client{Client: dryRunner{live: live}}).detectEdits(t.Context(), decodeOne(t, cmp.Or(c.wanted, c.applied)), live)
			require.NoError(t, drift.CheckErr)
			require.Equal(t, c.fields, drift.EditedFields)
			if c.fields != nil {
				require.Equal(t, applied, drift.Repair)
			}
		})
	}
}

func TestObjectOfUnknownKindIsMissing(t *testing.T) {
	objects := Objects{decodeOne(t, "{apiVersion: example.com/v1, kind: Widget, metadata: {name: a}}")}
	missing, err := (&Client{Client: fake.NewClientBuilder().Build()}).FindMissing(t.Context(), objects)
	require.NoError(t, err)
	require.Equal(t, objects, missing)
}
