//go:build e2e

package kwok_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
	"github.com/yurtadm/yurtadm/test/kwok"
)

// scenarioLabel on a node is the name of the scenario that owns the node. It is not related to yurtadm's sites.
const scenarioLabel = "kwok.yurtadm.io/site"

// scenario is one test's part of the shared cluster: a namespace, and nodes that only its pods select.
type scenario struct {
	*testing.T
	name            string
	nodes           []string
	observedChanges *history
}

func newScenario(t *testing.T, name string) *scenario {
	t.Parallel()
	s := &scenario{T: t, name: name}
	s.create(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}})
	s.await("the namespace's ServiceAccount", func() error {
		return cluster.Get(t.Context(), client.ObjectKey{Namespace: name, Name: "default"}, &corev1.ServiceAccount{})
	})
	s.observedChanges = recordHistory(s)
	// Delete the nodes, because their heartbeats would slow down the tests that still run.
	t.Cleanup(func() { require.NoError(t, cluster.DeleteNodes(context.WithoutCancel(t.Context()), s.nodes...)) })
	return s
}

func (s *scenario) must(err error) {
	s.Helper()
	require.NoError(s, err)
}

func (s *scenario) create(object client.Object) {
	s.Helper()
	s.must(cluster.Create(s.Context(), object))
}

func (s *scenario) meta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: s.name, Name: name}
}

// read replaces an object with the stored one. Decoding into it would keep fields that have been removed.
func read[T any, P interface {
	*T
	client.Object
}](s *scenario, object P) error {
	key := client.ObjectKeyFromObject(object)
	var fresh T
	if err := cluster.Get(s.Context(), key, P(&fresh)); err != nil {
		return err
	}
	*object = fresh
	return nil
}

// edit applies change to the latest copy of an object.
func edit[T any, P interface {
	*T
	client.Object
}](s *scenario, object P, change func()) {
	s.Helper()
	backoff := retry.DefaultRetry
	backoff.Steps = 100
	s.must(retry.RetryOnConflict(backoff, func() error {
		if err := read(s, object); err != nil {
			return err
		}
		change()
		return cluster.Update(s.Context(), object)
	}))
}

func (s *scenario) await(what string, check func() error) {
	s.Helper()
	ctx, cancel := context.WithTimeout(s.Context(), 90*time.Second+time.Duration(*scaleTestNodes)*time.Second/2)
	defer cancel()
	s.must(cluster.Await(ctx, what, check))
}

// addNodes creates n nodes in a pool. labels are additional keys and values.
func (s *scenario) addNodes(n int, pool string, labels ...string) []string {
	s.Helper()
	all := map[string]string{scenarioLabel: s.name, openyurt.NodePoolLabel: pool}
	for pair := range slices.Chunk(labels, 2) {
		all[pair[0]] = pair[1]
	}
	var names []string
	for i := range n {
		names = append(names, fmt.Sprintf("%s-%02d", s.name, len(s.nodes)+i))
	}
	s.nodes = append(s.nodes, names...)
	s.must(cluster.Join(s.Context(), all, names...))
	return names
}

// joinNodes adds nodes and waits until pods can be scheduled on them.
func (s *scenario) joinNodes(n int, pool string, labels ...string) []string {
	s.Helper()
	names := s.addNodes(n, pool, labels...)
	s.awaitNodes(corev1.ConditionTrue, names...)
	return names
}

func (s *scenario) awaitNodes(ready corev1.ConditionStatus, names ...string) {
	s.Helper()
	s.await("nodes with Ready="+string(ready), func() error {
		nodes := s.observedChanges.now().nodes
		for _, name := range names {
			node := nodes[name]
			if node == nil || kwok.NodeReady(node) != ready {
				return fmt.Errorf("%s is missing or has another status", name)
			}
			tainted := slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return strings.HasPrefix(t.Key, "node.kubernetes.io/") })
			if tainted == (ready == corev1.ConditionTrue) {
				return fmt.Errorf("%s has the taints %v", name, node.Spec.Taints)
			}
		}
		return nil
	})
}

func (s *scenario) template(image string) *corev1.PodTemplateSpec {
	return &corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"app": "agent"}},
		Spec: corev1.PodSpec{
			NodeSelector: map[string]string{scenarioLabel: s.name},
			Containers:   []corev1.Container{{Name: "agent", Image: image}},
		},
	}
}

// requireNoControllerWrites fails if the controller keeps writing to the scenario's objects. TestMain kills and
// restarts the controller every few seconds, and this waits long enough to include one restart.
func (s *scenario) requireNoControllerWrites() {
	s.Helper()
	time.Sleep(3 * time.Second)
	audit, err := cluster.Audit()
	s.must(err)
	time.Sleep(leaseDuration)
	requests, err := audit.Next()
	s.must(err)
	require.Empty(s, slices.DeleteFunc(requests, func(r kwok.Request) bool {
		return r.User != kwok.Controller || !r.IsWrite() || (r.Namespace != s.name && !strings.HasPrefix(r.Name, s.name+"-"))
	}), "writes to an idle cluster")
}

// waitForUnwantedActions gives the controller time to act, before a test checks that it did not.
func (s *scenario) waitForUnwantedActions() { time.Sleep(5 * time.Second) }

func intOrString(n int32) *intstr.IntOrString { return new(intstr.FromInt32(n)) }

func seconds(n time.Duration) *metav1.Duration { return &metav1.Duration{Duration: n * time.Second} }
