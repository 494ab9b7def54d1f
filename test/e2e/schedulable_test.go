//go:build e2e

package e2e

import (
	"testing"

	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const controlPlaneTaint = "node-role.kubernetes.io/control-plane:NoSchedule"

// exportWithHost returns the path of the exported Clusterfile, in which a host has only its login and these fields.
func (s *testSetup) exportWithHost(t *testing.T, host, fields string) string {
	file, entry := s.export(t), exportedHosts{IPs: []string{s.addresses(host)}}
	require.NoError(t, yaml.Unmarshal([]byte(fields), &entry))
	if login, exported := file.hostsItem(t, s.addresses(host)).Other["ssh"]; exported {
		entry.Other["ssh"] = login
	}
	file.removeHost(t, s.addresses(host))
	file.Spec.Hosts = append(file.Spec.Hosts, entry)
	return s.saveClusterfile(t, file)
}

// requireSchedulable checks a control plane's taint, and the label that excludes it from load balancers.
func (s *testSetup) requireSchedulable(t *testing.T, name string, want bool) corev1.Node {
	t.Helper()
	var node corev1.Node
	require.NoError(t, s.api.Get(t.Context(), client.ObjectKey{Name: name}, &node))
	tainted := false
	for _, taint := range node.Spec.Taints {
		tainted = tainted || taint.ToString() == controlPlaneTaint
	}
	_, excluded := node.Labels[corev1.LabelNodeExcludeBalancers]
	require.Equal(t, []bool{!want, !want}, []bool{tainted, excluded}, "tainted and excluded: %v %v", node.Spec.Taints, node.Labels)
	return node
}

func (s *testSetup) controlPlaneRunsWorkloads(t *testing.T) {
	before := podAndContainerIDs(s.pods(t, onNode("cp3")))
	s.requireFailure(t, []string{"pool", "move", "cp3", "--pool", "two"}, "runs no workloads")

	file := s.exportWithHost(t, "cp3", "{roles: [master, node], pool: office}")
	s.requireFailure(t, []string{"apply", "-f", file, "--kubeconfig", s.kubeconfig}, "begin to run workloads on control plane cp3", "add --yes")
	s.requireSchedulable(t, "cp3", false)
	s.yurtadm(t, "apply", "-f", file, "--yes")
	require.Subset(t, s.requireSchedulable(t, "cp3", true).Labels, map[string]string{"apps.openyurt.io/nodepool": "office", "openyurt.io/is-edge-worker": "false"})
	s.requireSchedulable(t, "cp2", false)
	s.kubectlApply(t, `{apiVersion: v1, kind: Pod, metadata: {name: clerk, labels: {app.kubernetes.io/name: clerk}}, spec: {
		nodeSelector: {apps.openyurt.io/nodepool: office}, terminationGracePeriodSeconds: 1, containers: [{name: web, image: "example.com/web:7"}]}}`)
	require.Equal(t, "cp3", s.awaitPods(t, 1, withAppName("clerk"))[0].Spec.NodeName)
	require.Equal(t, "1", s.servedVersion(t, "hello", "cp3")) // hello is the demo image's example daemon.

	s.requireFailure(t, []string{"pool", "create", "office", "--site", "east"}, "must stay in the control planes' site")
	s.requireFailure(t, []string{"pool", "delete", "office"}, "still has control plane cp3")
	s.requireFailure(t, []string{"reset", "--pool", "office", "--yes"}, "does not reset control planes")
	const everyPool = "!retired" // No pool has this label.
	releaser := s.writeFile(t, "office.conf", s.yurtadmOutput(t, "user", "add", "office", "--role", "releaser", "--pool-selector", everyPool))
	withoutSSHKey := &testSetup{lab: s.lab, home: t.TempDir()}
	withoutSSHKey.requireFailure(t, []string{"rollout", "pause", "--pool", "office", "--kubeconfig", releaser}, "which has a control plane")
	s.yurtadm(t, "user", "remove", "office")

	s.kubectl(t, "taint", "node", "cp3", controlPlaneTaint)
	require.Contains(t, s.yurtadmOutput(t, "status", "-o", "json"), "ControlPlaneTaintDrift")
	s.yurtadm(t, "apply", "-f", s.saveClusterfile(t, s.export(t)), "--kubeconfig", s.kubeconfig)
	s.requireSchedulable(t, "cp3", true)

	file = s.exportWithHost(t, "cp3", "{roles: [master]}")
	require.Contains(t, s.yurtadm(t, "apply", "-f", file, "--kubeconfig", s.kubeconfig, "--yes"), "default/clerk")
	require.NotContains(t, s.requireSchedulable(t, "cp3", false).Labels, "apps.openyurt.io/nodepool")
	s.kubectl(t, "delete", "pod", "clerk")
	s.yurtadm(t, "pool", "delete", "office")
	s.awaitPods(t, 0, withAppName("hello"), onNode("cp3"))
	require.Subset(t, podAndContainerIDs(s.pods(t, onNode("cp3"))), before, "a pod of cp3 restarted")
}
