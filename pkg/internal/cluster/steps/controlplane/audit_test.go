package controlplane

import (
	"testing"

	"github.com/stretchr/testify/require"
	kubeadm "k8s.io/kubernetes/cmd/kubeadm/app/apis/kubeadm/v1beta4"
)

func TestAuditDefaultsKeepTheUsersSettings(t *testing.T) {
	withDefaults := func(own kubeadm.ControlPlaneComponent) kubeadm.ControlPlaneComponent {
		server := kubeadm.APIServer{ControlPlaneComponent: own}
		addAuditDefaults(&server)
		return server.ControlPlaneComponent
	}
	// A new digest restarts the API servers of every cluster, so the changelog must mention it.
	policy := kubeadm.Arg{Name: "audit-policy-file", Value: "/etc/kubernetes/yurtadm/audit-policy-9b07d62c.yaml"}
	path, size := kubeadm.Arg{Name: "audit-log-path", Value: "/var/log/yurtadm-audit/audit.log"}, kubeadm.Arg{Name: "audit-log-maxsize", Value: "20"}
	backups, mode := kubeadm.Arg{Name: "audit-log-maxbackup", Value: "9"}, kubeadm.Arg{Name: "audit-log-mode", Value: "blocking"}
	plain := withDefaults(kubeadm.ControlPlaneComponent{})
	require.Equal(t, []kubeadm.Arg{policy, path, size, backups, mode}, plain.ExtraArgs)
	require.Equal(t, []kubeadm.HostPathMount{{Name: "yurtadm-audit", HostPath: auditLogDir, MountPath: auditLogDir, PathType: "DirectoryOrCreate"}}, plain.ExtraVolumes)

	off, more := kubeadm.Arg{Name: "audit-log-path"}, kubeadm.Arg{Name: "audit-log-maxbackup", Value: "50"}
	require.Equal(t, []kubeadm.Arg{off, more, policy, size, mode}, withDefaults(kubeadm.ControlPlaneComponent{ExtraArgs: []kubeadm.Arg{off, more}}).ExtraArgs)

	otherDisk := []kubeadm.HostPathMount{{Name: "audit", HostPath: "/srv/audit", MountPath: auditLogDir}}
	require.Equal(t, otherDisk, withDefaults(kubeadm.ControlPlaneComponent{ExtraVolumes: otherDisk}).ExtraVolumes)

	ownPolicy := kubeadm.ControlPlaneComponent{ExtraArgs: []kubeadm.Arg{{Name: "audit-policy-file", Value: "/etc/audit.yaml"}}}
	require.Equal(t, ownPolicy, withDefaults(ownPolicy))
}
