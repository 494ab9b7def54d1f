package status

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/kubernetes/cmd/kubeadm/app/constants"
)

func TestATaintThatContradictsTheRolesIsReported(t *testing.T) {
	for _, c := range []struct {
		schedulable, tainted bool
		want                 []Severity
	}{{false, true, nil}, {true, false, nil}, {true, true, []Severity{Problem}}, {false, false, []Severity{Warning}}} {
		o := newHealthyCluster(t)
		o.record.Spec.Hosts[0].ControlPlane, o.record.Spec.Hosts[0].Schedulable = true, c.schedulable
		if o.nodes[0].Labels[constants.LabelNodeRoleControlPlane] = ""; c.tainted {
			o.nodes[0].Spec.Taints = []corev1.Taint{constants.ControlPlaneTaint}
		}
		var got []Severity
		for _, f := range o.checkControlPlaneTaints() {
			got = append(got, f.Severity)
		}
		require.Equal(t, c.want, got, "%+v", c)
		require.Equal(t, !c.tainted, nodeStatus(o.nodes)[0].Schedulable)
	}
}
