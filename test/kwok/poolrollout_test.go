//go:build e2e

package kwok_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
)

// poolsScenario is a scenario with one daemon, and pools of two nodes that are listed in one subset.
type poolsScenario struct {
	daemon
	pools []string
	// nodesOf has the nodes of each pool, in the same order.
	nodesOf [][]string
}

func newPoolsScenario(t *testing.T, name string, count int) *poolsScenario {
	s, f := newScenario(t, name), &poolsScenario{}
	for i := range count {
		f.pools = append(f.pools, fmt.Sprint(name, "-", i))
		f.nodesOf = append(f.nodesOf, s.addNodes(2, f.pools[i]))
	}
	s.awaitNodes(corev1.ConditionTrue, s.nodes...)
	f.daemon = s.createRunningDaemon(v1alpha1.Strategy{OnFailure: v1alpha1.FailureRollback}, v1alpha1.Subset{Name: "shops", Pools: f.pools})
	return f
}

func (f *poolsScenario) yurtadm(args ...string) error {
	_, err := cluster.Yurtadm(f.Context(), append(args, "--kubeconfig", cluster.Kubeconfig, "--daemon", f.name+"/agent", "--pool", strings.Join(f.pools, ","))...)
	return err
}

func (f *poolsScenario) awaitPoolRollout(phase v1alpha1.Phase) {
	f.Helper()
	f.must(read(f.scenario, f.UnitedDaemonSet))
	poolRollout := &v1alpha1.PoolRollout{}
	poolRollout.Name = f.Spec.Subsets[0].PoolRollout
	f.await("the PoolRollout to be "+string(phase), func() error {
		if err := read(f.scenario, poolRollout); err != nil || poolRollout.Status.Phase == phase {
			return err
		}
		return fmt.Errorf("its status is %+v", poolRollout.Status)
	})
}

func TestPoolWavesContinueWithoutTheCommandAndSkipOfflinePools(t *testing.T) {
	f := newPoolsScenario(t, "shops", 6)
	f.must(cluster.Disconnect(t.Context(), f.nodesOf[0]...))
	f.awaitNodes(corev1.ConditionUnknown, f.nodesOf[0]...)
	f.must(f.yurtadm("upgrade", "--set", "agent="+v2, "--pool-waves", "1,50%,100%", "--soak", "2s", "--no-wait"))
	f.awaitPoolRollout(v1alpha1.PhaseOnlyOfflineLeft)
	f.must(cluster.Reconnect(t.Context(), f.nodesOf[0]...))
	f.awaitPoolRollout(v1alpha1.PhaseDone)
	f.awaitImage(v2, f.nodes...)

	order := f.nodesOfPodsCreatedWith(v2)
	for _, wave := range [][][]string{f.nodesOf[1:2], f.nodesOf[2:4], f.nodesOf[4:], f.nodesOf[:1]} {
		nodes := slices.Concat(wave...)
		require.ElementsMatch(t, nodes, order[:len(nodes)])
		order = order[len(nodes):]
	}
	f.requireNoControllerWrites()
}

func TestAFailedPoolWaveStopsTheRestAndRollsBack(t *testing.T) {
	f := newPoolsScenario(t, "kiosks", 4)
	// kwok makes a pod crash if its image has "crash" in its name.
	require.ErrorContains(t, f.yurtadm("upgrade", "--set", "agent=agent:crash", "--pool-waves", "1", "--rollback-on-failure"), "(RolledBack): 1 pool failed in wave 1 of 2")
	require.Len(t, f.nodesOfPodsCreatedWith("agent:crash"), 1)
	f.awaitImage(v1, f.nodes...)

	t.Log("A fault during the soak also rolls back the healthy pool of that wave.")
	f.must(f.yurtadm("upgrade", "--set", "agent="+v2, "--pool-waves", "2", "--soak", "1h", "--rollback-on-failure", "--no-wait"))
	f.awaitPoolRollout(v1alpha1.PhaseSoaking)
	f.must(cluster.CrashPod(t.Context(), f.observedChanges.now().daemonPods(f.nodesOf[1][0])[0]))
	f.awaitPoolRollout(v1alpha1.PhaseRolledBack)
	f.awaitImage(v1, f.nodes...)
	require.ElementsMatch(t, slices.Concat(f.nodesOf[:2]...), f.nodesOfPodsCreatedWith(v2))

	t.Log("Undo cancels the upgrade without restarting a pod.")
	restarts := len(f.nodesOfPodsCreatedWith(v1))
	f.must(f.yurtadm("rollout", "undo"))
	f.awaitPhase(v1alpha1.PhaseDone)
	require.Len(t, f.nodesOfPodsCreatedWith(v1), restarts)
}

func TestAJoiningNodeMayReadTheStableRevisionOfAListedPool(t *testing.T) {
	token := newScenario(t, "listed-join").as("system:bootstrap:abcdef", "system:bootstrappers:yurtadm")
	err := token.Get(t.Context(), client.ObjectKey{Namespace: "kube-system", Name: "programs.shop"}, &v1alpha1.DaemonPoolStatus{})
	require.True(t, apierrors.IsNotFound(err), err)
}
