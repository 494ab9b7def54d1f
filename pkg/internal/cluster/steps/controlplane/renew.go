package controlplane

import (
	"context"
	"strings"

	kubeadm "k8s.io/kubernetes/cmd/kubeadm/app/apis/kubeadm/v1beta4"
	"k8s.io/kubernetes/cmd/kubeadm/app/constants"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
)

// Renew renews the certificates of control planes and restarts what uses them. With alive it waits for each pod.
func (b Builder) Renew(planes []*session.Host, alive bool) *steps.Step {
	return steps.Always("renew certificates", planes, func(ctx context.Context, h *session.Host) error {
		// The new certificates take their names from the old. The version only keeps kubeadm off the network.
		config := &kubeadm.ClusterConfiguration{TypeMeta: kubeadmType(constants.ClusterConfigurationKind)}
		version, err := host.Output(ctx, h.Conn, host.Cmd(state.ProgramDir+"kubeadm", "version", "-o", "short"))
		if err != nil {
			return err
		}
		config.KubernetesVersion = strings.TrimSpace(string(version))
		if spec, _ := b.Session.Spec(); spec.Kubeadm != nil {
			config.CertificateValidityPeriod, config.EncryptionAlgorithm = spec.Kubeadm.CertificateValidityPeriod, spec.Kubeadm.EncryptionAlgorithm
		}
		file, err := kubeadmDocuments(h, config)
		if err == nil {
			err = draft(ctx, h, "", file, state.ProgramDir+"kubeadm", "certs", "renew", "all")
		}
		if err == nil {
			err = h.Conn.Run(ctx, host.Script(`rm -rf "$1"; systemctl start kubelet konnectivity-agent`, draftDir))
		}
		// etcd reads its certificates anew for each connection.
		for _, p := range staticPods()[1:] {
			var old []string
			if err == nil {
				old, _, err = p.containers(ctx, h)
			}
			if err == nil {
				err = p.signal(ctx, h, "SIGTERM")
			}
			if err == nil && alive {
				err = p.await(ctx, h, old)
			}
		}
		return err
	})
}

// APIServerReady returns nil if a control plane's API server says that it is ready.
func APIServerReady(ctx context.Context, h *session.Host) error { return apiServerPod.answers(ctx, h) }
