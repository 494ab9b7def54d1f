package cluster

import (
	"errors"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubeproxy "k8s.io/kube-proxy/config/v1alpha1"
	"sigs.k8s.io/yaml"

	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// The image's manifests are the same for every cluster. These objects give them this one's settings.

func systemObject(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: name}
}

func networkConfig(spec *clusterfile.Cluster) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: systemObject("yurtadm-network"), Data: map[string]string{
		"podSubnet": spec.PodSubnet.String(), "serviceSubnet": spec.ServiceSubnet.String(), "dnsDomain": spec.DNSDomain,
	}}
}

// dnsService sends each pod to its own node's CoreDNS, which a cut link does not take away.
func dnsService(spec *clusterfile.Cluster) *corev1.Service {
	service := &corev1.Service{ObjectMeta: systemObject("kube-dns"), Spec: corev1.ServiceSpec{
		ClusterIP:             dnsAddress(spec).String(),
		Selector:              map[string]string{"k8s-app": "kube-dns"},
		InternalTrafficPolicy: new(corev1.ServiceInternalTrafficPolicyLocal),
		Ports: []corev1.ServicePort{
			{Name: "dns", Port: 53, Protocol: corev1.ProtocolUDP},
			{Name: "dns-tcp", Port: 53, Protocol: corev1.ProtocolTCP},
		},
	}}
	service.Labels = service.Spec.Selector
	return service
}

func kubeProxyConfig(spec *clusterfile.Cluster) (*corev1.ConfigMap, error) {
	config := &kubeproxy.KubeProxyConfiguration{}
	if spec.KubeProxy != nil {
		config = spec.KubeProxy.DeepCopy()
	}
	config.TypeMeta = metav1.TypeMeta{APIVersion: kubeproxy.SchemeGroupVersion.String(), Kind: "KubeProxyConfiguration"}
	config.Mode = "nftables"
	config.ClusterCIDR = spec.PodSubnet.String()
	config.ClientConnection.Kubeconfig = "/var/lib/kube-proxy/kubeconfig.conf"
	if config.HealthzBindAddress == "" {
		config.HealthzBindAddress = "127.0.0.1:10256"
	}
	if config.Conntrack.MaxPerCore == nil {
		config.Conntrack.MaxPerCore = new(int32(0)) // See setUpKernel.
	}
	text, configErr := yaml.Marshal(config)
	kubeconfig, kubeconfigErr := localKubeconfig(nodeconfig.ViewPort)
	return &corev1.ConfigMap{
		ObjectMeta: systemObject("kube-proxy"),
		Data:       map[string]string{"config.conf": string(text), "kubeconfig.conf": string(kubeconfig)},
	}, errors.Join(configErr, kubeconfigErr)
}
