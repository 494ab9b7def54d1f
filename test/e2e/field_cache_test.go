//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
)

// kubeletCache is where yurthub keeps the objects that the kubelet has read.
const kubeletCache = "/var/lib/yurthub/cache/kubelet"

func (f *fieldSuite) cacheKeepsOnlyWhatPodsNeed(t *testing.T) {
	const pod = `{apiVersion: v1, kind: Pod, metadata: {name: %[1]s, namespace: cache, labels: {app.kubernetes.io/name: cache}}, spec: {nodeName: shop1,
  terminationGracePeriodSeconds: 1, containers: [{name: web, image: "example.com/web:7", envFrom: [{secretRef: {name: %[1]s, optional: true}}]}]}}`
	f.kubectl(t, "create", "namespace", "cache")
	f.kubectl(t, "wait", "-n", "cache", "--for=create", "serviceaccount/default")
	for _, name := range []string{"kept", "dropped"} {
		f.kubectl(t, "create", "secret", "generic", name, "-n", "cache", "--from-literal=KEY=value")
		f.kubectlApply(t, fmt.Sprintf(pod, name))
	}
	f.awaitPods(t, 2, withAppName("cache"))
	f.awaitScript(t, "shop1", "cd "+kubeletCache+" && [ -s secrets.v1.core/cache/dropped ]")
	f.kubectl(t, "delete", "pod,secret", "dropped", "-n", "cache")
	f.awaitScript(t, "shop1", "ls "+kubeletCache+"/events.v1.core/cache/*")
	event := strings.Fields(f.runOn(t, "shop1", "ls "+kubeletCache+"/events.v1.core/cache/*"))[0]
	f.awaitScript(t, "shop1", "cd "+kubeletCache+" && [ ! -e secrets.v1.core/cache/dropped ] && [ ! -e "+event+" ] && [ -s secrets.v1.core/cache/kept ]")

	// This pod's Secret does not exist, which makes yurthub drop the namespace's other Secrets.
	f.kubectlApply(t, fmt.Sprintf(pod, "missing"))
	f.awaitPods(t, 2, withAppName("cache"))
	f.awaitScript(t, "shop1", "[ -s "+kubeletCache+"/secrets.v1.core/cache/kept ]")
	f.kubectl(t, "delete", "namespace", "cache")
}

// oldImagesAreUnpinned is about containerd's pinned images, which the kubelet does not garbage-collect.
func (f *fieldSuite) oldImagesAreUnpinned(t *testing.T) {
	const ctr, label = "ctr -n k8s.io images ", "io.cri-containerd.pinned"
	const old = "registry.k8s.io/kube-apiserver:v1.0.0"
	listPinned := func() []string {
		return strings.Fields(f.runOn(t, "cp1", ctr+`list -q 'labels."`+label+`"==pinned' | sort`))
	}
	before := listPinned()
	// Pin another image under the name of an earlier API server. Then unpin the scheduler, so that apply has an image to pull.
	f.runOn(t, "cp1", ctr+"pull --local --hosts-dir /etc/containerd/certs.d example.com/web:7 && "+
		ctr+"tag example.com/web:7 "+old+" && "+ctr+"label "+old+" "+label+"=pinned && "+
		"for name in $("+ctr+"list -q | grep kube-scheduler@); do "+ctr+"label $name "+label+"= || exit; done")
	require.Contains(t, listPinned(), old)
	f.yurtadm(t, "apply", "--yes", "-f", f.writeClusterfile(t, f.baseClusterfile(t)))
	require.Equal(t, before, listPinned())
	f.runOn(t, "cp1", ctr+"rm "+old)
}

func (f *fieldSuite) pullPolicyAlwaysStartsOffline(t *testing.T) {
	const image = "example.com/moving:stable"
	publish := func(version string) {
		// serveVersionScript serves $0 over HTTP. That would be the tag, which is the same for both versions.
		f.yurtadm(t, "image", "add", writeShellImage(t, image, strings.ReplaceAll(serveVersionScript, "$0", version)))
	}
	publish("first")
	f.kubectlApply(t, `{apiVersion: v1, kind: Pod, metadata: {name: always, labels: {app.kubernetes.io/name: always}}, spec: {nodeName: shop1,
  terminationGracePeriodSeconds: 1, containers: [{name: web, image: "`+image+`", imagePullPolicy: Always}],
  initContainers: [{name: init, image: "example.com/web:7", imagePullPolicy: Always, command: [sleep, "0"]}]}}`)
	address := f.awaitPods(t, 1, withAppName("always"))[0].Status.PodIP
	awaitVersion := func(version string) {
		f.awaitScript(t, "shop1", fmt.Sprintf(`[ "$(curl -sf -m 2 http://%s:8080/)" = %s ]`, address, version))
	}
	awaitVersion("first")
	publish("second")

	// A power failure can leave an empty file. As the first pod in yurthub's cache, it would keep all pods from starting.
	require.NoError(t, f.shopSite.Disconnect())
	t.Cleanup(func() { require.NoError(t, f.shopSite.Reconnect()) })
	f.runOn(t, "shop1", "systemctl stop yurt-node yurthub && mkdir -p "+kubeletCache+"/pods.v1.core/a && : >"+kubeletCache+"/pods.v1.core/a/a && sync -f "+kubeletCache)
	shop1 := f.lab.Host("shop1")
	require.NoError(t, errors.Join(shop1.PowerOff(), shop1.PowerOn(t.Context())))
	awaitVersion("first")
	t.Log("bytes in the journal since the offline boot:", f.runOn(t, "shop1", "journalctl -b -o cat | wc -c"))

	require.NoError(t, f.shopSite.Reconnect())
	for _, node := range []string{"shop1", "shop2"} {
		f.awaitNode(t, node, corev1.ConditionTrue)
	}
	// This succeeds once the node's load balancer has reconnected.
	f.awaitScript(t, "shop1", "curl -sk -m 2 https://127.0.0.1:7445/readyz")
	f.awaitScript(t, "shop1", fmt.Sprintf(`[ "$(curl -sf -m 2 http://%s:8080/)" != first ] || {
		for id in $(ctr -n k8s.io containers list -q 'labels."io.kubernetes.pod.name"==always,labels."io.kubernetes.container.name"==web'); do
			ctr -n k8s.io tasks kill "$id" || true
		done; false; }`, address))
	awaitVersion("second")
	f.kubectl(t, "delete", "pod", "always")
	f.yurtadm(t, "image", "rm", "--store", image)
}
