package provision

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/kubernetes/cmd/kubeadm/app/constants"

	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

func TestControlPlaneInAnEdgePoolRunsWorkloadsButIsNoEdgeNode(t *testing.T) {
	listed := clusterfile.Host{Address: "a", ControlPlane: true, Schedulable: true, Pool: "shop"}
	h := &session.Host{Host: state.Host{Host: listed, Observed: state.ObservedHost{Facts: &host.Facts{Hostname: "a"}}}}
	const cloudPool = false
	require.NoError(t, ApplyNodeOptions(t.Context(), state.NodeOptions{}, h, cloudPool))
	spec := &clusterfile.Cluster{Hosts: []clusterfile.Host{listed}, Pools: []clusterfile.Pool{{Name: "shop"}}}
	own := corev1.Taint{Key: "own", Effect: corev1.TaintEffectNoSchedule}
	node := &corev1.Node{Spec: corev1.NodeSpec{Taints: []corev1.Taint{constants.ControlPlaneTaint, own}}}
	Builder{Desired: &state.Desired{Record: &state.Record{Spec: spec}}}.setLabelsAndTaints(h, node)
	require.Equal(t, []corev1.Taint{own}, node.Spec.Taints)
	require.Subset(t, node.Labels, map[string]string{openyurt.NodePoolLabel: "shop", openyurt.EdgeWorkerLabel: "false", constants.LabelNodeRoleControlPlane: ""})
	require.NotContains(t, node.Labels, nodeconfig.ManagedProgramsLabel) // The daemon "programs" must not select it.
	require.NotContains(t, node.Labels, corev1.LabelNodeExcludeBalancers)

	setSchedulable(node, &clusterfile.Host{})
	require.Equal(t, []corev1.Taint{own, constants.ControlPlaneTaint}, node.Spec.Taints)
	require.Contains(t, node.Labels, corev1.LabelNodeExcludeBalancers)

	setSchedulable(node, &clusterfile.Host{Schedulable: true, Labels: map[string]string{corev1.LabelNodeExcludeBalancers: "true"}})
	require.Equal(t, "true", node.Labels[corev1.LabelNodeExcludeBalancers])
}
