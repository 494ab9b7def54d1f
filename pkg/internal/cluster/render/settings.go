// Package render generates files and Kubernetes objects from a spec and an image. Its only I/O is reading the
// image's blobs.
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
	"github.com/yurtadm/yurtadm/pkg/internal/metrics"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// KubeSystemMeta returns the metadata of an object in kube-system.
func KubeSystemMeta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: name}
}

// NetworkConfig returns the ConfigMap with the cluster's subnets and DNS domain.
func NetworkConfig(spec *clusterfile.Cluster) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: KubeSystemMeta("yurtadm-network"), Data: map[string]string{
		"podSubnet": spec.PodSubnet.String(), "serviceSubnet": spec.ServiceSubnet.String(), "dnsDomain": spec.DNSDomain,
	}}
}

// NodesConfig returns the ConfigMap with everything that nodes need to reach and join the cluster.
func NodesConfig(shared state.SharedNodeConfig) (*corev1.ConfigMap, error) {
	text, err := yaml.Marshal(shared)
	return &corev1.ConfigMap{ObjectMeta: KubeSystemMeta(nodeconfig.NodesConfigMap), Data: map[string]string{nodeconfig.ClusterKey: string(text)}}, err
}

// dnsService routes each pod to the CoreDNS on its own node, so that DNS works while the node is disconnected.
func dnsService(spec *clusterfile.Cluster) *corev1.Service {
	service := &corev1.Service{ObjectMeta: KubeSystemMeta("kube-dns"), Spec: corev1.ServiceSpec{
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

// KubeProxyConfig returns the ConfigMap with the user's kube-proxy settings and those that yurtadm needs.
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
	// kube-proxy's default is only the Node's address, as it was when kube-proxy started.
	if len(config.NodePortAddresses) == 0 {
		config.NodePortAddresses = []string{"0.0.0.0/0"}
	}
	if config.Conntrack.MaxPerCore == nil {
		config.Conntrack.MaxPerCore = new(int32(0)) // yurtadm sets the limit on each host.
	}
	text, configErr := yaml.Marshal(config)
	kubeconfig, kubeconfigErr := LocalProxyKubeconfig(nodeconfig.APIViewPort)
	return &corev1.ConfigMap{
		ObjectMeta: KubeSystemMeta("kube-proxy"),
		Data:       map[string]string{"config.conf": string(text), "kubeconfig.conf": string(kubeconfig)},
	}, errors.Join(configErr, kubeconfigErr)
}

// MergeLabels returns the current labels without the keys of previous, merged with desired.
func MergeLabels(current, previous, desired labels.Set) labels.Set {
	current = maps.Clone(current)
	maps.DeleteFunc(current, func(key, _ string) bool { return previous.Has(key) })
	return labels.Merge(current, desired)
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
	if pool.MetricsInterval != "" {
		object.Spec.Labels = labels.Merge(object.Spec.Labels, labels.Set{metrics.IntervalLabel: string(pool.MetricsInterval)})
	}
	if pool.DownloadRateLimit != "" {
		object.Spec.Labels = labels.Merge(object.Spec.Labels, labels.Set{nodeconfig.RateLimitLabel: string(pool.DownloadRateLimit)})
	}
	SetRemoteShell(object, pool.RemoteShell)
	return object
}

// RevokedNodes returns the list of revoked nodes, with no entries.
func RevokedNodes() *corev1.ConfigMap {
	list := &corev1.ConfigMap{ObjectMeta: KubeSystemMeta(nodeconfig.RevokedNodesConfigMap)}
	metav1.SetMetaDataAnnotation(&list.ObjectMeta, nodeconfig.FormatAnnotation, nodeconfig.APIVersion)
	return list
}

// KubeletTypeMeta returns the version and kind of a KubeletConfiguration.
func KubeletTypeMeta() metav1.TypeMeta {
	return metav1.TypeMeta{APIVersion: kubelet.SchemeGroupVersion.String(), Kind: "KubeletConfiguration"}
}

// KubeletConfig returns the kubelet configuration for all hosts: the user's settings, and what kubeadm would add.
func KubeletConfig(spec *clusterfile.Cluster) *kubelet.KubeletConfiguration {
	config := &kubelet.KubeletConfiguration{}
	if spec.Kubelet != nil {
		config = spec.Kubelet.DeepCopy()
	}
	config.TypeMeta = KubeletTypeMeta()
	config.StaticPodPath = state.ManifestsDir
	config.ClusterDomain = spec.DNSDomain
	config.CgroupDriver = constants.CgroupDriverSystemd
	config.RotateCertificates, config.ServerTLSBootstrap = true, true
	// After a switch to new programs, the host checks the kubelet's health on this port.
	config.HealthzBindAddress, config.HealthzPort = "127.0.0.1", new(int32(constants.KubeletHealthzPort))
	config.Authentication.X509.ClientCAFile = nodeconfig.CACert
	if len(config.ClusterDNS) == 0 {
		config.ClusterDNS = []string{state.DNSAddress(spec).String()}
	}
	// The kubelet must still start if swap is enabled later on an unattended host. By default, pods do not use swap.
	if config.FailSwapOn == nil {
		config.FailSwapOn = new(false)
	}
	if config.EvictionHard == nil {
		reserve := fmt.Sprint(state.DiskReservePercent, "%")
		config.EvictionHard, config.MergeDefaultEvictionSettings = map[string]string{"nodefs.available": reserve, "imagefs.available": reserve}, new(true)
	}
	// The pull of one large image must not delay the pull of the pod network's image.
	if config.SerializeImagePulls == nil && config.MaxParallelImagePulls == nil {
		config.SerializeImagePulls, config.MaxParallelImagePulls = new(false), new(int32(4))
	}
	return config
}

// NodeLabels returns the labels that the spec gives a host: its own, and those of its pool and site.
func NodeLabels(r *state.Record, specHost *clusterfile.Host) labels.Set {
	set := labels.Merge(specHost.Labels, nil)
	if pool := r.Pool(specHost.Pool); pool != nil {
		set[openyurt.NodePoolLabel] = pool.Name
		maps.Copy(set, NodePool(*pool).Spec.Labels)
	}
	return set
}
