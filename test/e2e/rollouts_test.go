//go:build e2e

package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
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

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
)

func testRollouts(t *testing.T) {
	s := newTestSetup(t, "cp1", "edge1", "edge2", "edge3", "edge4")
	// The demo images have the daemon hello. demo-v1 has its version 1 and the CNI plugins 1.8, and demo-v2 newer ones.
	s.yurtadm(t, "init", "-f", s.writeSimpleClusterfile(t, repoPath(t, "dist", "demo-v1.tar"), "one edge1 edge2 edge3", "two edge4"))
	s.connect(t)
	for _, tag := range []string{"1", "2", "3"} {
		s.yurtadm(t, "image", "add", writeShellImage(t, "example.com/agent:"+tag, serveVersionScript))
	}
	// It is Ready for a while first, so that only a soak can detect the crash.
	s.yurtadm(t, "image", "add", writeShellImage(t, "example.com/agent:crash", `mkdir /www; echo >/www/index.html; httpd -p 8080 -h /www; sleep 4; exit 1`))
	runInOrder(t,
		subtest{"a DaemonSet from Helm runs in two versions", s.helmDaemonInTwoVersions},
		subtest{"a version that crashes is rolled back in wave one", s.crashIsRolledBack},
		subtest{"a wrong tag causes no downtime", s.wrongTagCausesNoDowntime},
		subtest{"an operator pauses, approves and requests a rollout", s.manualRolloutControl},
		subtest{"pools are selected, rolled back, unpinned and deleted", s.poolsAreManaged},
		subtest{"a scale-up is paced", s.scaleUpIsPaced},
		subtest{"an offline node is reported, and updated when it reconnects", s.offlineNodeIsUpdatedLater},
	)
}

func poolOne() []string { return []string{"edge1", "edge2", "edge3"} }

// upgradeAgentArgs uses --kubeconfig, as for a cluster that yurtadm did not create.
func (s *testSetup) upgradeAgentArgs(pool, tag string, extra ...string) []string {
	return slices.Concat([]string{"upgrade", "--kubeconfig", s.kubeconfig, "--pool", pool, "--daemon", "agent", "--set", "agent=example.com/agent:" + tag}, extra)
}

func (s *testSetup) rollout(t *testing.T, verb, pool string, extra ...string) string {
	t.Helper()
	return s.yurtadm(t, slices.Concat([]string{"rollout", verb, "--kubeconfig", s.kubeconfig, "--pool", pool, "--daemon", "agent"}, extra)...)
}

func (s *testSetup) awaitPhase(t *testing.T, pool, phase string) {
	t.Helper()
	eventually(t, 3*time.Minute, func() error {
		var all []struct {
			Current bool // whether the daemon controller has seen the latest spec
			Subset  struct{ Phase, Message string }
		}
		require.NoError(t, json.Unmarshal([]byte(s.yurtadmOutput(t, "rollout", "status", "--pool", pool, "--daemon", "agent", "-o", "json")), &all))
		if !all[0].Current || all[0].Subset.Phase != phase {
			return fmt.Errorf("pool %s is not %s: %+v", pool, phase, all[0])
		}
		return nil
	})
}

func (s *testSetup) servedVersions(t *testing.T, app string, nodes ...string) (all []string) {
	t.Helper()
	for _, node := range nodes {
		all = append(all, s.servedVersion(t, app, node))
	}
	return all
}

// editStrategy gives the agent's subset of a pool a new strategy.
func (s *testSetup) editStrategy(t *testing.T, pool string, edit func(*apps.Strategy)) {
	require.NoError(t, retry.RetryOnConflict(retry.DefaultRetry, func() error {
		var agent apps.UnitedDaemonSet
		require.NoError(t, s.api.Get(t.Context(), client.ObjectKey{Namespace: "default", Name: "agent"}, &agent))
		subset := agent.Spec.Subset(pool)
		subset.Strategy = &apps.Strategy{}
		edit(subset.Strategy)
		return s.api.Update(t.Context(), &agent)
	}))
}

