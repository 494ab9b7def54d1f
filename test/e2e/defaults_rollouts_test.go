//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
)

func (d defaults) crashStopsAtOneNode(t *testing.T) {
	d.apply(t, `{apiVersion: apps.yurtadm.io/v1alpha1, kind: UnitedDaemonSet, metadata: {name: till}, spec: {template: {
		metadata: {labels: {app.kubernetes.io/name: till}},
		spec: {nodeSelector: {apps.openyurt.io/nodepool: one}, terminationGracePeriodSeconds: 1, containers: [{name: till, image: "example.com/web:7"}]}}}}`)
	d.awaitPods(t, 2, named("till"))
	till := func(args ...string) []string { return append(args, "--pool", "one", "--daemon", "till") }

	for _, bad := range []struct{ tag, script string }{{"at-once", "exit 1"}, {"after-5s", "sleep 5; exit 1"}} {
		ref := "example.com/till:" + bad.tag
		d.yurtadm(t, "image", "add", shellImage(t, ref, bad.script))
		seen := d.record(t, "till", func() {
			d.refused(t, till("upgrade", "--set", "till="+ref), "did not reach "+bad.tag+" in pool one (Failed)", "crash loop")
			require.Regexp(t, bad.tag+` .* failed`, d.yurtadm(t, till("rollout", "history")...))
			require.Contains(t, d.yurtadm(t, till("rollout", "undo")...), "roll back till from "+bad.tag+" to 7")
		})
		require.Len(t, seen.nodesThatRan(ref), 1)
		require.Equal(t, 1, seen.mostDown("edge1", "edge2"))
		require.Equal(t, []string{"7", "7"}, d.answers(t, "till", "edge1", "edge2"))
	}
	d.yurtadm(t, till("upgrade", "--unpin")...)
	d.kubectl(t, "delete", "uniteddaemonset", "till")
}

// withPrice builds demo-v1 with a daemon hello that has no probe. It answers HTTP with the price in its
// ConfigMap, and exits if that is "bad".
func (d defaults) withPrice(t *testing.T, price string) string {
	container, err := os.ReadFile(shellImage(t, "example.com/prices:1", serveVersion))
	require.NoError(t, err)
	return d.derive(t, checkout(t, "dist", "demo-v1.tar"),
		"LABEL org.opencontainers.image.title=price-"+price+"\nCONTAINER --archive=prices.tar example.com/prices:1\nDAEMON prices.yaml",
		map[string][]byte{"prices.tar": container, "prices.yaml": fmt.Appendf(nil, `
{apiVersion: v1, kind: ConfigMap, metadata: {name: prices, namespace: kube-system}, data: {price: %q}}
---
{apiVersion: apps.yurtadm.io/v1alpha1, kind: UnitedDaemonSet, metadata: {name: hello, namespace: kube-system}, spec: {template: {
 metadata: {labels: {app.kubernetes.io/name: hello}},
 spec: {terminationGracePeriodSeconds: 1,
  affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: apps.openyurt.io/nodepool, operator: Exists}]}]}}},
  containers: [{name: hello, image: "example.com/prices:1", command: [sh, -c, %q, "$(PRICE)"],
   env: [{name: PRICE, valueFrom: {configMapKeyRef: {name: prices, key: price}}}]}]}}}}
`, price, `[ "$0" != bad ] || exit 1; `+serveVersion)})
}

func (d defaults) settingsBelongToAVersion(t *testing.T) {
	prices := func() []string { return d.answers(t, "hello", "edge1", "edge2", "edge3") }
	configMapOf := func(pod corev1.Pod) string { return pod.Spec.Containers[0].Env[0].ValueFrom.ConfigMapKeyRef.Name }
	d.yurtadm(t, "upgrade", "--all", "--yes", "--image", d.withPrice(t, "10"), "--soak", "0")
	// The flag stays with the pool, and the bad version must meet the default.
	d.kubectl(t, "-n", "kube-system", "patch", "uniteddaemonset", "hello", "--type=json", "-p",
		`[{"op": "test", "path": "/spec/subsets/0/pool", "value": "one"}, {"op": "remove", "path": "/spec/subsets/0/strategy"}]`)
	d.yurtadm(t, "upgrade", "--pool", "two", "--image", d.withPrice(t, "20"), "--soak", "0")
	require.Equal(t, []string{"10", "10", "20"}, prices())

	// An upgrade restarts the API server, so no watch lasts through it. A rollout that has failed leaves each node as it is.
	before, good := lives(d.pods(t, named("hello"))), configMapOf(d.pods(t, named("hello"), onNode("edge1"))[0])
	pinned := lives(d.pods(t, named("hello"), onNode("edge3")))
	d.refused(t, []string{"upgrade", "--all", "--yes", "--image", d.withPrice(t, "bad")}, `ConfigMap kube-system/prices changes price (-"10", +"bad")`, "in pool one (Failed)")
	moved := slices.DeleteFunc(d.pods(t, named("hello")), func(pod corev1.Pod) bool { return slices.Contains(before, lives([]corev1.Pod{pod})[0]) })
	require.Len(t, moved, 1)
	require.NotEqual(t, good, configMapOf(moved[0]))
	d.yurtadm(t, "rollout", "undo", "--pool", "one")
	require.Equal(t, []string{"10", "10", "20"}, prices())
	require.Equal(t, pinned, lives(d.pods(t, named("hello"), onNode("edge3"))))

	lost := configMapOf(d.pods(t, named("hello"), onNode("edge3"))[0])
	d.kubectl(t, "-n", "kube-system", "delete", "configmap", lost)
	require.Contains(t, d.yurtadm(t, "upgrade", "--all", "--yes", "--image", checkout(t, "dist", "demo-v1.tar")), "ConfigMap kube-system/"+lost)
	require.Equal(t, "20", d.kubectl(t, "-n", "kube-system", "get", "configmap", lost, "-o", "jsonpath={.data.price}"))

	d.kubectl(t, "-n", "kube-system", "delete", "configmap", lost)
	d.awaitFindings(t, expected{code: "ObjectMissing", subject: lost})
	d.yurtadm(t, "upgrade", "--pool", "one,two", "--unpin", "--soak", "0")
	require.Equal(t, []string{"1", "1", "1"}, prices())
}
