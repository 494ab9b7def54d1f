package cluster

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubeproxy "k8s.io/kube-proxy/config/v1alpha1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/kube"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// createMissing is a step that creates objects. One that is there is left alone: by now it may be
// the user's, or a pool's.
func (c *Cluster) createMissing(name string, on []*machine, objects func() (kube.Objects, error)) *step {
	var missing kube.Objects
	return &step{
		Name: name, On: on,
		Done: func(ctx context.Context, _ *machine) (bool, error) {
			all, err := objects()
			if err == nil {
				missing, err = c.api.Missing(ctx, all)
			}
			return len(missing) == 0, err
		},
		Do: func(ctx context.Context, _ *machine) error { return c.api.ApplyAll(ctx, missing) },
	}
}

func (r *run) installAddons(planes []*machine) *step {
	return r.createMissing("install the daemon controller and daemons", onceFor(planes), func() (kube.Objects, error) {
		proxy, proxyErr := kubeProxyConfig(r.record.spec)
		settings, settingsErr := r.api.Untyped(networkConfig(r.record.spec), dnsService(r.record.spec), proxy, removedNodes())
		manifests := slices.Clone(r.image.Manifests)
		for _, pool := range slices.Sorted(maps.Keys(r.pinned)) {
			manifests = append(manifests, r.pinned[pool].Image.Manifests...)
		}
		daemons, daemonsErr := daemonsOf(r.image, r.record.spec)
		addons, addonsErr := decodeManifests(append(manifests, daemons...))
		return append(settings, addons...), errors.Join(proxyErr, settingsErr, daemonsErr, addonsErr)
	})
}

func (r *run) createPools() *step {
	return r.createMissing("create pools", wholeCluster(), func() (kube.Objects, error) {
		var pools []client.Object
		for _, pool := range r.record.spec.Pools {
			pools = append(pools, newNodePool(pool))
		}
		return r.api.Untyped(pools...)
	})
}

// pinPools gives pools that have an image of their own its daemons, before their nodes register.
func (r *run) pinPools() *step {
	var moves []*move
	return &step{
		Name: "pin pools to their images", On: wholeCluster(),
		Done: func(ctx context.Context, _ *machine) (bool, error) {
			for _, pool := range slices.Sorted(maps.Keys(r.pinned)) {
				planned, err := r.planMoves(ctx, pool, Upgrade{}, r.pinned[pool].Image)
				if err != nil {
					return false, err
				}
				movedSince := r.record.pins(pool).Daemons
				moves = append(moves, filter(planned, func(m *move) bool { return m.differs && !slices.Contains(movedSince, m.name()) })...)
			}
			return len(moves) == 0, nil
		},
		Do: func(ctx context.Context, _ *machine) error { return r.startMoves(ctx, moves) },
	}
}

func decodeManifests(manifests []image.Manifest) (kube.Objects, error) {
	var all kube.Objects
	seen := map[string]bool{}
	for _, manifest := range manifests {
		objects, err := kube.Decode(manifest.YAML)
		if err != nil {
			return nil, fmt.Errorf("the image's manifest %s: %w", manifest.Name, err)
		}
		for _, object := range objects {
			// Of two images that hold one object, the first wins.
			if id := object.GroupVersionKind().GroupKind().String() + " " + client.ObjectKeyFromObject(object).String(); !seen[id] {
				seen[id], all = true, append(all, object)
			}
		}
	}
	return all, nil
}

// The image's manifests are the same for every cluster. The objects below give them this one's settings.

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
