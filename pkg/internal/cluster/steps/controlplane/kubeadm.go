package controlplane

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	kubeadm "k8s.io/kubernetes/cmd/kubeadm/app/apis/kubeadm/v1beta4"
	"k8s.io/kubernetes/cmd/kubeadm/app/constants"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/render"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/pki"
	"github.com/yurtadm/yurtadm/pkg/internal/staticpod"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
)

// clusterConfig returns the kubeadm configuration that the cluster stores: the user's, with the values that
// the cluster image and the load balancer require.
func (b Builder) clusterConfig() *kubeadm.ClusterConfiguration {
	spec, config := b.Desired.Record.Spec, &kubeadm.ClusterConfiguration{}
	if spec.Kubeadm != nil {
		config = spec.Kubeadm.DeepCopy()
	}
	config.TypeMeta = staticpod.KubeadmType(constants.ClusterConfigurationKind)
	config.ClusterName = spec.Name
	config.KubernetesVersion = b.Desired.Image.Kubernetes
	config.ImageRepository = state.Registry
	config.CertificatesDir = pki.Dir
	config.Networking = kubeadm.Networking{PodSubnet: spec.PodSubnet.String(), ServiceSubnet: spec.ServiceSubnet.String(), DNSDomain: spec.DNSDomain}
	// The daemon controller runs CoreDNS and kube-proxy, so kubeadm must not install them.
	config.DNS.Disabled, config.Proxy.Disabled = true, true

	// kubeadm already adds each host's own address and the endpoint to that host's certificate.
	config.ControlPlaneEndpoint = render.LoopbackAddress(nodeconfig.BalancerPort)
	config.APIServer.CertSANs = append(config.APIServer.CertSANs, nodeconfig.ControlPlaneServerName)
	if endpoint, err := nodeconfig.ParseEndpoint(spec.ControlPlaneEndpoint); err == nil {
		config.APIServer.CertSANs = append(config.APIServer.CertSANs, endpoint.Host)
	}
	addAPIServerDefaults(&config.APIServer)

	if config.Etcd.Local == nil {
		config.Etcd.Local = &kubeadm.LocalEtcd{}
	}
	config.Etcd.Local.ImageMeta = kubeadm.ImageMeta{ImageTag: state.EtcdTag(b.Desired.Image)}
	return config
}

// clusterConfigForHost adds the host's DNS name from the Clusterfile to the certificate SANs.
func (b Builder) clusterConfigForHost(h *session.Host) *kubeadm.ClusterConfiguration {
	config := b.clusterConfig()
	if h.Address != h.Observed.IP.String() && len(validation.IsDNS1123Subdomain(h.Address)) == 0 {
		config.APIServer.CertSANs = append(config.APIServer.CertSANs, h.Address)
	}
	return config
}

// kubeadmFile returns the configuration file with which "kubeadm init" runs on a host, skipping the given phases.
func (b Builder) kubeadmFile(h *session.Host, config *kubeadm.ClusterConfiguration, skip ...string) ([]byte, error) {
	alwaysSkipped := []string{"preflight", "kubeconfig/kubelet", "kubelet-start", "wait-control-plane", "upload-certs",
		"mark-control-plane", "kubelet-finalize", "addon", "show-join-command"}
	kubeadmYAML, kubeadmErr := staticPodsOn(h).KubeadmFile(*config, append(alwaysSkipped, skip...)...)
	kubelet, kubeletErr := yaml.Marshal(render.KubeletConfig(b.Desired.Record.Spec))
	return slices.Concat(kubeadmYAML, []byte("---\n"), kubelet), errors.Join(kubeadmErr, kubeletErr)
}

// StoreKubeadmConfig creates the objects of a standard kubeadm cluster: its ConfigMaps, and the RBAC rules for
// administrators and joining nodes.
func (b Builder) StoreKubeadmConfig(controlPlanes []*session.Host) *steps.Step {
	return &steps.Step{
		Name: stepid.UploadKubeadmConfig.Named("upload kubeadm configuration"), Targets: steps.OnceIfAny(controlPlanes),
		Done: func(ctx context.Context, _ *session.Host) (bool, error) {
			// kubeadm creates this RoleBinding last. It creates the admin's permissions first, so Forbidden also means not done.
			last := client.ObjectKey{Namespace: metav1.NamespacePublic, Name: "kubeadm:bootstrap-signer-clusterinfo"}
			err := b.Session.API.Get(ctx, last, &rbacv1.RoleBinding{})
			if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
				return false, nil
			}
			return err == nil, err
		},
		Do: func(ctx context.Context, _ *session.Host) error { return b.UploadKubeadmConfig(ctx, controlPlanes[0]) },
	}
}

// UploadKubeadmConfig runs kubeadm on a control plane to store its ConfigMaps and roles.
func (b Builder) UploadKubeadmConfig(ctx context.Context, h *session.Host) error {
	config, err := b.kubeadmFile(h, b.clusterConfig(), "certs", "kubeconfig", "etcd", "control-plane")
	if err != nil {
		return err
	}
	cmd := host.Script(staticpod.UnsetProxiesScript+`"$1" init --skip-token-print --config /dev/stdin`, h.KubeadmPath())
	cmd.Stdin = bytes.NewReader(config)
	if err := h.Conn.Run(ctx, cmd); err != nil {
		return fmt.Errorf("on %s: %w", h.Address, err)
	}
	return nil
}
