//go:build e2e && linux

package managementserver

import (
	"cmp"
	"flag"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
)

var benchmarkPools = flag.Int("dashboard-pools", 0, "run TestDashboardSpeed with this many pools")

// TestDashboardSpeed is the benchmark of make bench-dashboard.
func TestDashboardSpeed(t *testing.T) {
	if *benchmarkPools == 0 {
		t.Skip("it needs -dashboard-pools")
	}
	c, b := startShops(t), startBrowser(t)
	shops := make([]string, *benchmarkPools)
	for i := range shops {
		shops[i] = fmt.Sprintf("shop-%04d", i)
	}
	c.addShops(shops[0])
	c.makeListedPools(shops)
	c.KillAllButEtcdAndAPIServer()
	c.copyShop(shops[0], shops[1:])

	measure := func(what string, work func()) {
		started := time.Now()
		work()
		b.awaitFrame()
		t.Logf("%s: %.2f s", what, time.Since(started).Seconds())
	}
	notReady := client.RawPatch(types.StrategicMergePatchType, []byte(`{"status": {"conditions": [{"type": "Ready", "status": "False"}]}}`))
	for run := range 3 {
		var address string
		var stop func()
		measure("start", func() { address, stop = c.startDashboard(c.admin) })
		measure("first view", func() {
			b.logIn(address)
			b.awaitCount("[id^=pool-]", len(shops))
		})
		for _, shop := range shops[3*run : 3*run+3] {
			measure("change", func() {
				require.NoError(t, c.Status().Patch(t.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: shop + "-1"}}, notReady))
				b.awaitText("#pool-"+shop, "1 of 2 nodes ready")
			})
		}
		b.awaitText("#context", "control planes checked")
		if run == 0 {
			b.screenshot("large")
		}
		stop()
	}
}

// makeListedPools gives each pool a DaemonPoolStatus, as an upgrade of the fleet does.
func (c *testCluster) makeListedPools(names []string) {
	agent := c.agent()
	require.NoError(c, agent.Edit(c.Context(), c, func(d daemons.Daemon) error {
		d.Spec.Subsets = []apps.Subset{{Name: "shops", Pools: names}}
		return nil
	}))
	require.NoError(c, agent.AwaitObserved(c.Context(), c))
	require.Greater(c, len(agent.Status.Subsets), len(names))
}

// copyShop copies a pool with its nodes and pods. The controllers would need many minutes to start that many pods.
func (c *testCluster) copyShop(from string, names []string) {
	var (
		pool openyurt.NodePool
		node corev1.Node
		pods corev1.PodList
	)
	ctx := c.Context()
	require.NoError(c, cmp.Or(
		c.Get(ctx, client.ObjectKey{Name: from}, &pool), c.Get(ctx, client.ObjectKey{Name: from + "-1"}, &node), c.List(ctx, &pods, client.MatchingFields{"spec.nodeName": from + "-1"}),
	))
	create := func(object client.Object, name string) error {
		object.SetName(name)
		object.SetResourceVersion("")
		return c.Create(ctx, object)
	}
	var group errgroup.Group
	group.SetLimit(16)
	for _, name := range names {
		group.Go(func() error { return create(pool.DeepCopy(), name) })
		for _, nodeName := range []string{name + "-1", name + "-2"} {
			group.Go(func() error {
				node, pod := node.DeepCopy(), pods.Items[0].DeepCopy()
				node.Labels[openyurt.NodePoolLabel], pod.Spec.NodeName = name, nodeName
				if err := cmp.Or(create(node, nodeName), create(pod, "agent-"+nodeName)); err != nil {
					return err
				}
				pod.Status = *pods.Items[0].Status.DeepCopy()
				return c.Status().Update(ctx, pod)
			})
		}
	}
	require.NoError(c, group.Wait())
}
