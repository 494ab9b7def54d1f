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

// crashStopsAtOneNode uses a sample daemon named "till" (a shop's cash register).
func (d defaultSettingsSuite) crashStopsAtOneNode(t *testing.T) {
	d.kubectlApply(t, `{apiVersion: apps.yurtadm.io/v1alpha1, kind: UnitedDaemonSet, metadata: {name: till}, spec: {template: {
		metadata: {labels: {app.kubernetes.io/name: till}},
		spec: {nodeSelector: {apps.openyurt.io/nodepool: one}, terminationGracePeriodSeconds: 1, containers: [{name: till, image: "example.com/web:7"}]}}}}`)
	d.awaitPods(t, 2, withAppName("till"))
	tillArgs := func(args ...string) []string { return append(args, "--pool", "one", "--daemon", "till") }

	for _, bad := range []struct{ tag, script string }{{"at-once", "exit 1"}, {"after-5s", "sleep 5; exit 1"}} {
		ref := "example.com/till:" + bad.tag
		d.yurtadm(t, "image", "add", writeShellImage(t, ref, bad.script))
		history := d.watchPods(t, "till", func() {
			d.requireFailure(t, tillArgs("upgrade", "--set", "till="+ref), "did not reach "+bad.tag+" in pool one (Failed)", "crash loop")
			require.Regexp(t, bad.tag+` .* failed`, d.yurtadm(t, tillArgs("rollout", "history")...))
			require.Contains(t, d.yurtadm(t, tillArgs("rollout", "undo")...), "roll back till from "+bad.tag+" to 7")
		})
		require.Len(t, history.nodesThatRan(ref), 1)
		require.Equal(t, 1, history.maxUnavailable("edge1", "edge2"))
		require.Equal(t, []string{"7", "7"}, d.servedVersions(t, "till", "edge1", "edge2"))
	}
	d.yurtadm(t, tillArgs("upgrade", "--unpin")...)
	d.kubectl(t, "delete", "uniteddaemonset", "till")
}

// buildImageWithPrice builds the cluster image demo-v1 with a daemon "hello" that has no probe. The daemon serves
// the price from its ConfigMap over HTTP, and exits if the price is "bad".
func (d defaultSettingsSuite) buildImageWithPrice(t *testing.T, price string) string {
	container, err := os.ReadFile(writeShellImage(t, "example.com/prices:1", serveVersionScript))
	require.NoError(t, err)
	return d.deriveImage(t, repoPath(t, "dist", "demo-v1.tar"),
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
`, price, `[ "$0" != bad ] || exit 1; `+serveVersionScript)})
}

func (d defaultSettingsSuite) configMapIsVersioned(t *testing.T) {
	prices := func() []string { return d.servedVersions(t, "hello", "edge1", "edge2", "edge3") }
	configMapOf := func(pod corev1.Pod) string { return pod.Spec.Containers[0].Env[0].ValueFrom.ConfigMapKeyRef.Name }
	d.yurtadm(t, "upgrade", "--all", "--yes", "--image", d.buildImageWithPrice(t, "10"), "--soak", "0")
	// --soak is stored in the pool's subset. Remove it, so that the bad version gets the default soak.
	d.kubectl(t, "-n", "kube-system", "patch", "uniteddaemonset", "hello", "--type=json", "-p",
		`[{"op": "test", "path": "/spec/subsets/0/pool", "value": "one"}, {"op": "remove", "path": "/spec/subsets/0/strategy"}]`)
	d.yurtadm(t, "upgrade", "--pool", "two", "--image", d.buildImageWithPrice(t, "20"), "--soak", "0")
	require.Equal(t, []string{"10", "10", "20"}, prices())

	// An upgrade restarts the API server, which ends any watch. A failed rollout leaves the pods as they are, so compare the pods before and after instead.
	before, good := podAndContainerIDs(d.pods(t, withAppName("hello"))), configMapOf(d.pods(t, withAppName("hello"), onNode("edge1"))[0])
	pinned := podAndContainerIDs(d.pods(t, withAppName("hello"), onNode("edge3")))
	d.requireFailure(t, []string{"upgrade", "--all", "--yes", "--image", d.buildImageWithPrice(t, "bad")}, `ConfigMap kube-system/prices changes price (-"10", +"bad")`, "in pool one (Failed)")
	replaced := slices.DeleteFunc(d.pods(t, withAppName("hello")), func(pod corev1.Pod) bool { return slices.Contains(before, podAndContainerIDs([]corev1.Pod{pod})[0]) })
	require.Len(t, replaced, 1)
	require.NotEqual(t, good, configMapOf(replaced[0]))
	d.yurtadm(t, "rollout", "undo", "--pool", "one")
	require.Equal(t, []string{"10", "10", "20"}, prices())
	require.Equal(t, pinned, podAndContainerIDs(d.pods(t, withAppName("hello"), onNode("edge3"))))

	lost := configMapOf(d.pods(t, withAppName("hello"), onNode("edge3"))[0])
	d.kubectl(t, "-n", "kube-system", "delete", "configmap", lost)
	require.Contains(t, d.yurtadm(t, "upgrade", "--all", "--yes", "--image", repoPath(t, "dist", "demo-v1.tar")), "ConfigMap kube-system/"+lost)
	require.Equal(t, "20", d.kubectl(t, "-n", "kube-system", "get", "configmap", lost, "-o", "jsonpath={.data.price}"))

	d.kubectl(t, "-n", "kube-system", "delete", "configmap", lost)
	d.awaitFindings(t, expectedFinding{code: "ObjectMissing", subject: lost})
	d.yurtadm(t, "upgrade", "--pool", "one,two", "--unpin", "--soak", "0")
	require.Equal(t, []string{"1", "1", "1"}, prices())
	// demo-v1 does not have the ConfigMap, so status would warn that it is retired.
	d.yurtadm(t, "apply", "-f", d.writeFile(t, "Exported", d.yurtadmOutput(t, "config", "export")), "--prune", "--yes")
}
