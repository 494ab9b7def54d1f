package clusterfile

import (
	"strings"

	"go.yaml.in/yaml/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubeproxy "k8s.io/kube-proxy/config/v1alpha1"
	kubelet "k8s.io/kubelet/config/v1beta1"
	kubeadm "k8s.io/kubernetes/cmd/kubeadm/app/apis/kubeadm/v1beta4"
)

// sealerEndpoint is the API server's name in sealer, the cluster installer whose Clusterfiles yurtadm also reads. Only
// sealer's own entries in /etc/hosts resolve it.
const sealerEndpoint = "apiserver.cluster.local"

func typeMeta(version, kind string) metav1.TypeMeta {
	return metav1.TypeMeta{APIVersion: version, Kind: kind}
}

// readKubeadm decodes every version as v1beta4. The versions differ only in the form of extraArgs, which decode
// accepts in both forms, and in fields that yurtadm ignores.
func (r *reader) readKubeadm(root *yaml.Node) {
	k := &kubeadm.ClusterConfiguration{}
	r.decode(root, k)
	if host, _, _ := strings.Cut(k.ControlPlaneEndpoint, ":"); host == sealerEndpoint && k.APIVersion != kubeadmVersion {
		r.warnf(r.valueLines[&k.ControlPlaneEndpoint], "controlPlaneEndpoint %s has no effect: each node connects to the control planes through its local load balancer", sealerEndpoint)
		k.ControlPlaneEndpoint = ""
	}
	if k.Etcd.External != nil {
		r.failf(r.valueLines[&k.Etcd.External], "etcd.external is not supported: remove it, and etcd runs on the control planes")
	}
	k.TypeMeta, r.cluster.Kubeadm = typeMeta(kubeadmVersion, kindKubeadm), k
}

func (r *reader) readKubelet(root *yaml.Node) {
	k := &kubelet.KubeletConfiguration{}
	r.decode(root, k)
	k.TypeMeta, r.cluster.Kubelet = typeMeta(kubeletVersion, kindKubelet), k
}

func (r *reader) readKubeProxy(root *yaml.Node) {
	k := &kubeproxy.KubeProxyConfiguration{}
	r.decode(root, k)
	k.TypeMeta, r.cluster.KubeProxy = typeMeta(kubeProxyVersion, kindKubeProxy), k
}

func (r *reader) readInit(root *yaml.Node) { r.readPerNodeConfig(root, &kubeadm.InitConfiguration{}) }
func (r *reader) readJoin(root *yaml.Node) { r.readPerNodeConfig(root, &kubeadm.JoinConfiguration{}) }

// readPerNodeConfig validates the field names of a per-node kubeadm document, and warns that each field is ignored.
func (r *reader) readPerNodeConfig(root *yaml.Node, target any) {
	// The warnings from decoding are dropped, because every field gets its own below.
	earlier := len(r.warnings)
	r.decode(root, target)
	r.warnings = r.warnings[:earlier]

	var warn func(n *yaml.Node, path string)
	warn = func(n *yaml.Node, path string) {
		for _, p := range r.pairs(n) {
			switch {
			case isNull(p.value), n == root && (p.key == "kind" || p.key == "apiVersion"):
			case p.value.Kind == yaml.MappingNode:
				warn(p.value, joinPath(path, p.key))
			default:
				r.warnf(p.line, "%s has no effect: yurtadm configures each node from spec.hosts and what it detects on the host", joinPath(path, p.key))
			}
		}
	}
	warn(root, r.lookup(root, "kind").Value)
}
