package nodeconfig

// The API server's client certificate for kubelets. Only control planes have its key, so it also identifies a control
// plane to another's yurt-node.
const (
	KubeletClientUser = "kube-apiserver-kubelet-client"
	KubeletClientCert = "/etc/kubernetes/pki/apiserver-kubelet-client.crt"
	KubeletClientKey  = "/etc/kubernetes/pki/apiserver-kubelet-client.key"
)

// RemoteShellAnnotation is "true" on a NodePool whose nodes allow yurtadm node shell, and on a Node in no pool that
// allows it. Those from an earlier yurtadm do not have it.
const RemoteShellAnnotation = "apps.yurtadm.io/remote-shell"
