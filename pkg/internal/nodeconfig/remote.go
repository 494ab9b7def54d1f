package nodeconfig

// The API server's client certificate for kubelets. Only control planes have its key, so it also identifies a control
// plane to another's yurt-node.
const (
	KubeletClientUser = "kube-apiserver-kubelet-client"
	KubeletClientCert = "/etc/kubernetes/pki/apiserver-kubelet-client.crt"
	KubeletClientKey  = "/etc/kubernetes/pki/apiserver-kubelet-client.key"
)

// RemoteShellAnnotation is "true" on a NodePool whose nodes allow yurtadm node shell. A pool from an earlier yurtadm
// does not have it. On a Node that is in no pool, "false" turns the shell off.
const RemoteShellAnnotation = "apps.yurtadm.io/remote-shell"
