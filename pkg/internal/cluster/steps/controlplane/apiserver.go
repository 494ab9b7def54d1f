package controlplane

import (
	"context"
	"net/netip"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	apiserver "k8s.io/apiserver/pkg/apis/apiserver/v1"
	apiserverbeta "k8s.io/apiserver/pkg/apis/apiserver/v1beta1"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	kubeadm "k8s.io/kubernetes/cmd/kubeadm/app/apis/kubeadm/v1beta4"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/render"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/pki"
	"github.com/yurtadm/yurtadm/pkg/internal/staticpod"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
)

const (
	// Paths on a control plane. removed-nodes.conf is the kubeconfig for the webhook that denies revoked nodes.
	apiServerDir          = "/etc/kubernetes/yurtadm"
	egressFile            = apiServerDir + "/egress.yaml"
	authorizationFile     = apiServerDir + "/authorization.yaml"
	webhookKubeconfigFile = apiServerDir + "/removed-nodes.conf"
	tunnelDir             = "/run/yurtadm/tunnel"
)

// addAPIServerDefaults configures the API server to encrypt Secrets, to reach nodes by name through their tunnels,
// to deny revoked nodes, and to write an audit log. Arguments that the user set take precedence.
func addAPIServerDefaults(server *kubeadm.APIServer) {
	for _, arg := range []kubeadm.Arg{
		{Name: "encryption-provider-config", Value: pki.EncryptionConfig},
		{Name: "egress-selector-config-file", Value: egressFile},
		{Name: "kubelet-preferred-address-types", Value: string(corev1.NodeHostName)},
		{Name: "kubelet-certificate-authority", Value: nodeconfig.CACert},
		{Name: "shutdown-watch-termination-grace-period", Value: "2s"}, // Otherwise open watches delay each restart.
		// etcd keeps every write for up to two intervals, so with the default of 5m it would hold the whole upgrade of a
		// fleet. test/kwok uses the same value.
		{Name: "etcd-compaction-interval", Value: "1m"},
		{Name: "authorization-config", Value: authorizationFile},
	} {
		if !hasArg(server, arg.Name) && (arg.Value != authorizationFile || !hasArg(server, "authorization-mode")) {
			server.ExtraArgs = append(server.ExtraArgs, arg)
		}
	}
	server.ExtraVolumes = append(server.ExtraVolumes,
		kubeadm.HostPathMount{Name: "yurtadm", HostPath: apiServerDir, MountPath: apiServerDir, ReadOnly: true, PathType: corev1.HostPathDirectory},
		kubeadm.HostPathMount{Name: "yurtadm-tunnel", HostPath: tunnelDir, MountPath: tunnelDir, PathType: corev1.HostPathDirectoryOrCreate})
	addAuditDefaults(server)
}

func hasArg(server *kubeadm.APIServer, name string) bool {
	return slices.ContainsFunc(server.ExtraArgs, func(arg kubeadm.Arg) bool { return arg.Name == name })
}

func (b Builder) configureAPIServer(controlPlanes []*session.Host) *steps.Step {
	return steps.WriteFiles(stepid.WriteAPIServerConfig.Named("write API server configuration"), controlPlanes, func(h *session.Host) *steps.FileSet {
		var set steps.FileSet
		steps.AddYAML(&set, egressFile, apiserverbeta.EgressSelectorConfiguration{
			TypeMeta: metav1.TypeMeta{APIVersion: apiserverbeta.SchemeGroupVersion.String(), Kind: "EgressSelectorConfiguration"},
			EgressSelections: []apiserverbeta.EgressSelection{{Name: "cluster", Connection: apiserverbeta.Connection{
				ProxyProtocol: apiserverbeta.ProtocolGRPC,
				Transport:     &apiserverbeta.Transport{UDS: &apiserverbeta.UDSTransport{UDSName: tunnelDir + "/server.sock"}},
			}}},
		})
		webhook, err := render.KubeconfigFor(clientcmdapi.Cluster{
			Server:               "https://" + netip.AddrPortFrom(h.Observed.IP, nodeconfig.StorePort).String() + nodeconfig.AuthorizePath,
			CertificateAuthority: nodeconfig.CACert, TLSServerName: nodeconfig.ControlPlaneServerName,
		}, clientcmdapi.AuthInfo{ClientCertificate: pki.Dir + "/apiserver-kubelet-client.crt", ClientKey: pki.Dir + "/apiserver-kubelet-client.key"})
		set.Add(webhookKubeconfigFile, 0o644, webhook, err)
		steps.AddYAML(&set, authorizationFile, authorizationConfig())
		steps.AddYAML(&set, auditPolicyFile(), render.AuditPolicy())
		return &set
	})
}

// authorizationConfig sends every request from a node, or from a user that yurtadm has added, to this host's yurt-node
// webhook, before the Node and RBAC authorizers. If the webhook is unreachable, those two authorizers decide: otherwise
// one stopped unit would deny all nodes.
func authorizationConfig() apiserver.AuthorizationConfiguration {
	ttl := metav1.Duration{Duration: time.Second}
	return apiserver.AuthorizationConfiguration{
		TypeMeta: metav1.TypeMeta{APIVersion: apiserver.SchemeGroupVersion.String(), Kind: "AuthorizationConfiguration"},
		Authorizers: []apiserver.AuthorizerConfiguration{
			{Type: string(apiserver.TypeWebhook), Name: "removed-nodes", Webhook: &apiserver.WebhookConfiguration{
				AuthorizedTTL: ttl, UnauthorizedTTL: ttl, CacheAuthorizedRequests: new(false), CacheUnauthorizedRequests: new(false),
				Timeout: metav1.Duration{Duration: 3 * time.Second}, FailurePolicy: apiserver.FailurePolicyNoOpinion,
				SubjectAccessReviewVersion: "v1", MatchConditionSubjectAccessReviewVersion: "v1",
				ConnectionInfo: apiserver.WebhookConnectionInfo{
					Type: apiserver.AuthorizationWebhookConnectionInfoTypeKubeConfigFile, KubeConfigFile: new(webhookKubeconfigFile),
				},
				MatchConditions: []apiserver.WebhookMatchCondition{{Expression: "'system:nodes' in request.groups || request.user.startsWith('" + nodeconfig.UserPrefix + "')"}},
			}},
			{Type: "Node", Name: "node"},
			{Type: "RBAC", Name: "rbac"},
		},
	}
}

// AwaitAPIServer waits until the API servers are ready. For a new cluster, it also creates the session's API client.
func (b Builder) AwaitAPIServer(controlPlanes []*session.Host) *steps.Step {
	var connectMu sync.Mutex
	ready := func(ctx context.Context, h *session.Host) error {
		connectMu.Lock()
		var err error
		if b.Session.API == nil {
			err = b.Session.FetchKubeconfig(ctx, b.Desired.Record.Spec, []*session.Host{h})
		}
		connectMu.Unlock()
		if err != nil {
			return err
		}
		return b.Session.API.CheckReady(ctx, session.APIServerURL(h.SSHTarget))
	}
	const logUnit = "kubelet" // The error of a failed wait includes this systemd unit's log.
	step := steps.Await(stepid.WaitControlPlane.Named("wait for etcd and API server"), controlPlanes, logUnit, func(h *session.Host) string { return "the API server at " + session.APIServerURL(h.SSHTarget) }, ready)
	wait := step.Do
	step.Do = func(ctx context.Context, h *session.Host) error {
		return staticPodsOn(h).WithLog(ctx, staticpod.APIServer, wait(ctx, h))
	}
	return step
}
