//go:build e2e

package kwok_test

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"

	gocmp "github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
)

func TestAPoolsAttributesAreAppliedToItsNodesAndRemoved(t *testing.T) {
	s := newScenario(t, "pool")
	const key = "example.com/site"
	pool := &openyurt.NodePool{ObjectMeta: metav1.ObjectMeta{Name: "pool-north"}}
	setAttributes := func(value string) {
		pool.Spec.Labels, pool.Spec.Annotations = map[string]string{key: value}, map[string]string{key: value}
		pool.Spec.Taints = []corev1.Taint{{Key: key, Value: value, Effect: corev1.TaintEffectNoSchedule}}
	}
	awaitValue := func(want string, nodes ...string) {
		t.Helper()
		s.await(fmt.Sprintf("label, annotation and taint to be %q", want), func() error {
			for _, name := range nodes {
				node := s.observedChanges.now().nodes[name]
				got := []string{node.Labels[key], node.Annotations[key], ""}
				for _, taint := range node.Spec.Taints {
					if taint.Key == key {
						got[2] += taint.Value
					}
				}
				if !slices.Equal(got, []string{want, want, want}) {
					return fmt.Errorf("%s has %s", name, strings.Join(got, ","))
				}
			}
			return nil
		})
	}
	awaitStatus := func(want openyurt.NodePoolStatus) {
		t.Helper()
		s.await("the pool's status", func() error {
			if err := read(s, pool); err != nil {
				return err
			}
			if diff := gocmp.Diff(want, pool.Status); diff != "" {
				return fmt.Errorf("%s", diff)
			}
			return nil
		})
	}
	setAttributes("north")
	s.create(pool)
	nodes := s.joinNodes(4, pool.Name)
	s.must(cluster.SetNotReady(t.Context(), nodes[0]))
	awaitValue("north", nodes...)
	awaitStatus(openyurt.NodePoolStatus{ReadyNodeNum: 3, UnreadyNodeNum: 1, Nodes: nodes})
	s.requireNoControllerWrites()

	edit(s, pool, func() { setAttributes("arctic") })
	awaitValue("arctic", nodes...)

	s.must(cluster.MoveToPool(t.Context(), "pool-unknown", nodes[2]))
	s.must(cluster.MoveToPool(t.Context(), "", nodes[3]))
	awaitValue("", nodes[2:]...)
	awaitStatus(openyurt.NodePoolStatus{ReadyNodeNum: 1, UnreadyNodeNum: 1, Nodes: nodes[:2]})

	s.await("the API to refuse the deletion", func() error {
		if err := cluster.Delete(t.Context(), pool, client.DryRunAll); !strings.Contains(fmt.Sprint(err), "pool pool-north still has nodes") {
			return fmt.Errorf("it returned %w", err)
		}
		return nil
	})

	// A pool is also deleted with its CRD, which bypasses admission policies. Simulate that by clearing
	// status.nodes, from which the policy reads whether the pool has nodes.
	s.await("the pool to be deleted", func() error {
		return cmp.Or(cluster.Status().Patch(t.Context(), pool, client.RawPatch(types.MergePatchType, []byte(`{"status": {"nodes": null}}`))), cluster.Delete(t.Context(), pool))
	})
	s.must(cluster.MoveToPool(t.Context(), "", nodes[0]))
	awaitValue("", nodes[0])
	s.requireNoControllerWrites()
	awaitValue("arctic", nodes[1])
}
