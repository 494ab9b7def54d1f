//go:build e2e

package e2e

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/test/lab"
)

// testPoolRun has one pool, "shop", of two nodes ("boxes") behind NAT.
func testPoolRun(t *testing.T) {
	s := newTestSetup(t, "cp1")
	runInOrder(t,
		subtest{"init", func(t *testing.T) {
			s.yurtadm(t, "init", "-f", s.writeSimpleClusterfile(t, repoPath(t, "dist", "demo-v1.tar")))
			s.connect(t)
			controlPlanes := []string{"cp1"}
			nat := s.addNATSite(t, lab.SiteOptions{Name: "market"}, controlPlanes, "box1", "box2")
			for _, box := range []string{"box1", "box2"} {
				s.runOn(t, box, nat.joinCommand(s.createToken(t, "--pool", "shop", "--site", "market")))
			}
			s.awaitHealthy(t)
		}},
		subtest{"a script that fails stops at one node", func(t *testing.T) { s.failingScriptStopsAtOneNode(t, "shop", "box1", "box2") }},
		subtest{"a reboot never has both boxes down", func(t *testing.T) { s.rebootKeepsOneBoxUp(t, "shop", "box1", "box2") }},
	)
}

// startOrder returns two boxes with the one that has started first. A box waits until the other has been Ready for a
// while, so their names do not decide that.
func startOrder(t *testing.T, started string, boxes []string) (first, second string) {
	i := slices.Index(boxes, started)
	require.NotEqual(t, -1, i, "exactly one of %v must have started, not %q", boxes, started)
	return boxes[i], boxes[1-i]
}

func (s *testSetup) failingScriptStopsAtOneNode(t *testing.T, pool string, boxes ...string) {
	script := s.writeFile(t, "fail.sh", "\ufeff#!/bin/sh\r\necho ran >>/root/failed\r\necho swordfish\r\nexit 3\r\n")
	s.requireFailure(t, []string{"pool", "run", "--pool", pool, "--script", script}, " (the script exited with status 3)")
	name := s.kubectl(t, "get", "poolruns", "-o", `jsonpath={.items[?(@.status.phase=="Failed")].metadata.name}`)
	first, second := startOrder(t, s.kubectl(t, "get", "noderuns", "-l", apps.PoolRunLabel+"="+name, "-o", "jsonpath={.items[*].status.node}"), boxes)
	require.Contains(t, s.yurtadmOutput(t, "pool", "runs", "show", name), "swordfish")
	require.NotContains(t, s.kubectl(t, "get", "poolruns,noderuns,pods", "-A", "-o", "yaml"), "swordfish")
	s.requireFailure(t, []string{"status", "--exit-code"}, "the PoolRun "+name+" is Failed")
	require.Contains(t, s.yurtadmOutput(t, "history", "--pool", pool), "yurtadm pool run")

	s.kubectl(t, "create", "clusterrole", "run-editor", "--verb=get,patch", "--resource=poolruns")
	s.kubectl(t, "create", "clusterrolebinding", "run-editor", "--clusterrole=run-editor", "--user=editor")
	out, err := s.command(t.Context(), kubectlProgram(t), "--as=editor", "patch", "poolrun", name, "--type=merge", `--patch={"spec":{"retries":1}}`).CombinedOutput()
	require.Error(t, err)
	require.Contains(t, string(out), `"exec hosts"`, "the error must name the RBAC permission that the user lacks")

	s.yurtadm(t, "pool", "runs", "stop", name)
	s.runOn(t, first, `test "$(cat /root/failed)" = ran`)
	s.runOn(t, second, "test ! -e /root/failed")
}

func (s *testSetup) rebootKeepsOneBoxUp(t *testing.T, pool string, boxes ...string) {
	oldBoot := map[string]string{}
	for _, box := range boxes {
		oldBoot[box] = s.node(t, box).Status.NodeInfo.BootID
	}
	// The script outlives the container runtime's restart.
	script := s.writeFile(t, "patch.sh", "systemctl restart containerd && echo ran >>/root/patched\n")
	run := s.start(t, "pool", "run", "--pool", pool, "--script", script, "--reboot")
	var started string
	eventually(t, s.timeout(2*time.Minute), func() error {
		if started = s.kubectl(t, "get", "noderuns", "-l", apps.ActivePoolRunLabel, "-o", "jsonpath={.items[*].status.node}"); started == "" {
			return errors.New("no box has started")
		}
		return nil
	})
	first, second := startOrder(t, started, boxes)

	// The second box may not even begin its script until the first is back.
	s.completeReboot(t, first)
	eventually(t, s.timeout(5*time.Minute), func() error {
		_, err := s.lab.Host(second).Run(t.Context(), "test ! -e /root/patched")
		notBack := s.checkBackFromReboot(t, first, oldBoot[first])
		require.True(t, err == nil || notBack == nil, "%s began while %v: %v", second, notBack, err)
		return notBack
	})
	s.completeReboot(t, second)
	require.NoError(t, s.checkBackFromReboot(t, first, oldBoot[first]))

	status, out := run.awaitExit(t, s.timeout(5*time.Minute))
	require.Zero(t, status, out)
	require.Contains(t, out, "succeeded on 2 of 2 nodes")
	for box, bootID := range oldBoot {
		require.NoError(t, s.checkBackFromReboot(t, box, bootID))
		s.runOn(t, box, `test "$(cat /root/patched)" = ran`)
	}
}

// completeReboot waits until a host has shut down, and boots it. A namespace host cannot boot by itself.
func (s *testSetup) completeReboot(t *testing.T, host string) {
	ctx, cancel := context.WithTimeout(t.Context(), s.timeout(6*time.Minute))
	defer cancel()
	require.NoError(t, s.lab.Host(host).CompleteReboot(ctx))
}

func (s *testSetup) checkBackFromReboot(t *testing.T, node, oldBootID string) error {
	if s.node(t, node).Status.NodeInfo.BootID == oldBootID {
		return fmt.Errorf("%s has not reported a new boot", node)
	}
	var pods corev1.PodList
	require.NoError(t, s.api.List(t.Context(), &pods, client.MatchingFields{"spec.nodeName": node}))
	for _, pod := range pods.Items {
		if pod.Namespace != apps.PoolRunNamespace && slices.ContainsFunc(pod.Status.ContainerStatuses, func(c corev1.ContainerStatus) bool { return !c.Ready }) {
			return fmt.Errorf("pod %s on %s is not ready", pod.Name, node)
		}
	}
	return nil
}