func (s *testSetup) helmDaemonInTwoVersions(t *testing.T) {
	const noInput = ""
	helm := func(args ...string) { s.run(t, noInput, runRepoScript(t, "tool.sh", "helm"), args...) }
	helm("install", "agent", "testdata/agent")
	installed := podAndContainerIDs(s.awaitPods(t, 4, withAppName("agent")))
	s.kubectlApply(t, `{apiVersion: apps.yurtadm.io/v1alpha1, kind: UnitedDaemonSet, metadata: {name: agent},
		spec: {targetRef: {name: agent}, strategy: {maxUnavailable: 1, onFailure: Rollback, waves: [{upTo: 100%, soak: 0s}]}}}`)
	s.kubectl(t, "wait", "uniteddaemonset/agent", "--for=condition=Ready", "--timeout=2m")
	require.Equal(t, installed, podAndContainerIDs(s.pods(t, withAppName("agent"))), "adopting the DaemonSet restarted a pod")

	s.yurtadm(t, s.upgradeAgentArgs("two", "2")...)
	require.Equal(t, []string{"1", "1", "1", "2"}, s.servedVersions(t, "agent", "edge1", "edge2", "edge3", "edge4"))

	history := s.watchPods(t, "agent", func() {
		helm("upgrade", "agent", "testdata/agent", "--set", "setting=second")
		eventually(t, 3*time.Minute, func() error {
			for _, pod := range s.awaitPods(t, 4, withAppName("agent")) {
				if setting := pod.Spec.Containers[0].Env[0].Value; setting != "second" {
					return fmt.Errorf("pod %s still has the setting %s", pod.Name, setting)
				}
			}
			return nil
		})
	})
	require.Equal(t, 1, history.maxUnavailable(poolOne()...))
	require.Equal(t, []string{"1", "1", "1", "2"}, s.servedVersions(t, "agent", "edge1", "edge2", "edge3", "edge4"))
}

func (s *testSetup) crashIsRolledBack(t *testing.T) {
	s.awaitPhase(t, "one", "Done")
	history := s.watchPods(t, "agent", func() {
		s.requireFailure(t, s.upgradeAgentArgs("one", "crash", "--waves", "1,100%", "--soak", "60s"), "did not reach crash in pool one (RolledBack)")
	})
	require.Len(t, history.nodesThatRan("example.com/agent:crash"), 1)
	require.Equal(t, 1, history.maxUnavailable(poolOne()...))
	require.Equal(t, []string{"1", "1", "1"}, s.servedVersions(t, "agent", poolOne()...))
	require.Regexp(t, `crash .* failed`, s.rollout(t, "history", "one"))

	rolledBack := podAndContainerIDs(s.pods(t, withAppName("agent")))
	s.rollout(t, "undo", "one")
	require.Equal(t, rolledBack, podAndContainerIDs(s.pods(t, withAppName("agent"))), "undo after an automatic rollback restarted a pod")
}

func (s *testSetup) wrongTagCausesNoDowntime(t *testing.T) {
	before := podAndContainerIDs(s.pods(t, withAppName("agent")))
	history := s.watchPods(t, "agent", func() {
		s.requireFailure(t, s.upgradeAgentArgs("one", "typo"), "did not reach typo in pool one (Blocked)", "example.com/agent:typo")
		s.rollout(t, "undo", "one")
	})
	require.Zero(t, history.maxUnavailable(poolOne()...))
	require.Equal(t, before, podAndContainerIDs(s.pods(t, withAppName("agent"))))
}

func (s *testSetup) manualRolloutControl(t *testing.T) {
	s.editStrategy(t, "one", func(strategy *apps.Strategy) {
		strategy.Waves = []apps.Wave{{UpTo: intstr.FromInt32(1), Soak: &metav1.Duration{}}, {UpTo: intstr.FromString("100%"), Soak: &metav1.Duration{}, Approval: true}}
	})
	s.rollout(t, "pause", "one")
	s.yurtadm(t, s.upgradeAgentArgs("one", "2", "--no-wait")...)
	s.awaitPhase(t, "one", "Paused")
	require.Equal(t, []string{"1", "1", "1"}, s.servedVersions(t, "agent", poolOne()...))
	s.rollout(t, "resume", "one")
	s.awaitPhase(t, "one", "WaitingForApproval")
	require.ElementsMatch(t, []string{"2", "1", "1"}, s.servedVersions(t, "agent", poolOne()...))
	s.rollout(t, "status", "one")
	s.rollout(t, "approve", "one")
	s.rollout(t, "status", "one", "--wait")
	require.Equal(t, []string{"2", "2", "2"}, s.servedVersions(t, "agent", poolOne()...))
	s.requireFailure(t, []string{"rollout", "approve", "--pool", "one"}, "no wave is waiting for approval")

	s.editStrategy(t, "two", func(strategy *apps.Strategy) { strategy.Type = apps.StrategyOnRequest })
	s.yurtadm(t, s.upgradeAgentArgs("two", "3", "--no-wait")...)
	s.awaitPhase(t, "two", "WaitingForRequest")
	require.Equal(t, "2", s.servedVersion(t, "agent", "edge4"))
	s.yurtadm(t, "rollout", "request", "--node", "edge4")
	s.rollout(t, "status", "two", "--wait")
	require.Equal(t, "3", s.servedVersion(t, "agent", "edge4"))
	for _, pool := range []string{"one", "two"} {
		s.editStrategy(t, pool, func(*apps.Strategy) {})
	}
}

