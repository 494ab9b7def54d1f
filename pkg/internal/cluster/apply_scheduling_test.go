//go:build e2e

package cluster

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/kubernetes/cmd/kubeadm/app/constants"
	"sigs.k8s.io/controller-runtime/pkg/client"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
)

func TestAControlPlaneRunsWorkloadsInAPoolWithoutSSH(t *testing.T) {
	// p runs commands without SSH, as a CI pipeline does. pipelineFile is its Clusterfile, with the image v1.tar.
	p := newPipeline(t)
	p.createControlPlaneObjects()
	plane := func() state.Node { return state.NewNode(new(p.node("plane"))) }
	setTaints := func(taints ...corev1.Taint) {
		node := p.node("plane")
		node.Labels[constants.LabelNodeRoleControlPlane], node.Spec.Taints = "", taints
		require.NoError(t, p.cluster.Update(t.Context(), &node))
	}
	p.apply(pipelineFile, ApplyOptions{})
	p.awaitAgents("1", "1", "1") // The daemon's versions on the nodes plane (the control plane), a and b.
	setTaints(constants.ControlPlaneTaint)

	schedulable := strings.NewReplacer("[master]", "[master, node], pool: a", "{name: a}", "{name: a, image: v2.tar}").Replace(pipelineFile)
	summary, _, err := p.try(schedulable, ApplyOptions{DryRun: true})
	require.NoError(t, err)
	require.True(t, summary.IsDestructive())
	require.Contains(t, summary.String(), "begin to run workloads on control plane plane")
	p.apply(schedulable, ApplyOptions{})
	p.awaitAgents("2", "2", "1")
	require.True(t, plane().Schedulable)

	t.Log("Only apply repairs the taint.")
	setTaints(constants.ControlPlaneTaint)
	_, _, err = p.upgradeAll("v1", ApplyOptions{})
	require.NoError(t, err)
	require.False(t, plane().Schedulable)
	p.apply(schedulable, ApplyOptions{})
	require.True(t, plane().Schedulable)

	p.apply(pipelineFile, ApplyOptions{})
	require.False(t, plane().Schedulable)
	require.Empty(t, plane().Pool)
	require.Contains(t, p.node("plane").Labels, corev1.LabelNodeExcludeBalancers)
	t.Log("The daemon no longer runs there, and so does not block its next rollout.")
	p.apply(strings.Replace(pipelineFile, "v1.tar", "v2.tar", 1), ApplyOptions{})
	var pods corev1.PodList
	require.NoError(t, p.cluster.List(t.Context(), &pods, client.MatchingFields{"spec.nodeName": "plane"}, client.HasLabels{apps.DaemonLabel}))
	require.Empty(t, pods.Items)
	require.Zero(t, p.sshLogins.Load())
}
