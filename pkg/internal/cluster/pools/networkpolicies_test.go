package pools

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/render"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/netpol"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

func TestPoolEnforcesPoliciesOnlyWithTheNewPodNetwork(t *testing.T) {
	template := &corev1.PodTemplateSpec{Spec: corev1.PodSpec{Containers: []corev1.Container{
		{Name: "network", Command: []string{nodeconfig.YurtNodePath, "network"}, Args: []string{"--network-policy"}},
	}}}
	earlier := &runtime.RawExtension{Raw: []byte(`{"spec": {"containers": [{"name": "network", "args": null}]}}`)}
	d := daemons.Daemon{BaseTemplate: template, UnitedDaemonSet: &apps.UnitedDaemonSet{ObjectMeta: render.KubeSystemMeta("pod-network")}}
	d.Spec.Subsets = []apps.Subset{{Name: "pinned", Pool: "pinned", Patch: earlier}, {Name: "upgraded", Pool: "upgraded", Patch: earlier}}
	pools := lists.Map([]string{"following", "pinned", "upgraded"}, func(name string) daemons.Pool { return daemons.Pool{Name: name} })
	updates := []*poolUpdate{{pool: pools[2], daemon: d, classChange: &classChange{replacesPods: true, newTemplate: template}}}

	require.Equal(t, sets.New(noPool, "following"), enforcingPools([]daemons.Daemon{d}, pools, nil))
	require.Equal(t, sets.New(noPool, "following", "upgraded"), enforcingPools([]daemons.Daemon{d}, pools, updates))
	require.Empty(t, enforcingPools(nil, pools, nil), "another pod network")
}

func TestPlanNamesThePoliciesOfTheUpgradedPools(t *testing.T) {
	policy := func(namespace, name string, nodes ...string) netpol.Coverage {
		return netpol.Coverage{NetworkPolicy: &networkingv1.NetworkPolicy{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}}, Nodes: nodes}
	}
	nodesIn := map[string][]corev1.Node{}
	for _, pool := range []string{"a", "b", "c"} {
		nodesIn[pool] = []corev1.Node{{ObjectMeta: metav1.ObjectMeta{Name: pool + "1"}}}
	}
	policies := []netpol.Coverage{policy("jobs", "idle"), policy("till-a", "deny", "a1"), policy("till-b", "deny", "b1"), policy("till-c", "deny", "c1")}
	require.Equal(t, []string{"NetworkPolicy jobs/idle", "NetworkPolicy deny in the namespaces till-a, till-b"}, describePolicies(policies, nodesIn, sets.New("a", "b")))
}
