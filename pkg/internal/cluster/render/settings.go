// Package render makes the files and objects that follow from a spec and an image. It reads
// nothing but the image's blobs.
package render

import (
	"errors"
	"fmt"
	"maps"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	kubeproxy "k8s.io/kube-proxy/config/v1alpha1"
	kubelet "k8s.io/kubelet/config/v1beta1"
	"k8s.io/kubernetes/cmd/kubeadm/app/constants"
	"sigs.k8s.io/yaml"

	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// SystemObject names an object in kube-system.
func SystemObject(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: name}
}

// NetworkConfig holds the cluster's address ranges and DNS domain.
func NetworkConfig(spec *clusterfile.Cluster) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: SystemObject("yurtadm-network"), Data: map[string]string{
		"podSubnet": spec.PodSubnet.String(), "serviceSubnet": spec.ServiceSubnet.String(), "dnsDomain": spec.DNSDomain,
	}}
}

// NodesConfig tells nodes how to reach the cluster, and what they need to join it.
func NodesConfig(shared state.Shared) (*corev1.ConfigMap, error) {
	text, err := yaml.Marshal(shared)
	return &corev1.ConfigMap{ObjectMeta: SystemObject(nodeconfig.NodesConfigMap), Data: map[string]string{nodeconfig.ClusterKey: string(text)}}, err
}

// dnsService sends each pod to its own node's CoreDNS, which a cut link does not take away.
func dnsService(spec *clusterfile.Cluster) *corev1.Service {
	service := &corev1.Service{ObjectMeta: SystemObject("kube-dns"), Spec: corev1.ServiceSpec{
		ClusterIP:             state.DNSAddress(spec).String(),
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

// KubeProxyConfig holds the user's settings for kube-proxy, and those that yurtadm needs.
func KubeProxyConfig(spec *clusterfile.Cluster) (*corev1.ConfigMap, error) {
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
		config.Conntrack.MaxPerCore = new(int32(0)) // yurtadm sets the limit on each host.
	}
	text, configErr := yaml.Marshal(config)
	kubeconfig, kubeconfigErr := LocalKubeconfig(nodeconfig.ViewPort)
	return &corev1.ConfigMap{
		ObjectMeta: SystemObject("kube-proxy"),
		Data:       map[string]string{"config.conf": string(text), "kubeconfig.conf": string(kubeconfig)},
	}, errors.Join(configErr, kubeconfigErr)
}

// Relabel returns has without the keys of was, and with wants.
func Relabel(has, was, wants labels.Set) labels.Set {
	has = maps.Clone(has)
	maps.DeleteFunc(has, func(key, _ string) bool { return was.Has(key) })
	return labels.Merge(has, wants)
}

// NodePool returns the object for a pool of the spec.
func NodePool(pool clusterfile.Pool) *openyurt.NodePool {
	object := &openyurt.NodePool{ObjectMeta: metav1.ObjectMeta{Name: pool.Name, Labels: pool.Labels}, Spec: openyurt.NodePoolSpec{Type: openyurt.Edge}}
	if pool.Cloud {
		object.Spec.Type = openyurt.Cloud
	}
	if pool.Site != "" {
		object.Spec.Labels = labels.Set{nodeconfig.SiteLabel: pool.Site}
	}
	return object
}

// RevokedNodes returns the list of revoked nodes, with no entries.
func RevokedNodes() *corev1.ConfigMap {
	list := &corev1.ConfigMap{ObjectMeta: SystemObject(nodeconfig.RemovedConfigMap)}
	metav1.SetMetaDataAnnotation(&list.ObjectMeta, nodeconfig.FormatAnnotation, nodeconfig.APIVersion)
	return list
}

// KubeletType returns the version and kind of a KubeletConfiguration.
func KubeletType() metav1.TypeMeta {
	return metav1.TypeMeta{APIVersion: kubelet.SchemeGroupVersion.String(), Kind: "KubeletConfiguration"}
}

// KubeletConfig is the same for every host: the user's settings, and what kubeadm would add.
func KubeletConfig(spec *clusterfile.Cluster) *kubelet.KubeletConfiguration {
	config := &kubelet.KubeletConfiguration{}
	if spec.Kubelet != nil {
		config = spec.Kubelet.DeepCopy()
	}
	config.TypeMeta = KubeletType()
	config.StaticPodPath = state.ManifestsDir
	config.ClusterDomain = spec.DNSDomain
	config.CgroupDriver = constants.CgroupDriverSystemd
	config.RotateCertificates, config.ServerTLSBootstrap = true, true
	// A host judges new programs by this port.
	config.HealthzBindAddress, config.HealthzPort = "127.0.0.1", new(int32(constants.KubeletHealthzPort))
	config.Authentication.X509.ClientCAFile = nodeconfig.CACert
	if len(config.ClusterDNS) == 0 {
		config.ClusterDNS = []string{state.DNSAddress(spec).String()}
	}
	// A host that gains swap later must still boot, with nobody on site. Pods get none by default.
	if config.FailSwapOn == nil {
		config.FailSwapOn = new(false)
	}
	if config.EvictionHard == nil {
		reserve := fmt.Sprint(state.DiskReserve, "%")
		config.EvictionHard, config.MergeDefaultEvictionSettings = map[string]string{"nodefs.available": reserve, "imagefs.available": reserve}, new(true)
	}
	// One large image must not hold up the pod network's.
	if config.SerializeImagePulls == nil && config.MaxParallelImagePulls == nil {
		config.SerializeImagePulls, config.MaxParallelImagePulls = new(false), new(int32(4))
	}
	return config
}

// NodeLabels returns the labels that a host has by the spec: its own, and those of its pool and site.
func NodeLabels(r *state.Record, listed *clusterfile.Host) labels.Set {
	set := labels.Merge(listed.Labels, nil)
	if pool := r.Pool(listed.Pool); pool != nil {
		set[openyurt.NodePoolLabel] = pool.Name
		maps.Copy(set, NodePool(*pool).Spec.Labels)
	}
	return set
}
