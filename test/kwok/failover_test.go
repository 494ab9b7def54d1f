//go:build e2e

package kwok_test

import (
	"context"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/yurtadm/yurtadm/test/kwok"
)

// The test has its own cluster, because the shared one's controller never runs for as long as a failover takes.
func TestPodsMoveFromANodeThatItsPeerReports(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	defer cancel()
	c, err := kwok.Start(ctx, kwok.Options{})
	require.NoError(t, err)
	defer c.Stop()
	site := map[string]string{"yurtadm.io/site": "shop", "openyurt.io/is-edge-worker": "true"}
	awaitReadyPods := func(node string, n int, beforeCheck func() error) (pods corev1.PodList) {
		require.NoError(t, c.Await(ctx, "ready pods on "+node, func() error {
			if err := beforeCheck(); err != nil {
				return err
			}
			err := c.List(ctx, &pods, client.InNamespace("default"), client.MatchingFields{"spec.nodeName": node})
			if err != nil || len(pods.Items) != n || slices.ContainsFunc(pods.Items, func(pod corev1.Pod) bool { return !kwok.PodReady(&pod) }) {
				return fmt.Errorf("it has %d pods, or one is not ready (%w)", len(pods.Items), err)
			}
			return nil
		}))
		return pods
	}
	awaitCondition := func(message string) {
		require.Eventually(t, func() bool {
			var node corev1.Node
			err := c.Get(ctx, client.ObjectKey{Name: "dead"}, &node)
			i := slices.IndexFunc(node.Status.Conditions, func(condition corev1.NodeCondition) bool { return condition.Type == "Dead" })
			return err == nil && (i < 0 && message == "" || i >= 0 && node.Status.Conditions[i].Message == message)
		}, 30*time.Second, 100*time.Millisecond)
	}

	require.NoError(t, c.Join(ctx, site, "dead"))
	for name, node := range map[string]string{"till": "", "pinned": "dead"} {
		// v1 is the name of a simulated container image.
		labels := map[string]string{"app": name}
		require.NoError(t, c.Create(ctx, &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name}, Spec: appsv1.DeploymentSpec{
			Selector: &metav1.LabelSelector{MatchLabels: labels},
			Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: corev1.PodSpec{NodeName: node, Containers: []corev1.Container{{Name: name, Image: v1}}}},
		}}))
	}
	pinned := awaitReadyPods("dead", 2, func() error { return nil }).Items[0]
	require.NoError(t, c.Join(ctx, site, "peer"))

	require.NoError(t, c.Disconnect(ctx, "dead"))
	died := time.Now()
	awaitReadyPods("peer", 1, func() error {
		report := fmt.Appendf(nil, `{"status": {"conditions": [{"type": "SitePeersLost", "status": "True", "reason": "NoAnswer", "message": "dead",
			"lastTransitionTime": %q, "lastHeartbeatTime": %q}]}}`, died.Format(time.RFC3339), time.Now().Format(time.RFC3339))
		return c.Status().Patch(ctx, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "peer"}}, client.RawPatch(types.StrategicMergePatchType, report))
	})
	require.GreaterOrEqual(t, time.Since(died), 45*time.Second)
	awaitCondition("it does not answer peer on the site's LAN; pods that wait for it: default/" + pinned.Name + " (pinned to the node)")

	require.NoError(t, c.Reconnect(ctx, "dead"))
	awaitCondition("")
	require.Equal(t, pinned.UID, awaitReadyPods("dead", 1, func() error { return nil }).Items[0].UID)
	require.NoError(t, os.RemoveAll(c.Dir))
}
