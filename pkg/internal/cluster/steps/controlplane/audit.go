package controlplane

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	kubeadm "k8s.io/kubernetes/cmd/kubeadm/app/apis/kubeadm/v1beta4"
	"sigs.k8s.io/yaml"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/render"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
)

// auditLogDir is in /var/log, where the kubelet must also write to start the API server. So the log adds no disk that
// could keep it from starting. The API server creates the files with mode 0600.
const auditLogDir = "/var/log/yurtadm-audit"

// auditPolicyFile has the policy's digest in its name. The API server reads the file only when it starts, so a new policy
// must change the manifest, and a rollback of the manifest needs the old file.
func auditPolicyFile() string {
	text, _ := yaml.Marshal(render.AuditPolicy()) // Writing the file reports this error.
	return apiServerDir + "/audit-policy-" + host.Sum(text)[:8] + ".yaml"
}

// addAuditDefaults enables the audit log. Arguments that the user set take precedence. With the user's own policy it adds
// nothing, because that policy may log bodies that are only meant for a webhook.
func addAuditDefaults(server *kubeadm.APIServer) {
	if hasArg(server, "audit-policy-file") {
		return
	}
	isMounted := slices.ContainsFunc(server.ExtraVolumes, func(volume kubeadm.HostPathMount) bool { return volume.MountPath == auditLogDir })
	if !isMounted {
		server.ExtraVolumes = append(server.ExtraVolumes, kubeadm.HostPathMount{Name: "yurtadm-audit", HostPath: auditLogDir, MountPath: auditLogDir, PathType: corev1.HostPathDirectoryOrCreate})
	}
	for _, arg := range []kubeadm.Arg{
		{Name: "audit-policy-file", Value: auditPolicyFile()},
		{Name: "audit-log-path", Value: auditLogDir + "/audit.log"},
		{Name: "audit-log-maxsize", Value: "20"}, // MiB
		{Name: "audit-log-maxbackup", Value: "9"},
		{Name: "audit-log-mode", Value: "blocking"}, // Unlike blocking-strict, it serves a request that cannot be logged.
	} {
		if !hasArg(server, arg.Name) {
			server.ExtraArgs = append(server.ExtraArgs, arg)
		}
	}
}