func (s *testSetup) poolsAreManaged(t *testing.T) {
	v2 := repoPath(t, "dist", "demo-v2.tar")
	s.yurtadm(t, "pool", "create", "two", "--labels", "ring=canary")
	s.yurtadm(t, "upgrade", "--pool-selector", "ring=canary", "--image", v2, "--soak", "0")
	require.Equal(t, []string{"1", "2"}, s.servedVersions(t, "hello", "edge1", "edge4"))
	require.Regexp(t, `two +1/1 +demo-v2 +ring=canary`, s.yurtadm(t, "pool", "list"))

	s.yurtadm(t, "rollout", "pause", "--pool", "two", "--daemon", "hello")
	s.yurtadm(t, "rollout", "undo", "--pool", "two", "--no-wait")
	s.yurtadm(t, "rollout", "undo", "--pool", "two") // This waits for the first undo, and must not revert it.
	require.Equal(t, "1", s.servedVersion(t, "hello", "edge4"))
	s.requireCNIPluginVersion(t, "edge4", "1.8")
	require.Equal(t, "3", s.servedVersion(t, "agent", "edge4"), "undo rolled back more than the last upgrade")

	history := s.watchPods(t, "hello", func() {
		s.yurtadm(t, "upgrade", "--pool", "two,one", "--image", v2, "--max-unavailable", "2", "--soak", "0")
	})
	require.Equal(t, 2, history.maxUnavailable("edge1", "edge2", "edge3", "edge4"))
	s.yurtadm(t, "upgrade", "--pool", "two", "--unpin")
	require.Equal(t, []string{"2", "1"}, s.servedVersions(t, "hello", "edge1", "edge4"))

	s.requireFailure(t, []string{"pool", "delete", "two"}, "still has 1 node: edge4")
	s.yurtadm(t, "pool", "move", "edge4", "--pool", "one")
	eventually(t, 2*time.Minute, func() error {
		if pods := s.awaitPods(t, 1, withAppName("hello"), onNode("edge4")); !strings.Contains(pods[0].Spec.Containers[0].Image, "hello:2") {
			return errors.New("edge4 does not run its new pool's version")
		}
		return nil
	})
	s.yurtadm(t, "pool", "delete", "two")
	require.NotContains(t, s.yurtadm(t, "pool", "list"), "two")
	s.requireFailure(t, []string{"init", "-f", filepath.Join(s.home, "Clusterfile")}, `is in pool "one", not "two"`)
}

func (s *testSetup) scaleUpIsPaced(t *testing.T) {
	s.kubectlApply(t, `
{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {replicas: 0,
 selector: {matchLabels: {app.kubernetes.io/name: web}},
 template: {metadata: {labels: {app.kubernetes.io/name: web}}, spec: {containers: [{name: web, image: "example.com/agent:1"}]}}}}
---
{apiVersion: apps.yurtadm.io/v1alpha1, kind: PacePolicy, metadata: {name: web},
 spec: {targetRef: {kind: Deployment, name: web}, maxStarting: 4, waves: [{upTo: 2, soak: 5s}, {upTo: 100%}]}}`)
	s.kubectl(t, "wait", "pacepolicy/web", "--for=condition=Ready", "--timeout=1m")
	history := s.watchPods(t, "web", func() {
		s.kubectl(t, "scale", "deployment/web", "--replicas=30")
		s.awaitPods(t, 30, withAppName("web"))
	})
	starting := func(pod *corev1.Pod) bool { return len(pod.Spec.SchedulingGates) == 0 && !isReady(pod) }
	require.Equal(t, 4, history.maxMatching(starting))
	firstWave := slices.IndexFunc(history, func(snapshot []corev1.Pod) bool { return podHistory{snapshot}.maxMatching(isReady) == 2 })
	require.Equal(t, 2, history[:firstWave+1].maxMatching(func(pod *corev1.Pod) bool { return len(pod.Spec.SchedulingGates) == 0 }))
	s.kubectl(t, "delete", "deployment/web", "--cascade=foreground")
}

func (s *testSetup) offlineNodeIsUpdatedLater(t *testing.T) {
	s.awaitPhase(t, "one", "Done")
	require.NoError(t, s.lab.Host("edge2").Disconnect())
	s.kubectl(t, "wait", "node/edge2", "--for=condition=Ready=Unknown", "--timeout=2m")
	require.Contains(t, s.yurtadm(t, s.upgradeAgentArgs("one", "3")...), "except for 1 offline node that will be updated after reconnecting: edge2")
	require.Equal(t, []string{"3", "3", "3"}, s.servedVersions(t, "agent", "edge1", "edge3", "edge4"))
	require.NoError(t, s.lab.Host("edge2").Reconnect())
	s.awaitPhase(t, "one", "Done")
	require.Equal(t, "3", s.servedVersion(t, "agent", "edge2"))
}
